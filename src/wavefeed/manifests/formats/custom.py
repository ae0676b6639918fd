"""A custom format: a user's function that takes a path and returns rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from wavefeed.errors import SettingError
from wavefeed.manifests.chunk import Chunk, chunks_of_rows
from wavefeed.manifests.formats.in_memory import digest_of_rows, indexable_row
from wavefeed.manifests.manifest import Manifest
from wavefeed.storage.paths import AnyPath

ReadRows = Callable[[Any], Iterable[Mapping[str, Any]]]


class CustomFormat:
    """A format that reads a manifest or a folder with the user's `function`.

    A function's behaviour cannot be fingerprinted. So the function runs whenever the corpus is opened, and the index is
    named after the rows. A function with an attribute `version` runs only when the version or the manifest has changed.
    """

    def __init__(self, function: ReadRows) -> None:
        self._function = function
        self._version = getattr(function, "version", None)
        named = function if hasattr(function, "__qualname__") else type(function)
        self.name = f"{named.__module__}.{named.__qualname__}"

    def sources(self, manifest: Manifest) -> list[AnyPath]:
        """Return the files that cause the index to be rebuilt when they change."""
        if self._version is None:
            return []
        return list(manifest.files.values()) or [manifest.path]

    def digest(self, manifest: Manifest) -> str:
        """Return a text that identifies everything else that determines the rows."""
        if self._version is None:
            return digest_of_rows(row for _, row in self._rows(manifest))
        return ascii((self._version, list(manifest.files)))

    def read(self, manifest: Manifest) -> Iterator[Chunk]:
        return chunks_of_rows(self._rows(manifest))

    def _rows(self, manifest: Manifest) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield each row with its number, which messages show in place of a line number."""
        rows = self._function(manifest.path)
        if not isinstance(rows, Iterable) or isinstance(rows, Mapping | str):
            raise SettingError(f"format= must give a dict for each row, but {self.name} gave {type(rows).__name__}.")
        for number, row in enumerate(rows, 1):
            yield number, indexable_row(number, row)
