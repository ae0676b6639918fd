"""Scanning a JSON file of any size, one value at a time."""

import json
import re
from collections.abc import Iterator

from wavefeed.errors import Error
from wavefeed.limits import JSON_ROW_CHARACTERS
from wavefeed.manifests import text
from wavefeed.manifests.manifest import Manifest
from wavefeed.problems import error_at

_NO_SPACE = re.compile(r"\S")
_CLOSERS = {"[": "]", "{": "}"}
_MAX_TOKEN_LENGTH = 64  # an error this near the end of the buffer may only be an incomplete number or word
_decode = json.JSONDecoder().raw_decode


class JsonScanner:
    """A cursor in a manifest's text. Only the text from the cursor to the end of the next value is in memory."""

    def __init__(self, manifest: Manifest) -> None:
        self._path = manifest.path
        self._passages = text.passages(manifest.path, manifest.encoding, whole_lines=False)
        self._text = ""
        self._offset = 0
        self.line = 1

    def next_character(self) -> str:
        """Move to the next character that is not a space, and return it. Return "" at the end of the file."""
        while not (found := _NO_SPACE.search(self._text, self._offset)):
            self._move_to(len(self._text))
            if not self._read_more():
                return ""
        self._move_to(found.start())
        return found[0]

    def value(self) -> str:
        """Return the text of the next value, and move past it."""
        self.next_character()
        while True:
            try:
                _, end = _decode(self._text, self._offset)
            except json.JSONDecodeError as error:
                may_continue = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _MAX_TOKEN_LENGTH
                if may_continue and self._read_more():
                    continue
                self._move_to(error.pos)
                raise self.syntax_error(error.msg) from None
            except (ValueError, RecursionError) as error:
                raise self.syntax_error(str(error)) from None
            if end <= len(self._text) - _MAX_TOKEN_LENGTH or not self._read_more():
                value = self._text[self._offset : end]
                self._move_to(end)
                return value

    def members(self) -> Iterator[str | None]:
        """Stop before each value of the next array or object, and yield its key. The caller moves past the value."""
        closer = _CLOSERS.get(self.next_character())
        if closer is None:
            raise self.syntax_error("Expecting '[' or '{'")
        self._offset += 1
        while self.next_character() != closer:
            yield self._key() if closer == "}" else None
            if self.next_character() == ",":
                self._offset += 1
            elif self.next_character() != closer:
                raise self.syntax_error(f"Expecting ',' or '{closer}'")
        self._offset += 1

    def expect_end(self) -> None:
        if self.next_character():
            raise self.syntax_error("More follows the first value")

    def syntax_error(self, reason: str) -> Error:
        advice = "The file must hold an array of objects, objects by their ids, or one object on each line."
        return error_at(self._path, self.line, f"bad JSON: {reason}. {advice}")

    def _key(self) -> str:
        key = json.loads(self.value())
        if not isinstance(key, str) or self.next_character() != ":":
            raise self.syntax_error("Expecting a name and ':'")
        self._offset += 1
        self.next_character()
        return key

    def _move_to(self, offset: int) -> None:
        self.line += self._text.count("\n", self._offset, offset)
        self._offset = offset

    def _read_more(self) -> bool:
        """Read enough to at least double the buffer, so that a long value is parsed only a few times."""
        pieces = [self._text[self._offset :]]
        if len(pieces[0]) > JSON_ROW_CHARACTERS:
            raise error_at(
                self._path,
                self.line,
                f"this row is past the limit of {JSON_ROW_CHARACTERS:,} characters. Split it into several rows.",
            )
        added = 0
        for _, passage in self._passages:
            pieces.append(passage)
            added += len(passage)
            if added >= len(pieces[0]):
                break
        if added:
            self._text = "".join(pieces)
            self._offset = 0
        return added > 0
