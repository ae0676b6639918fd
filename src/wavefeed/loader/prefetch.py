"""Fetching a batch's remote bytes in threads, while the batch before it is made. Tasks never run in those threads."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain
from typing import Any

from wavefeed.audio.load import load_clip
from wavefeed.corpus.row import Row
from wavefeed.manifests import conversations as messages
from wavefeed.storage.access import Location
from wavefeed.storage.addresses import parse
from wavefeed.storage.ark import matrix_at
from wavefeed.storage.blobs import Blob
from wavefeed.storage.files import fetched_ahead, is_slow, open_blob
from wavefeed.timing import stage

_THREADS = 32


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """A fork needs its own."""
    return ThreadPoolExecutor(_THREADS, "wavefeed-fetch")


class Prefetch:
    """The bytes of one batch. It keeps `columns` up to date: those whose files the task is seen to read."""

    def __init__(self, rows: list[Row], columns: set[str]) -> None:
        self._rows, self._columns, self._read = rows, columns, set[str]()
        self._started: set[str] = set()
        self._blobs: dict[str, Future[Blob]] = {}
        self._warming = defaultdict[str, list[Future[None]]](list)
        self._start(set(columns))

    @contextmanager
    def in_use(self) -> Iterator[None]:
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

    def _blob(self, location: Location) -> Blob | None:
        self._read.add(location.column)
        self._columns.add(location.column)
        self._start({location.column})
        if location not in self._blobs:
            return None
        with stage("fetch"):
            wait(self._warming[location])
            return self._blobs[location].result()

    def _start(self, columns: set[str]) -> None:
        columns, self._started = columns - self._started, self._started | columns
        for row in self._rows if columns else ():
            for column in columns:
                with suppress(Exception):  # the task meets the same fault, and names the row
                    self._fetch(row, column)

    def _fetch(self, row: Row, column: str) -> None:
        table, start, submit = row._table, row.get("start"), _threads(os.getpid()).submit
        if column == messages.COLUMN:
            locations = (table.conversation(row._number) or ([], []))[1]
        else:
            locations = [table.location(row._number) if column == "audio" else row.path(column)]
        for location in filter(is_slow, locations):
            address = parse(location)
            in_part = (column == "audio" and start is not None) or (address.start is not None and address.size is None)
            if location not in self._blobs:
                self._blobs[location] = submit(open_blob, location, whole=not in_part)
            if in_part and not address.cell:
                span = (start, row._cell("duration")) if column == "audio" else (None, None)
                self._warming[location].append(submit(_warm, self._blobs[location].result, location, *span))


def _warm(blob: Callable[[], Blob], location: str, start: float | None, duration: float | None) -> None:
    """Only a decoder knows which bytes a part of a file needs. So it is read here once, and the blob keeps them."""
    token = fetched_ahead.set(lambda _: blob())
    try:
        if matrix := matrix_at(location):
            matrix.read()
        else:
            load_clip(location, None, start, duration, None)
    finally:
        fetched_ahead.reset(token)
