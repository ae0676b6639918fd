"""A user's own format: a function from a path to rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from wavefeed.errors import SettingError
from wavefeed.manifests.chunk import Chunk, chunks_of_rows
from wavefeed.manifests.formats.in_memory import digest_of_rows, plain_row
from wavefeed.manifests.manifest import Manifest
from wavefeed.storage.paths import AnyPath

ReadRows = Callable[[Any], Iterable[Mapping[str, Any]]]


class OwnFormat:
    """The rows that `function` gives for one manifest or folder.

    A function's behaviour cannot be fingerprinted, so it runs whenever the corpus is opened, and the index is named
    after its rows. One that has an attribute `version` runs only when that or the manifest has changed.
    """

    def __init__(self, function: ReadRows) -> None:
        self._function = function
        self._version = getattr(function, "version", None)
        named = function if hasattr(function, "__qualname__") else type(function)
        self.name = f"{named.__module__}.{named.__qualname__}"

    def sources(self, manifest: Manifest) -> list[AnyPath]:
        """The files whose changes the index follows."""
        if self._version is None:
            return []
        return list(manifest.files.values()) or [manifest.path]

    def digest(self, manifest: Manifest) -> str:
        """Stands for all else that shapes the rows."""
        if self._version is None:
            return digest_of_rows(row for _, row in self._rows(manifest))
        return ascii((self._version, list(manifest.files)))

    def read(self, manifest: Manifest) -> Iterator[Chunk]:
        return chunks_of_rows(self._rows(manifest))

    def _rows(self, manifest: Manifest) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each row with its number, which messages give in place of a line."""
        rows = self._function(manifest.path)
        if not isinstance(rows, Iterable) or isinstance(rows, Mapping | str):
            raise SettingError(f"format= must give a dict for each row, but {self.name} gave {type(rows).__name__}.")
        for number, row in enumerate(rows, 1):
            yield number, plain_row(number, row)
