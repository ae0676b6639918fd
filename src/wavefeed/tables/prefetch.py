"""Reading the bytes of upcoming rows in threads, while earlier rows are processed. Tasks never run in these threads.

Remote files are always read ahead. Local files are read ahead only while their disk is slow.
"""

import os
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any

from wavefeed.audio.clip import Clip
from wavefeed.manifests import conversations
from wavefeed.manifests.tracks import TRACKS
from wavefeed.storage.access import Location, located
from wavefeed.storage.addresses import is_command, parse
from wavefeed.storage.ark import matrix_at
from wavefeed.storage.blobs import Blob
from wavefeed.storage.files import fetched_ahead, is_slow, open_blob, open_to_read_ahead
from wavefeed.storage.pipes import parse_pipe
from wavefeed.storage.slow_disks import KeptBlob, disk_is_slow
from wavefeed.tables.file_names import is_array_name, texts_in
from wavefeed.tables.row import Row
from wavefeed.timing import stage
from wavefeed.workers.abandoning import Jobs

_THREADS = 32
_SMALL_FILE_BYTES = 1 << 22
_HEAD_BYTES = 1 << 16


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """Return the thread pool of one process. A forked process needs a new pool."""
    return ThreadPoolExecutor(_THREADS, "wavefeed-fetch")


class Prefetch:
    """The prefetched bytes of one batch of rows. `columns` is updated to the columns whose files are really read."""

    def __init__(self, rows: Callable[[], Iterable[Row]], columns: set[str], *, is_remote: bool) -> None:
        """Start fetching. `rows` is called only if there is something to fetch. `is_remote` means URLs may occur."""
        self._make_rows = rows
        self._columns = columns
        self._is_remote = is_remote
        self._read: set[str] = set()
        self._started: set[tuple[str, bool]] = set()
        self._blobs: dict[str, Future[Blob]] = {}
        self._warming = defaultdict[str, list[Future[None]]](list)
        self._local = defaultdict[str, list[Future[KeptBlob]]](list)
        self._jobs = Jobs()
        for column in list(columns):
            self._start(column)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Make code that opens one of these files within the block get the prefetched bytes."""
        token = fetched_ahead.set(self._blob)
        try:
            yield
            if self._read or (self._started and self._rows):
                self._columns.intersection_update(self._read)
        finally:
            fetched_ahead.reset(token)
            for future in chain[Future[Any]](self._blobs.values(), *self._warming.values(), *self._local.values()):
                future.cancel()
            self._blobs.clear()
            self._local.clear()
            self._jobs.abandon()

    @cached_property
    def _rows(self) -> list[Row]:
        weakref.finalize(self, self._jobs.abandon)
        return list(self._make_rows())

    def _blob(self, location: Location) -> Blob | None:
        self._read.add(location.column)
        self._columns.add(location.column)
        self._start(location.column)
        if location in self._local:
            return self._local_blob(self._local[location])
        if location not in self._blobs:
            return None
        with stage("fetch"):
            wait(self._warming[location])
            return self._blobs[location].result()

    def _local_blob(self, futures: list[Future[KeptBlob]]) -> Blob | None:
        """Return one blob with the bytes of all rows of a file, or None if all reads failed and it must be reopened."""
        with stage("fetch"):
            futures[:] = [future for future in futures if not future.exception()]
        while len(futures) > 1:
            futures[0].result().take_bytes_of(futures.pop().result())
        return futures[0].result() if futures else None

    def _start(self, column: str) -> None:
        for is_local, is_needed in ((False, self._is_remote), (True, disk_is_slow())):
            if not is_needed or (column, is_local) in self._started:
                continue
            self._started.add((column, is_local))
            for row in self._rows:
                with suppress(Exception):  # reading the row later raises the same error, with its location
                    for clip in _files_in(row, column) if is_local or row.table.origin.is_slow else ():
                        (self._read_ahead if is_local else self._fetch)(clip)

    def _read_ahead(self, clip: Clip) -> None:
        file = clip.location
        if is_command(file) and (pipe := parse_pipe(located(file))):
            file = pipe.file_of(located(file))
        if not is_slow(file) and not is_command(file):
            self._local[file].append(self._jobs.submit(_threads(os.getpid()), partial(_read_local, file, clip)))

    def _fetch(self, clip: Clip) -> None:
        location = clip.location
        if not is_slow(location):
            return
        submit = partial(self._jobs.submit, _threads(os.getpid()))
        address = parse(location)
        in_part = clip.start is not None or (address.start is not None and address.size is None)
        if location not in self._blobs:
            self._blobs[location] = submit(partial(open_blob, location, whole=not in_part))
        if in_part and not address.cell:
            self._warming[location].append(submit(partial(_warm, self._blobs[location].result, clip)))


def _read_local(file: str, clip: Clip) -> KeptBlob:
    with open_to_read_ahead(file) as blob:
        if blob.open_ended or clip.start is not None:
            _warm(lambda: blob, clip)
        else:  # only a part of a large file may be needed, as with Crop
            blob.read(0, blob.size if blob.size <= _SMALL_FILE_BYTES else _HEAD_BYTES)
        return blob


def _files_in(row: Row, column: str) -> list[Clip]:
    """Return the files that one of the row's columns names. A file of arrays is fetched whole, like a whole clip."""
    if column in ("audio", TRACKS):
        return list(row.clip().files()) if row.has_tracks() == (column == TRACKS) else []
    if column in conversations.COLUMNS and (clips := row.message_clips()) is not None:
        return clips
    locations = [row.locate(path, column) for path in texts_in(row[column])]
    return [
        Clip(file) if is_array_name(file) or column in row.table.prepared else row.other_clip(file, column)
        for file in locations
    ]


def _warm(blob: Callable[[], Blob], clip: Clip) -> None:
    """Let a decoder read a part of a file, so that the blob caches its bytes. Only a decoder knows which they are."""
    token = fetched_ahead.set(lambda _: blob())
    try:
        if matrix := matrix_at(clip.location):
            matrix.read()
        else:
            clip.fetch()
    finally:
        fetched_ahead.reset(token)
