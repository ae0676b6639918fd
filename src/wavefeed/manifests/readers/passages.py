"""A file's text, shared by two readers: a fast one for whole passages, and a slow one for lines."""

from collections.abc import Iterator
from itertools import islice

from wavefeed.manifests.manifest import Manifest


class Passages:
    """A cursor in a table's text. It advances by a whole passage, or by lines, which may cross passages."""

    def __init__(self, manifest: Manifest, first_line: int) -> None:
        self._remaining = manifest.passages()
        self._number = 1
        self._text = ""
        self._offset = 0
        for _ in islice(self.lines(), first_line - 1):
            pass

    def load(self) -> bool:
        """Load the next passage if the current one is used up. Return whether any text is left."""
        if self._offset >= len(self._text):
            self._number, self._text = next(self._remaining, (0, ""))
            self._offset = 0
        return bool(self._text)

    def rest(self) -> tuple[int, str]:
        """Return the line number at the cursor, and the rest of the current passage."""
        return self._number, self._text[self._offset :]

    def drop(self) -> None:
        self._offset = len(self._text)

    def lines(self, *, of_this_passage: bool = False) -> Iterator[tuple[int, str]]:
        while self._offset < len(self._text) or (not of_this_passage and self.load()):
            end = self._text.find("\n", self._offset)
            line = self._text[self._offset : end] if end >= 0 else self._text[self._offset :]
            self._offset += len(line) + 1
            self._number += 1
            yield self._number - 1, line
