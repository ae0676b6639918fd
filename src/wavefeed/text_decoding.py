"""Decoding of text files. A byte-order mark overrides the encoding, and every line ending becomes a newline."""

import codecs
import io

import webencodings

from wavefeed.errors import SettingError


class NotText(ValueError):
    """The bytes are not valid text in the given encoding. `line` counts from 1."""

    def __init__(self, encoding: str, line: int) -> None:
        super().__init__(
            f"this is not {encoding} text. Save it as UTF-8, or name its encoding with encoding=, "
            "such as 'gb18030', 'cp1252' or 'utf-16-le'."
        )
        self.line = line


class TextDecoder:
    """A decoder for one file, which takes a block of bytes at a time."""

    def __init__(self, encoding: str, errors: str = "strict") -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)  # unlike codecs.lookup, this rejects codecs such as 'hex'
        except (LookupError, TypeError):
            raise SettingError(f"encoding={encoding!r} is not an encoding that Python knows. Try 'utf-8'.") from None
        decoder = webencodings.IncrementalDecoder(webencodings.Encoding(encoding, codecs.lookup(encoding)), errors)
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        self._encoding = encoding
        self.line = 1
        """The number of the line in which the next block begins."""

    def decode(self, data: bytes, *, final: bool) -> str:
        try:
            text = self._decoder.decode(data, final)
        except UnicodeError as error:
            before = error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
            raise NotText(self._encoding, self.line + before) from None
        self.line += text.count("\n")
        return text


def decoded(content: bytes, encoding: str = "utf-8") -> str:
    """Return the text of a whole file, or raise `NotText`."""
    text = TextDecoder(encoding).decode(content, final=True)
    if "\0" in text:
        raise NotText(encoding, 1)
    return text
