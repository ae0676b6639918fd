"""Reading a manifest's text, with any encoding, compression and line endings."""

import gzip
import zlib
from collections.abc import Iterator

from wavefeed.errors import Error
from wavefeed.limits import LINE_CHARACTERS, check_expansion
from wavefeed.manifests import workbook
from wavefeed.problems import error_at
from wavefeed.storage.paths import AnyPath
from wavefeed.text_decoding import NotText, TextDecoder

_PASSAGE_BYTES = 1 << 21


def passages(
    path: AnyPath, encoding: str, *, whole_lines: bool = True, size: int | None = None, errors: str = "strict"
) -> Iterator[tuple[int, str]]:
    """Yield a file's text in blocks ("passages") of about `size` bytes, each with its first line number."""
    if path.suffix.lower() in workbook.SUFFIXES:
        yield from workbook.passages(path)
        return
    decoder = TextDecoder(encoding, errors)
    line, rest, is_over = 1, "", False
    try:
        with path.open("rb") as file:
            unpacked = gzip.GzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file
            while not is_over:
                data = unpacked.read(size or _PASSAGE_BYTES)
                is_over = not data
                if unpacked is not file:
                    check_expansion(path, file.tell(), unpacked.tell())
                text = rest + decoder.decode(data, final=is_over)
                if line == 1 and text[:64].count("\0") > 3:  # UTF-16 without a byte-order mark, or no text at all
                    raise NotText(encoding, 1)
                end = text.rfind("\n") + 1 if whole_lines and not is_over else len(text)
                rest = text[end:]
                if len(rest) >= LINE_CHARACTERS:
                    raise error_at(
                        path,
                        decoder.line,
                        f"this line is past the limit of {LINE_CHARACTERS:,} characters. Put each row on its own line.",
                    )
                if end:
                    yield line, text[:end]
                    line = decoder.line
    except NotText as error:
        raise error_at(path, error.line, str(error)) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Error(f"{path}: the gzip data is damaged after line {line - 1}: {error}. Copy it again.") from None
    except OSError as error:
        raise Error(f"{path}: cannot be read: {error.strerror}.") from None
