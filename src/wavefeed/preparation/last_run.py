"""A fast check that a finished job has nothing to do, without a pass over its rows and receipts.

The cache holds a hash of everything that the last run on a folder depended on: the settings, the corpus's content, the
sizes and times of its files, and the folder itself. If anything differs or is unknown, the job checks each row.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa

import wavefeed
from wavefeed.manifests.formats.output import ROWS, STATE, read_state
from wavefeed.preparation.opened_files import are_unchanged
from wavefeed.preparation.receipts import Receipts
from wavefeed.preparation.work.work import Work
from wavefeed.storage.addresses import parse
from wavefeed.storage.cache import cache_folder, key_of, replacing
from wavefeed.storage.destination import Destination
from wavefeed.tables.column import BLOCK_ROWS
from wavefeed.tables.stored_fields import Parts
from wavefeed.tables.table import Table
from wavefeed.tables.view import View
from wavefeed.workers.threads import in_threads_if_slow

_MIN_ROWS = 10_000  # with fewer, the pass takes only seconds


class LastRun:
    """The record of the last run on a folder, and the current values to compare with it.

    File versions are read before the job begins, so that the next run notices a change during the job.
    """

    def __init__(self, view: View, work: Work, out: Destination, shard_rows: int) -> None:
        self._out = out
        self._path = cache_folder() / "jobs" / f"{key_of(out.address)}.json"
        self._stored: dict[str, Any] = {}
        self._inputs = None
        self._files: dict[str, str | None] = {}
        content = view.content() if len(view) >= _MIN_ROWS and out.local and not work.unhashable else None
        if content:
            with suppress(OSError, ValueError):
                self._stored = json.loads(self._path.read_bytes())
            settings = [work.job, work.settings, work.outputs, shard_rows]
            self._inputs = key_of(wavefeed.__version__, content, Parts(view).texts, settings)
            self._files = {name: _versions(view, name) for name in self._stored.get("files", ["audio"])}

    def is_up_to_date(self) -> bool:
        stored = self._stored
        if not stored or stored["inputs"] != self._inputs or None in self._files.values():
            return False
        return stored["files"] == self._files and stored["folder"] == self._folder() and are_unchanged(stored["opened"])

    def record(self, receipts: Receipts) -> None:
        """Record a finished run. A column whose files were read for the first time is covered from the next run on."""
        if self._inputs is None or receipts.opened is None or read_state(self._out.path(STATE))["failed"]:
            return
        files = {name: self._files.get(name) for name in receipts.followed}
        record = {"inputs": self._inputs, "files": files, "folder": self._folder(), "opened": receipts.opened}
        self._path.parent.mkdir(exist_ok=True)
        with replacing(self._path, private=True) as file:
            file.write(json.dumps(record).encode())

    def _folder(self) -> str:
        return key_of(self._out.sizes(), [_version(self._out.location(name)) for name in (STATE, ROWS)])


def _versions(view: View, column: str) -> str | None:
    """Return a hash of the versions of a column's files, or None unless all are local files that exist."""
    digest = hashlib.sha256()
    for rows in view.blocks(BLOCK_ROWS):
        if rows.array(column).type not in (pa.string(), pa.null()):
            return None
        paths: Iterable[str] = rows.array(partial(Table.full_paths, name=column)).drop_null().unique().to_pylist()
        versions = in_threads_if_slow(_version, list(paths))
        if None in versions:
            return None
        digest.update(repr(versions).encode())
    return digest.hexdigest()


def _version(location: str) -> tuple[int, int, int] | None:
    try:
        found = os.stat(parse(location).file)
    except (OSError, ValueError):
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns
