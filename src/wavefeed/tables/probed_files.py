"""Detecting that audio was replaced after its durations were probed, from the sizes of a sample of the files.

Modification times are not used, because they differ between copies of a corpus that share a cache. A change to a file
outside the sample is detected when that file is read.
"""

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from wavefeed.errors import Error
from wavefeed.storage.addresses import is_command, parse, protocol_of
from wavefeed.storage.cache import locked, replacing
from wavefeed.storage.remote import Remote
from wavefeed.tables.column import Numbers
from wavefeed.tables.table import Table
from wavefeed.workers.threads import in_threads, in_threads_if_slow

_LOCAL_FILES = 1000
_REMOTE_FILES = 8
_TIMEOUT_SECONDS = 5.0  # for one request, which is not retried


def record_file_sizes(table: Table, probed: Numbers) -> None:
    """Add the file sizes of some of the rows that were just probed to the sample."""
    max_files = _REMOTE_FILES if table.origin.is_slow else _LOCAL_FILES
    path = _path_of(table)
    with suppress(Error), locked(path.with_suffix(".sizes-lock")):
        recorded = _recorded_sizes(table)
        if (room := max_files - len(recorded)) > 0:
            sizes = _sizes(table, probed[:: -(-len(probed) // room)].tolist())
            with replacing(path) as file:
                file.write(json.dumps(list((sizes | recorded).items())).encode())


def changes_since_probing(table: Table) -> list[tuple[int, int]]:
    """Return the number and the new size of each sampled row whose file has changed."""
    recorded = {} if table.durations.all_stated else _recorded_sizes(table)
    return [(number, size) for number, size in _sizes(table, list(recorded)).items() if size != recorded[number]]


def _path_of(table: Table) -> Path:
    return table.durations.file.with_suffix(".sizes")


def _recorded_sizes(table: Table) -> dict[int, int]:
    with suppress(OSError, ValueError, TypeError):
        return {number: size for number, size in json.loads(_path_of(table).read_bytes()) if 0 <= number < table.size}
    return {}


def _sizes(table: Table, numbers: list[int]) -> dict[int, int]:
    """Return the size of each row's file by row number, skipping files that cannot be found."""
    if not numbers or "audio" not in table.columns:
        return {}
    access = replace(table.origin.access, timeout=_TIMEOUT_SECONDS, retries=0, patience=0)

    def size_of(location: str | None) -> int | None:
        with suppress(Error, OSError, ValueError):
            if location and not is_command(location) and (file := parse(location).file) not in access.versions:
                return Remote(file, access).info().get("size") if protocol_of(file) else os.stat(file).st_size
        return None

    locations = table.full_paths().values(np.array(numbers, np.int64)).to_pylist()
    sizes = (in_threads if table.origin.is_slow else in_threads_if_slow)(size_of, locations)
    return {number: size for number, size in zip(numbers, sizes, strict=True) if size is not None}
