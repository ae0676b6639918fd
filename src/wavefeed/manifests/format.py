"""The contract of a built-in format."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from wavefeed.manifests.chunk import Chunk
from wavefeed.manifests.manifest import Manifest
from wavefeed.storage.paths import AnyPath


@dataclass(frozen=True)
class Format:
    """One kind of manifest."""

    read: Callable[[Manifest], Iterator[Chunk]]
    recognises: Callable[[Manifest], bool] = lambda manifest: False
    sources: Callable[[Manifest], Sequence[AnyPath]] = lambda manifest: [manifest.path]
    """The files that shape the rows, so that the index follows changes to them."""
    names_in_folder: tuple[str, ...] = ()
    """The manifest's usual names, where people give the folder that holds it."""
    suffixes: tuple[str, ...] = ()
    """Those of the files that it takes many of at once, as `parts`."""
    shards: Callable[[Manifest], Sequence[AnyPath]] = lambda manifest: ()
    """Any files that the rows lie in, and that are not among the `sources`."""
    listing: Callable[[Manifest], object] = lambda manifest: None
    """Whatever else shapes the rows, such as the names of files that it looks for."""
