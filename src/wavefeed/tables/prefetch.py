"""Fetching some rows' remote bytes in threads, while the rows before them are worked on. Tasks never run in those."""

import os
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import chain
from typing import Any

from wavefeed.audio.clip import Clip
from wavefeed.manifests import conversations
from wavefeed.storage.access import Location
from wavefeed.storage.addresses import parse
from wavefeed.storage.ark import matrix_at
from wavefeed.storage.blobs import Blob
from wavefeed.storage.files import fetched_ahead, is_slow, open_blob
from wavefeed.tables.file_names import is_array_name, texts_in
from wavefeed.tables.row import Row
from wavefeed.timing import stage
from wavefeed.workers.abandoning import Jobs

_THREADS = 32


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """The threads of one process. A fork needs new ones."""
    return ThreadPoolExecutor(_THREADS, "wavefeed-fetch")


class Prefetch:
    """The bytes of one batch of rows. It keeps `columns` up to date: those whose files the work is seen to read."""

    def __init__(self, rows: list[Row], columns: set[str]) -> None:
        self._rows = [row for row in rows if row.table.origin.is_slow]
        self._columns = columns
        self._read: set[str] = set()
        self._started: set[str] = set()
        self._blobs: dict[str, Future[Blob]] = {}
        self._warming = defaultdict[str, list[Future[None]]](list)
        self._jobs = Jobs()
        if self._rows:
            weakref.finalize(self, self._jobs.abandon)
        for column in list(columns):
            self._start(column)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """While the block runs, whatever opens one of these files gets the bytes that were fetched."""
        token = fetched_ahead.set(self._blob)
        try:
            yield
            if self._rows:
                self._columns.intersection_update(self._read)
        finally:
            fetched_ahead.reset(token)
            for future in chain[Future[Any]](self._blobs.values(), *self._warming.values()):
                future.cancel()
            self._blobs.clear()
            self._jobs.abandon()

    def _blob(self, location: Location) -> Blob | None:
        self._read.add(location.column)
        self._columns.add(location.column)
        self._start(location.column)
        if location not in self._blobs:
            return None
        with stage("fetch"):
            wait(self._warming[location])
            return self._blobs[location].result()

    def _start(self, column: str) -> None:
        if column in self._started:
            return
        self._started.add(column)
        for row in self._rows:
            with suppress(Exception):  # the work meets the same error, and names the row
                for clip in _files_in(row, column):
                    self._fetch(clip)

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


def _files_in(row: Row, column: str) -> list[Clip]:
    """The files that one of the row's columns names. A file of arrays is fetched as a whole clip is."""
    if column == "audio":
        return [row.clip()]
    if column in conversations.COLUMNS and (clips := row.message_clips()) is not None:
        return clips
    locations = [row.locate(path, column) for path in texts_in(row[column])]
    return [
        Clip(file) if is_array_name(file) or column in row.table.prepared else row.other_clip(file, column)
        for file in locations
    ]


def _warm(blob: Callable[[], Blob], clip: Clip) -> None:
    """Only a decoder knows which bytes a part of a file needs. So it reads them here, and the blob keeps them."""
    token = fetched_ahead.set(lambda _: blob())
    try:
        if matrix := matrix_at(clip.location):
            matrix.read()
        else:
            clip.fetch()
    finally:
        fetched_ahead.reset(token)
