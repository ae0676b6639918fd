"""The indexes of manifests: each is found in the cache or built, and many are built in parallel."""

import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import cloudpickle

from wavefeed.index import build
from wavefeed.index.cache import Sources, as_last_refreshed, cached_index, folder_for, is_indexed, refreshed
from wavefeed.index.schema import VERSION
from wavefeed.manifests.chunk import Chunk
from wavefeed.manifests.manifest import Manifest
from wavefeed.progress import progress
from wavefeed.storage.cache import key_of
from wavefeed.storage.paths import address_of, readers_of_paths
from wavefeed.storage.readers import Readers
from wavefeed.workers.cores import cores_for_this_rank
from wavefeed.workers.on_ray import map_on_ray
from wavefeed.workers.pool import Pool
from wavefeed.workers.sending import to_workers

Read = Callable[[Manifest], Iterator[Chunk]]
_WORTH_WORKERS_BYTES = 100e6  # less than this is indexed before workers could start
_BYTES_PER_REMOTE_FILE = 5e6  # the local bytes that could be indexed in the minimum time for a remote file
_MAX_WORKERS = 16


@dataclass(frozen=True)
class Indexing:
    """Everything that is needed to find or build one index, in any process."""

    manifest: Manifest
    read: Read
    folder: Path
    sources: Sources

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        sources: Sources,
        read: Read,
        *key: object,
        readers_at: Callable[[Path], Readers] | None = None,
    ) -> "Indexing":
        """Return the indexing of a manifest. `readers_at` says who may read a copy of rows that are not from files."""
        settings = [
            manifest.skip,
            manifest.choices,
            manifest.annotation_ending,
            manifest.layouts,
            manifest.time_rate,
            manifest.tier,
        ]
        transcripts = manifest.transcripts and address_of(manifest.transcripts)
        readers_at = readers_at or partial(readers_of_paths, [manifest.path, *sources.files[:16]])
        folder = folder_for(key_of(VERSION, settings, transcripts, *key), readers_at)
        marked = refreshed(folder, sources) if manifest.refresh else as_last_refreshed(folder, sources)
        return cls(manifest, read, folder, marked)

    def index(self) -> Path:
        return cached_index(self.folder, self.sources, self._write)

    def dropped_rows(self, beside: BinaryIO) -> list[Chunk]:
        """Return the rows that the index lacks. The manifest is read again, unless this process has just indexed it."""
        if not self.manifest.is_read:
            with tempfile.NamedTemporaryFile(dir=Path(beside.name).parent) as scratch:
                self._write(scratch)  # type: ignore[arg-type]
        return self.manifest.dropped

    def _write(self, out: BinaryIO) -> None:
        self.manifest.is_read = True
        build.write_index(out, self.manifest, self.read(self.manifest))


def build_in_parallel(indexings: Sequence[Indexing], engine: str) -> None:
    """Build the missing indexes in other processes, if that is faster. Any error is left for `index` to raise."""
    if len(indexings) < 2:
        return
    missing = [indexing for indexing in indexings if not is_indexed(indexing.folder, indexing.sources)]
    if len(missing) < 2:
        return
    with to_workers():
        jobs = list(map(cloudpickle.dumps, missing))  # a format's reader may be a closure
    if engine == "ray":
        _await_all(map_on_ray(_built, jobs), len(missing))
        return
    workers = min(cores_for_this_rank(), _MAX_WORKERS, len(missing))
    if workers > 1 and sum(map(_bytes_of, missing)) > _WORTH_WORKERS_BYTES:
        with closing(Pool(_built, workers)) as pool:
            _await_all(pool.map(jobs), len(missing))


def _await_all(results: Iterator[bool], count: int) -> None:
    with progress("Indexing manifests", count) as advance:
        for is_built in results:
            if not is_built:
                break
            advance(1)


def _built(indexing: bytes) -> bool:
    try:
        pickle.loads(indexing).index()
    except Exception:  # the parent meets it again, and raises it with its type and traceback
        return False
    return True


def _bytes_of(indexing: Indexing) -> float:
    return sum(
        file.stat().st_size if isinstance(file, Path) else _BYTES_PER_REMOTE_FILE for file in indexing.sources.files
    )
