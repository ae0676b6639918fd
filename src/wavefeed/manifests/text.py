"""A manifest's text, whatever its encoding, compression and line ends."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from wavefeed.errors import Error, SettingError
from wavefeed.limits import LINE_CHARACTERS
from wavefeed.storage.paths import AnyPath

_PASSAGE_CHARACTERS = 1 << 21


def codec_for(encoding: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
        return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    except (LookupError, TypeError):
        raise SettingError(f"encoding={encoding!r} is not an encoding that Python knows.") from None


def passages(
    path: AnyPath, encoding: str, *, whole_lines: bool = True, size: int | None = None, errors: str = "strict"
) -> Iterator[tuple[int, str]]:
    """The text, some lines at a time, with the number of the first."""
    done = 0
    try:
        with _opened(path, encoding, errors) as file:
            while text := file.read(size or _PASSAGE_CHARACTERS):
                if not done and text[:64].count("\0") > 3:  # UTF-16 without a byte-order mark, or no text at all
                    raise UnicodeError
                if whole_lines:
                    text += (rest := file.readline(LINE_CHARACTERS))
                    if len(rest) == LINE_CHARACTERS:
                        line = done + text.count("\n", 0, -1) + 1
                        raise Error(f"{path}:{line}: this line is past the limit of {LINE_CHARACTERS:,} characters.")
                yield done + 1, text
                done += text.count("\n")
    except UnicodeError:
        raise Error(
            f"{path}:{_undecodable_line(path, encoding)}: this is not {encoding} text. Save it as UTF-8, or name its "
            "encoding with encoding= (--encoding on the command line), such as 'gb18030', 'cp1252' or 'utf-16'."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Error(f"{path}: the gzip data is damaged after line {done}: {error}. Copy it again.") from None
    except OSError as error:
        raise Error(f"{path}: cannot be read: {error.strerror}.") from None


@contextmanager
def _opened(path: AnyPath, encoding: str, errors: str = "strict") -> Iterator[IO[str]]:
    with path.open("rb") as file:
        yield io.TextIOWrapper(
            gzip.GzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file, codec_for(encoding), errors
        )


def _undecodable_line(path: AnyPath, encoding: str) -> int:
    number = 1
    try:
        with _opened(path, encoding) as file:
            while (line := file.readline(LINE_CHARACTERS)) and "\0" not in line:
                number += line.endswith("\n")
    except UnicodeError as error:
        number += error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
    return number
