"""The unit of a job: some rows, worked on and written as one shard."""

import re
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath
from typing import BinaryIO, NamedTuple

from wavefeed.audio.load import TOLERANCE_SECONDS
from wavefeed.errors import Error, SettingError, is_fault_of_the_run
from wavefeed.export.standalone import Store, columns_in_cache, copied
from wavefeed.faults import Fault, fault_in
from wavefeed.preparation.opened_files import OpenedFiles, Stamps
from wavefeed.preparation.work.work import Result, Work
from wavefeed.storage.addresses import bytes_in, without_audio_suffix
from wavefeed.storage.destination import Destination
from wavefeed.tables.detached import Detached
from wavefeed.tables.noting import NotingRow
from wavefeed.tables.prefetch import Prefetch

_FETCHED_ROWS = 32
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")  # WebDataset ends a key at its first dot
_LONGEST_KEY = 64
_END_MARK = bytes(2 * tarfile.BLOCKSIZE)
_ALWAYS_READ = ("audio", "start", "duration")  # every result holds the duration, which comes from these


class Inputs(NamedTuple):
    """What a result was made from."""

    columns: tuple[str, ...]
    files: tuple[str, ...]
    """The columns that were followed to files."""


class Done(NamedTuple):
    """The outcome for a row that has succeeded."""

    result: Result
    inputs: Inputs
    opened: Stamps
    """The files that a function read for this row alone."""


class Shard(NamedTuple):
    """The rows that are to make one shard."""

    number: int
    rows: list[Detached]


class Written(NamedTuple):
    """What a worker answers for a shard."""

    sizes: dict[str, int]
    """Those of the files that it wrote, by their names."""
    outcomes: list[Done | Fault]
    opened: Stamps
    """The files that a function has read for all its rows."""


def shard_name(work: Work, number: int) -> str:
    if work.in_files:
        return f"audio/{number:06}"
    return f"shard-{number:06}.tar" if work.in_order else f"arrays-{number:06}.tar"


@dataclass
class ShardWriter:
    """It is sent to each worker once, and is then called with each shard."""

    work: Work
    out: Destination
    device: str = "cpu"
    _started: bool = False
    _opened: OpenedFiles | None = None
    _fetched_columns: set[str] = field(default_factory=lambda: {"audio"})

    def __call__(self, shard: Shard) -> Written:
        self._start()
        name = shard_name(self.work, shard.number)
        written = Written({}, [], {})
        keys: set[str] = set()
        with ExitStack() as stack:
            tar: BinaryIO | None = None
            for row in self._fetched(shard.rows):
                key = _key(row.cells["id"], row.position, keys)
                files = _Files(name, key) if self.work.in_files else _Members(name, key, tar.tell() if tar else 0)
                outcome = self._outcome(row, files.store)
                written.outcomes.append(outcome)
                if isinstance(outcome, Fault):
                    continue
                for file, data in files.stored:
                    if self.work.in_files:
                        self.out.write(file, data)
                        written.sizes[file] = len(data)
                    else:
                        tar = tar or stack.enter_context(self.out.writing(name))
                        tar.write(data)
            if tar:
                tar.write(_END_MARK)
                written.sizes[name] = tar.tell()
        return written._replace(opened=dict(self._opened.shared)) if self._opened else written

    def _start(self) -> None:
        if self._started:
            return
        if self.device.startswith("cuda:"):  # so that "cuda" is this worker's GPU, also in a user's function
            import torch

            torch.cuda.set_device(self.device)
        self.work.start(self.device)
        self._opened = OpenedFiles() if self.work.reads_other_files else None
        self._started = True

    def _fetched(self, rows: list[Detached]) -> Iterator[Detached]:
        """Each row in turn, with its bytes fetched while those before it are worked on."""
        parts = [rows[first : first + _FETCHED_ROWS] for first in range(0, len(rows), _FETCHED_ROWS)]
        ahead = (
            Prefetch(partial(map, Detached.row, part), self._fetched_columns, is_remote=True) for part in [*parts, []]
        )
        coming = next(ahead)
        for part in parts:
            current = coming
            coming = next(ahead)
            with current.in_use():
                yield from part

    def _outcome(self, detached: Detached, store: Store) -> Done | Fault:
        row = NotingRow(detached.row())
        try:
            seconds = detached.cells["duration"]
            if seconds is None:
                with suppress(Error):  # work that needs the audio meets the same fault
                    seconds = row.probe_duration()
                    row = NotingRow(detached._replace(cells=detached.cells | {"duration": seconds}).row(), row)
            names = (
                [PurePath(str(detached.cells.get(column))).name for column in ("id", "audio")] if self._opened else []
            )
            with (
                self._opened.watching([*names, *map(without_audio_suffix, names)])
                if self._opened
                else nullcontext(Stamps()) as opened
            ):
                result = self.work(row, store)
            for column in columns_in_cache(detached.row()):
                if column not in result.values:
                    result.values[column] = copied(row[column], column, store)
        except Exception as error:
            is_about_the_job = isinstance(error, SettingError) and not fault_in(error)
            if is_about_the_job or is_fault_of_the_run(error):
                raise
            return row.fault(error)
        if "duration" not in result.values:
            result.values["duration"] = _within_its_file(detached, seconds)
        return Done(result, Inputs(tuple(sorted(row.read.union(_ALWAYS_READ))), tuple(sorted(row.followed))), opened)


def _key(row_id: str, place: int, taken: set[str]) -> str:
    """The name of a row's files: its id, if that is a safe name and the only such one."""
    key = _UNSAFE.sub("_", row_id)[-_LONGEST_KEY:].lstrip("_") or "row"
    if key != row_id:
        key += f"-{place}"
    while key.lower() in taken:
        key += f"-{place}"
    taken.add(key.lower())
    return key


class _Files:
    """One row's files. They are held until it has succeeded."""

    def __init__(self, shard: str, key: str) -> None:
        self._shard = shard
        self._key = key
        self._suffixes: set[str] = set()
        self.stored: list[tuple[str, bytes]] = []

    def store(self, suffix: str, data: bytes) -> str:
        name = f"{self._shard}/{self._name(suffix)}"
        self.stored.append((name, data))
        return name

    def _name(self, suffix: str) -> str:
        suffix = ".".join(_UNSAFE.sub("_", part) for part in suffix.lower().split("."))
        while suffix in self._suffixes:
            suffix = f"x{suffix}"
        self._suffixes.add(suffix)
        return f"{self._key}.{suffix}"


class _Members(_Files):
    """The same as the blocks of a tar, which has `offset` bytes so far."""

    def __init__(self, shard: str, key: str, offset: int) -> None:
        super().__init__(shard, key)
        self._offset = offset

    def store(self, suffix: str, data: bytes) -> str:
        info = tarfile.TarInfo(self._name(suffix))
        info.size = len(data)
        header = info.tobuf()
        padding = bytes(-len(data) % tarfile.BLOCKSIZE)
        self.stored += ((self._shard, block) for block in (header, data, padding))
        start = self._offset + len(header)
        self._offset = start + len(data) + len(padding)
        return bytes_in(self._shard, start, len(data))


def _within_its_file(detached: Detached, seconds: float) -> float:
    """A row's duration, less any overshoot that only its own format allows."""
    if detached.outline.origin.summary.overshoot_seconds:
        with suppress(Error):  # the work may have had no need of the audio
            present = detached.row().clip().inspected().seconds
            if present < seconds - TOLERANCE_SECONDS / 2:
                return present
    return seconds
