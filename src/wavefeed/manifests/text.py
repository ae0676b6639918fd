"""A manifest's text, whatever its encoding, compression and line ends."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from wavefeed.errors import Error, SettingError
from wavefeed.faults import error_at
from wavefeed.limits import LINE_CHARACTERS
from wavefeed.storage.paths import AnyPath

_PASSAGE_CHARACTERS = 1 << 21


def codec_for(encoding: str) -> str:
    """The codec that reads `encoding`. For UTF-8, it is the one that drops a byte-order mark."""
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)  # unlike codecs.lookup, this refuses codecs such as 'hex'
        return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    except (LookupError, TypeError):
        raise SettingError(f"encoding={encoding!r} is not an encoding that Python knows.") from None


def passages(
    path: AnyPath, encoding: str, *, whole_lines: bool = True, size: int | None = None, errors: str = "strict"
) -> Iterator[tuple[int, str]]:
    """A file's text in passages of about `size` characters, each with the number of its first line."""
    lines_read = 0
    try:
        with _opened(path, encoding, errors) as file:
            while text := file.read(size or _PASSAGE_CHARACTERS):
                if not lines_read and text[:64].count("\0") > 3:  # UTF-16 without a byte-order mark, or no text at all
                    raise UnicodeError
                if whole_lines:
                    rest_of_line = file.readline(LINE_CHARACTERS)
                    text += rest_of_line
                    if len(rest_of_line) == LINE_CHARACTERS:
                        line = lines_read + text.count("\n", 0, -1) + 1
                        raise error_at(path, line, f"this line is past the limit of {LINE_CHARACTERS:,} characters.")
                yield lines_read + 1, text
                lines_read += text.count("\n")
    except UnicodeError:
        cause = (
            f"this is not {encoding} text. Save it as UTF-8, or name its encoding with encoding= "
            "(--encoding on the command line), such as 'gb18030', 'cp1252' or 'utf-16'."
        )
        raise error_at(path, _undecodable_line(path, encoding), cause) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Error(f"{path}: the gzip data is damaged after line {lines_read}: {error}. Copy it again.") from None
    except OSError as error:
        raise Error(f"{path}: cannot be read: {error.strerror}.") from None


@contextmanager
def _opened(path: AnyPath, encoding: str, errors: str = "strict") -> Iterator[IO[str]]:
    with path.open("rb") as file:
        unpacked = gzip.GzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file
        yield io.TextIOWrapper(unpacked, codec_for(encoding), errors)


def _undecodable_line(path: AnyPath, encoding: str) -> int:
    """The number of the first line that holds a NUL, or bytes that `encoding` cannot decode."""
    number = 1
    try:
        with _opened(path, encoding) as file:
            while line := file.readline(LINE_CHARACTERS):
                if "\0" in line:
                    break
                if line.endswith("\n"):
                    number += 1
    except UnicodeDecodeError as error:
        # A block is decoded at once, so the lines that precede the bad byte in its block were never returned.
        number += error.object.count(b"\n", 0, error.start)
    except UnicodeError:
        pass  # it gives no position
    return number
