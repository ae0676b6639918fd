"""Walking through a JSON file of any size, one value at a time."""

import json
import re
from collections.abc import Iterator

from wavefeed.errors import Error
from wavefeed.faults import error_at
from wavefeed.limits import JSON_ROW_CHARACTERS
from wavefeed.manifests import text
from wavefeed.manifests.manifest import Manifest

_NO_SPACE = re.compile(r"\S")
_CLOSERS = {"[": "]", "{": "}"}
_LONGEST_TOKEN = 64  # a fault this near the end of what has been read may only be a number or a word that goes on
_decode = json.JSONDecoder().raw_decode


class JsonScanner:
    """A place in a manifest's text. Only the text from there to the end of the next value is held."""

    def __init__(self, manifest: Manifest) -> None:
        self._path = manifest.path
        self._passages = text.passages(manifest.path, manifest.encoding, whole_lines=False)
        self._text = ""
        self._offset = 0
        self.line = 1

    def next_character(self) -> str:
        """Move on to the next character that is no space, and give it. At the end it is ""."""
        while not (found := _NO_SPACE.search(self._text, self._offset)):
            self._move_to(len(self._text))
            if not self._read_more():
                return ""
        self._move_to(found.start())
        return found[0]

    def value(self) -> str:
        """The text of the next value, which it moves past."""
        self.next_character()
        while True:
            try:
                _, end = _decode(self._text, self._offset)
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_TOKEN
                if may_go_on and self._read_more():
                    continue
                self._move_to(error.pos)
                raise self.fault(error.msg) from None
            except (ValueError, RecursionError) as error:
                raise self.fault(str(error)) from None
            if end <= len(self._text) - _LONGEST_TOKEN or not self._read_more():
                value = self._text[self._offset : end]
                self._move_to(end)
                return value

    def members(self) -> Iterator[str | None]:
        """Stop before each value of the array or object that comes next, and give its key. The caller moves past it."""
        closer = _CLOSERS.get(self.next_character())
        if closer is None:
            raise self.fault("Expecting '[' or '{'")
        self._offset += 1
        while self.next_character() != closer:
            yield self._key() if closer == "}" else None
            if self.next_character() == ",":
                self._offset += 1
            elif self.next_character() != closer:
                raise self.fault(f"Expecting ',' or '{closer}'")
        self._offset += 1

    def expect_end(self) -> None:
        if self.next_character():
            raise self.fault("More follows the first value")

    def fault(self, reason: str) -> Error:
        remedy = "The file must hold an array of objects, objects by their ids, or one object on each line."
        return error_at(self._path, self.line, f"bad JSON: {reason}. {remedy}")

    def _key(self) -> str:
        key = json.loads(self.value())
        if not isinstance(key, str) or self.next_character() != ":":
            raise self.fault("Expecting a name and ':'")
        self._offset += 1
        self.next_character()
        return key

    def _move_to(self, offset: int) -> None:
        self.line += self._text.count("\n", self._offset, offset)
        self._offset = offset

    def _read_more(self) -> bool:
        """At least double the text that lies ahead, so that a long value is parsed only a few times."""
        pieces = [self._text[self._offset :]]
        if len(pieces[0]) > JSON_ROW_CHARACTERS:
            raise error_at(self._path, self.line, f"this row is past the limit of {JSON_ROW_CHARACTERS:,} characters.")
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
