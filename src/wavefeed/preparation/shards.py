"""Shards, the unit of a job: rows that one worker processes and writes together."""

import re
import tarfile
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from typing import BinaryIO, NamedTuple

from wavefeed.audio.load import TOLERANCE_SECONDS
from wavefeed.errors import Error
from wavefeed.export.standalone import Store, columns_in_cache, with_copies
from wavefeed.preparation.attempt import Attempt
from wavefeed.preparation.batch_run import BatchRun
from wavefeed.preparation.opened_files import OpenedFiles, Stamps
from wavefeed.preparation.work.work import BatchWork, RowResult, Work
from wavefeed.problems import Problem
from wavefeed.storage.addresses import bytes_in
from wavefeed.storage.destination import Destination
from wavefeed.tables.detached import Detached
from wavefeed.tables.prefetch import Prefetch
from wavefeed.tables.row import Row

_FETCHED_ROWS = 32
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")  # WebDataset ends a key at its first dot
_MAX_KEY_CHARACTERS = 64
_END_MARK = bytes(2 * tarfile.BLOCKSIZE)
_ALWAYS_READ = ("audio", "start", "duration")  # every result holds the duration, which comes from these


class ResultInputs(NamedTuple):
    """What a result was made from."""

    columns: tuple[str, ...]
    files: tuple[str, ...]
    """The columns whose files were read."""


class Done(NamedTuple):
    """The outcome for a row that has succeeded."""

    result: RowResult
    inputs: ResultInputs
    opened: Stamps
    """The files that a function read for this row only."""


class Shard(NamedTuple):
    """The rows to write as one shard."""

    number: int
    rows: list[Detached]
    batch_sizes: Sequence[int] = ()
    """The number of rows in each batch, for work that runs in batches."""


class Written(NamedTuple):
    """A worker's report on one shard."""

    number: int
    sizes: dict[str, int]
    """The size of each file that the worker wrote, by name."""
    outcomes: list[Done | Problem]
    opened: Stamps
    """The files that a function has read, and that count for all rows."""


def shard_name(work: Work, number: int) -> str:
    if work.in_files:
        return f"audio/{number:06}"
    return f"shard-{number:06}.tar" if work.in_order else f"arrays-{number:06}.tar"


@dataclass
class ShardWriter:
    """The callable that processes and writes a shard. It is sent to each worker once, and called with each shard."""

    work: Work
    out: Destination
    device: str = "cpu"
    _started: bool = False
    _opened: OpenedFiles = field(default_factory=OpenedFiles)
    _opened_ahead: OpenedFiles = field(default_factory=OpenedFiles)
    """The files that the decoding thread has read."""
    _fetched_columns: set[str] = field(default_factory=lambda: {"audio"})

    def __call__(self, shard: Shard) -> Written:
        self._start()
        name = shard_name(self.work, shard.number)
        written = Written(shard.number, {}, [], {})
        keys: set[str] = set()
        with ExitStack() as stack:
            tar: BinaryIO | None = None
            for attempt in stack.enter_context(closing(self._attempts(shard))):
                key = _key(attempt.detached.cells["id"], attempt.detached.position, keys)
                files = _RowFiles(name, key) if self.work.in_files else _TarMembers(name, key, tar.tell() if tar else 0)
                outcome = self._outcome(attempt, files.store)
                written.outcomes.append(outcome)
                if isinstance(outcome, Problem):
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
        return written._replace(opened=self._opened.shared | self._opened_ahead.shared)

    def _start(self) -> None:
        if self._started:
            return
        if self.device.startswith("cuda:"):  # so that "cuda" is this worker's GPU, also in a user's function
            import torch

            torch.cuda.set_device(self.device)
        self._opened, self._opened_ahead = (OpenedFiles(is_on=self.work.reads_other_files) for _ in range(2))
        with self._opened.watching([]):
            self.work.start(self.device)
        self._started = True

    def _attempts(self, shard: Shard) -> Generator[Attempt, None, None]:
        """Yield each row in order. Its bytes are fetched while earlier rows are processed."""
        if isinstance(self.work, BatchWork):
            bounds = pairwise(accumulate(shard.batch_sizes, initial=0))
            batches = [shard.rows[first:stop] for first, stop in bounds]
            yield from BatchRun(self.work, self._prefetch, self._opened, self._opened_ahead).attempts(batches)
            return
        parts = [shard.rows[first : first + _FETCHED_ROWS] for first in range(0, len(shard.rows), _FETCHED_ROWS)]
        ahead = map(self._prefetch, [*parts, []])
        upcoming = next(ahead)
        for part in parts:
            current = upcoming
            upcoming = next(ahead)
            with current.in_use():
                yield from map(Attempt, part)

    def _prefetch(self, rows: list[Detached]) -> Prefetch:
        return Prefetch(partial(map, Detached.row, rows), self._fetched_columns, is_remote=True)

    def _outcome(self, attempt: Attempt, store: Store) -> Done | Problem:
        if attempt.problem:
            return attempt.problem
        result = attempt.step(partial(self._result, attempt, store), self._opened)
        if isinstance(result, Problem):
            return result
        if "duration" not in result.values:
            result.values["duration"] = _within_its_file(attempt.detached, attempt.seconds)
        row = attempt.row
        inputs = ResultInputs(tuple(sorted(row.read.union(_ALWAYS_READ))), tuple(sorted(row.followed)))
        return Done(result, inputs, attempt.opened)

    def _result(self, attempt: Attempt, store: Store, row: Row) -> RowResult:
        result = self.work.result(attempt.output, store) if isinstance(self.work, BatchWork) else self.work(row, store)
        for column in columns_in_cache(attempt.detached.row()):
            if column not in result.values:
                result.values[column] = with_copies(row, column, store)
        return result


def _key(row_id: str, position: int, taken: set[str]) -> str:
    """Return the name for a row's files: its id, changed if necessary to be safe and unique in the shard."""
    key = _UNSAFE.sub("_", row_id)[-_MAX_KEY_CHARACTERS:].lstrip("_") or "row"
    if key != row_id:
        key += f"-{position}"
    while key.lower() in taken:
        key += f"-{position}"
    taken.add(key.lower())
    return key


class _RowFiles:
    """One row's files, which are held in memory until the row has succeeded."""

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


class _TarMembers(_RowFiles):
    """One row's files as blocks of a tar that has `offset` bytes so far."""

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
    """Return a row's duration, less any overshoot past its file's end that only its manifest's format allows."""
    if detached.outline.origin.summary.overshoot_seconds:
        with suppress(Error):  # the work may have had no need of the audio
            available = detached.row().clip().inspected().seconds
            if available < seconds - TOLERANCE_SECONDS / 2:
                return available
    return seconds
