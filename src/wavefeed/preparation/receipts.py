"""Receipts: the record of a job's finished work. A shard is committed by its receipt, which is written after the shard.

A receipt stores each result under a hash of its inputs: the columns that were read, and the path, size and time of the
local files that those columns name. So a result matches its row at any position in the corpus, and an edit to another
column costs nothing. Each result also lists the versions of its remote files, and of any files that a function read.
"""

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.errors import Error
from wavefeed.index.urls import without_signatures
from wavefeed.manifests import conversations
from wavefeed.manifests.tracks import TRACKS, paths_in_tracks
from wavefeed.preparation.opened_files import Stamps, are_unchanged, visible_here
from wavefeed.preparation.shards import Done, ResultInputs, Shard, Written
from wavefeed.preparation.spool import Spool
from wavefeed.problems import Problem
from wavefeed.storage.access import Location
from wavefeed.storage.addresses import is_command, is_relative, joined, parse, protocol_of
from wavefeed.storage.destination import Destination
from wavefeed.storage.pipes import parse_pipe
from wavefeed.storage.remote import Denied, Missing, Remote
from wavefeed.storage.versions import RemoteVersion
from wavefeed.tables.detached import Detached
from wavefeed.tables.file_names import texts_in
from wavefeed.workers.threads import in_threads

NO_RESULT = -1
_CONVERSATION_COLUMNS = (*conversations.COLUMNS, *conversations.REJECTED_TURN_COLUMNS)
_MAX_RECORDED_FILES = 10_000
_RECEIPT = re.compile(r"receipts/(\d+)\.json")


class Receipts:
    """The receipts in the folder `out`, whose files have these `sizes`. Their results are added to `results`."""

    def __init__(self, out: Destination, sizes: Mapping[str, int | None], results: Spool, *, in_order: bool) -> None:
        self._out = out
        self._results = results
        self._in_order = in_order
        _real_path.cache_clear()  # a link may have been moved since the last job
        self.files: dict[int, list[str]] = {}
        """The files of each committed shard, by shard number."""
        self.followed: set[str] = set()
        """The columns whose files were read for any result."""
        self.opened: Stamps | None = {}
        """The files that a function read for any result, or None if they are unknown or too many."""
        self._remote_columns: set[str] = set()
        self._versions: dict[str, str | None] = {}
        """The versions of the remote files that were checked last."""
        self._names = {int(match[1]): name for name in sizes if (match := _RECEIPT.fullmatch(name))}

        keys = defaultdict[ResultInputs, list[NDArray[Any]]](list)
        offsets = defaultdict[ResultInputs, list[NDArray[Any]]](list)
        receipts = in_threads(self._read, list(self._names.values()))
        for number, receipt in zip(self._names, receipts, strict=True):
            if receipt and all(sizes.get(name) == size for name, size in receipt["files"].items()):
                self.files[number] = list(receipt["files"])
                for group in receipt["groups"] if are_unchanged(receipt.get("opened", {})) else ():
                    inputs = ResultInputs(tuple(group["columns"]), tuple(group["files"]))
                    valid = {
                        key: result
                        for key, result in group["results"].items()
                        if are_unchanged(result.get("opened", {}))
                    }
                    self._record_inputs(inputs, receipt.get("opened", {}), valid.values())
                    keys[inputs].append(np.array(list(valid), "S"))
                    offsets[inputs].append(np.array(list(map(results.add, valid.values())), np.int64))
                    if any("remote" in result for result in valid.values()):
                        self._remote_columns.update(inputs.files)
        self._known: dict[ResultInputs, tuple[NDArray[Any], NDArray[Any]]] = {}
        """For each set of inputs: the sorted keys of the results made from those inputs, and their spool offsets."""
        for inputs in keys:
            all_keys = np.concatenate(keys[inputs])
            order = np.argsort(all_keys, kind="stable")
            self._known[inputs] = all_keys[order], np.concatenate(offsets[inputs])[order]

    def find(self, row: Detached) -> Iterator[int]:
        """Yield the spool offset of each result that was made from the same inputs as this row has."""
        for inputs, (keys, offsets) in self._known.items():
            key = self._key(row, inputs).encode()
            for offset in offsets[keys.searchsorted(key) : keys.searchsorted(key, "right")].tolist():
                stored = self._results[offset].get("remote") if self._remote_columns else None
                current = self._versions_for(row, inputs) if stored else []
                if all(new in (None, old) for old, new in zip(stored or (), current, strict=False)):
                    yield offset

    def ask_about_remote_files(self, rows: Sequence[Detached]) -> None:
        """Fetch the current versions of the rows' remote files, which `find` then compares."""
        self._fetch_versions({file for row in rows for file in _remote_files(row, self._remote_columns)})

    def _fetch_versions(self, files: set[Location]) -> None:
        new = [file for file in files if file not in self._versions]
        self._versions = {file: self._versions[file] for file in files if file in self._versions}
        self._versions |= zip(new, in_threads(_remote_version, new), strict=True)

    def _versions_for(self, row: Detached, inputs: ResultInputs) -> list[str | None]:
        return [self._versions.get(file) for file in _remote_files(row, inputs.files)]

    def withdraw(self, number: int) -> None:
        """Remove a shard's receipt before the shard is rewritten, so that the old receipt cannot match it."""
        if number in self._names:
            self._out.remove(_name(number))
            self.files.pop(number, None)

    def commit(self, shard: Shard, written: Written) -> list[int]:
        """Write a shard's receipt, and return the spool offset of each row's result, or `NO_RESULT`."""
        if written.sizes:
            name, size = list(written.sizes.items())[-1]
            if self._out.size(name) != size:
                raise Error(
                    f"a worker wrote {name}, but it is not in {self._out}. Use a folder that all machines share."
                )
        groups = defaultdict[ResultInputs, dict[str, Any]](dict)
        offsets = []
        outcomes = list(zip(shard.rows, written.outcomes, strict=True))
        self._fetch_versions(
            {file for row, done in outcomes if isinstance(done, Done) for file in _remote_files(row, done.inputs.files)}
        )
        for row, outcome in outcomes:
            if isinstance(outcome, Problem):
                offsets.append(NO_RESULT)
            else:
                more = {"remote": self._versions_for(row, outcome.inputs), "opened": visible_here(outcome.opened)}
                result = outcome.result._asdict() | {name: value for name, value in more.items() if value}
                groups[outcome.inputs][self._key(row, outcome.inputs)] = result
                offsets.append(self._results.add(result))
        for inputs, results in groups.items():
            self._record_inputs(inputs, visible_here(written.opened), results.values())
        if groups:
            listed = [inputs._asdict() | {"results": results} for inputs, results in groups.items()]
            opened = {"opened": visible_here(written.opened)} if written.opened else {}
            self._out.write(
                _name(shard.number), json.dumps({"files": written.sizes, "groups": listed} | opened).encode()
            )
            self.files[shard.number] = list(written.sizes)
        return offsets

    def add_report(self, number: int, files: list[str], outcomes: Sequence[dict[str, Any] | Problem]) -> list[int]:
        """Record a shard that another process has committed, and return offsets as `commit` does."""
        self.opened = None
        if not all(isinstance(outcome, Problem) for outcome in outcomes):
            self.files[number] = files
        return [NO_RESULT if isinstance(outcome, Problem) else self._results.add(outcome) for outcome in outcomes]

    def _record_inputs(self, inputs: ResultInputs, opened: Stamps, results: Iterable[dict[str, Any]]) -> None:
        self.followed.update(inputs.files)
        if self.opened is not None:
            self.opened |= opened
            self.opened.update(item for result in results for item in result.get("opened", {}).items())
            self.opened = self.opened if len(self.opened) <= _MAX_RECORDED_FILES else None

    def _read(self, name: str) -> Any:
        with suppress(ValueError), self._out.path(name).open("rb") as file:  # not every store writes atomically
            return json.load(file)
        return None

    def _key(self, row: Detached, inputs: ResultInputs) -> str:
        """Return the hash under which a receipt stores a result. Existing output folders rely on every detail of it."""
        cells = list(map(row.value_of, inputs.columns))
        text = json.dumps([cells, [_stamps(row, column) for column in inputs.files], self._in_order and row.position])
        return hashlib.blake2b(without_signatures(text).encode(), digest_size=16).hexdigest()


def _name(number: int) -> str:
    return f"receipts/{number:06}.json"


def _stamps(row: Detached, column: str) -> list[object]:
    """Return values that identify the files that a column names, and their versions."""
    try:
        return list(map(_stamp, _locations(row, column)))
    except (OSError, ValueError):
        return []


def _locations(row: Detached, column: str) -> list[Location]:
    cell = row.value_of(column)
    paths = texts_in(cell) or (conversations.clip_paths(cell) if column in _CONVERSATION_COLUMNS else [])
    paths = list(paths_in_tracks(cell)) if column == TRACKS else paths
    return [row.root_of(column).locate(path, column) for path in paths]


def _remote_files(row: Detached, columns: Iterable[str]) -> list[Location]:
    locations = (location for column in columns for location in _locations(row, column))
    return [
        Location(parse(location).file, location.access)
        for location in locations
        if protocol_of(location) and not is_command(location)
    ]


def _remote_version(file: Location) -> str | None:
    """Return a remote file's version, or None if the file is missing or access is denied, as for an expired URL."""
    known = file.access.versions.get(file)
    with suppress(Missing, Denied):
        version = known if isinstance(known, RemoteVersion) else RemoteVersion.of(Remote(str(file), file.access).info())
        return f"{version.size} {(version.tag or '').strip(chr(34))}"
    return None


def _stamp(location: Location) -> object:
    file = str(location)
    if is_command(location):
        pipe = parse_pipe(location)
        if pipe is None:
            return location.folder
        file = joined(location.folder, pipe.file) if is_relative(pipe.file) else pipe.file
    if protocol_of(file):
        return file
    # Files from one archive often share a size and a time, and in two folders they may share a name too.
    path = parse(file).file
    folder, name = os.path.split(path)
    stat = os.stat(path)
    return _real_path(folder), name, stat.st_size, stat.st_mtime_ns


_real_path = lru_cache(maxsize=1024)(os.path.realpath)
