"""The interface of a built-in format."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from wavefeed.manifests.chunk import Chunk
from wavefeed.manifests.manifest import Manifest
from wavefeed.storage.paths import AnyPath


@dataclass(frozen=True)
class Format:
    """The functions that recognise and read one kind of manifest."""

    read: Callable[[Manifest], Iterator[Chunk]]
    recognises: Callable[[Manifest], bool] = lambda manifest: False
    sources: Callable[[Manifest], Sequence[AnyPath]] = lambda manifest: [manifest.path]
    """Returns the files that determine the rows. The index is rebuilt when one of them changes."""
    names_in_folder: tuple[str, ...] = ()
    """The usual names of the manifest, which are looked for when the user gives a folder."""
    suffixes: tuple[str, ...] = ()
    """The suffixes of files that are read together, as the `parts` of one manifest."""
    shards: Callable[[Manifest], Sequence[AnyPath]] = lambda manifest: ()
    """Returns any files that store the rows' data and are not among the `sources`."""
    listing: Callable[[Manifest], object] = lambda manifest: None
    """Returns anything else that determines the rows, such as the names of the files that the format looks for."""
