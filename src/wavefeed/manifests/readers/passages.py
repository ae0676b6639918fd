"""A file's text for two readers in turn: a fast one for whole passages, and a slow one for lines."""

from collections.abc import Iterator
from itertools import islice

from wavefeed.manifests.manifest import Manifest


class Passages:
    """A table's text from a line on. It is taken a passage at a time, or by lines, which go on into the next."""

    def __init__(self, manifest: Manifest, first_line: int) -> None:
        self._coming = manifest.passages()
        self._number = 1
        self._text = ""
        self._offset = 0
        for _ in islice(self.lines(), first_line - 1):
            pass

    def load(self) -> bool:
        """Go on to the next passage if this one is used up, and say whether any text is left."""
        if self._offset >= len(self._text):
            self._number, self._text = next(self._coming, (0, ""))
            self._offset = 0
        return bool(self._text)

    def rest(self) -> tuple[int, str]:
        """What is left of this passage, with the number of its first line."""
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
