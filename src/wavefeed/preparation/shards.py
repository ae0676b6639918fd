"""The unit of a job: some rows, worked on and written as one shard."""

import re
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from wavefeed.corpus.loose import Loose
from wavefeed.corpus.row import cause_of
from wavefeed.errors import Error, SettingError
from wavefeed.loader.prefetch import Prefetch
from wavefeed.preparation.work.work import Result, Work
from wavefeed.storage.addresses import bytes_in
from wavefeed.storage.destination import Destination

_FETCHED_ROWS = 32
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")  # WebDataset ends a key at its first dot
_LONGEST_KEY = 64
_END_MARK = bytes(2 * tarfile.BLOCKSIZE)


class Inputs(NamedTuple):
    """What a result was made from."""

    columns: tuple[str, ...]
    files: tuple[str, ...]
    """The columns that were followed to files."""


class Shard(NamedTuple):
    number: int
    places: list[int]
    rows: list[Loose]


class Written(NamedTuple):
    sizes: dict[str, int]
    """Of the files, by their names."""
    results: list[tuple[Result, Inputs] | str]
    """For each row, or else why it failed."""


def shard_name(work: Work, number: int) -> str:
    return f"audio/{number:06}" if work.in_files else f"{'shard' if work.in_order else 'arrays'}-{number:06}.tar"


@dataclass
class ShardWriter:
    work: Work
    out: Destination
    device: str = "cpu"
    _started: bool = False
    _fetched_columns: set[str] = field(default_factory=lambda: {"audio"})

    def __call__(self, shard: Shard) -> Written:
        if not self._started:
            if self.device.startswith("cuda:"):  # so that "cuda" is this worker's GPU, also in a user's function
                import torch

                torch.cuda.set_device(self.device)
            self.work.start(self.device)
            self._started = True
        name, written, keys = shard_name(self.work, shard.number), Written({}, []), set[str]()
        with ExitStack() as stack:
            tar: BinaryIO | None = None
            for place, table in zip(shard.places, self._fetched(shard.rows), strict=True):
                key = _key(table.cells["id"], place, keys)
                files = _Files(name, key) if self.work.in_files else _Members(name, key, tar.tell() if tar else 0)
                written.results.append(result := self._result(table, files))
                for file, data in () if isinstance(result, str) else files.added:
                    if self.work.in_files:
                        self.out.write(file, data)
                        written.sizes[file] = len(data)
                    else:
                        tar = tar or stack.enter_context(self.out.writing(name))
                        tar.write(data)
            if tar:
                tar.write(_END_MARK)
                written.sizes[name] = tar.tell()
        return written

    def _fetched(self, tables: list[Loose]) -> Iterator[Loose]:
        """Each in turn, with its remote bytes fetched while those before it are worked on."""
        parts = [tables[first : first + _FETCHED_ROWS] for first in range(0, len(tables), _FETCHED_ROWS)]
        ahead = (Prefetch([table.row for table in part], self._fetched_columns) for part in [*parts, []])
        coming = next(ahead)
        for part in parts:
            current, coming = coming, next(ahead)
            with current.in_use():
                yield from part

    def _result(self, table: Loose, files: "_Files") -> tuple[Result, Inputs] | str:
        row = table.row
        table.read, table.followed = {"audio", "start", "duration"}, set()
        try:
            if table.cells["duration"] is None:
                with suppress(Error):  # work that needs the audio meets the same fault
                    table.cells["duration"] = table.probe(0)
            seconds = table.cells["duration"]
            result = self.work(row, files.add)
        except (MemoryError, SettingError):
            raise
        except Exception as error:
            return cause_of(row, error)
        result.values.setdefault("duration", seconds)
        return result, Inputs(tuple(sorted(table.read)), tuple(sorted(table.followed)))


def _key(row_id: str, place: int, taken: set[str]) -> str:
    """The id, if it is a safe name and the only such one."""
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
        self._shard, self._key = shard, key
        self.added: list[tuple[str, bytes]] = []
        self._names: set[str] = set()

    def add(self, suffix: str, data: bytes) -> str:
        self.added.append((name := f"{self._shard}/{self._name(suffix)}", data))
        return name

    def _name(self, suffix: str) -> str:
        suffix = ".".join(_UNSAFE.sub("_", part) for part in suffix.lower().split("."))
        while suffix in self._names:
            suffix = f"x{suffix}"
        self._names.add(suffix)
        return f"{self._key}.{suffix}"


class _Members(_Files):
    """The same as the blocks of a tar, which has `offset` bytes so far."""

    def __init__(self, shard: str, key: str, offset: int) -> None:
        super().__init__(shard, key)
        self._offset = offset

    def add(self, suffix: str, data: bytes) -> str:
        info = tarfile.TarInfo(self._name(suffix))
        info.size = len(data)
        header, padding = info.tobuf(), bytes(-len(data) % tarfile.BLOCKSIZE)
        self.added += ((self._shard, block) for block in (header, data, padding))
        start = self._offset + len(header)
        self._offset = start + len(data) + len(padding)
        return bytes_in(self._shard, start, len(data))
