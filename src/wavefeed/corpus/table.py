"""An open index: cells by row number, read from the memory map."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.audio.load import probe_seconds
from wavefeed.corpus.durations import Durations, Rows
from wavefeed.errors import Error, redacted
from wavefeed.index.build import Summary, read_index
from wavefeed.index.fields import KEY, LINE
from wavefeed.index.values import JSON, numbers_in, value_at
from wavefeed.manifests import conversations as messages
from wavefeed.manifests.chunk import GROUP
from wavefeed.manifests.roots import Root
from wavefeed.storage.access import Access, Location
from wavefeed.storage.addresses import is_command, is_relative, joined, protocol_of
from wavefeed.storage.cache import key_of
from wavefeed.text.marks import Turn

SOURCE = "source"  # the column that picks a row's root, where there are several
_STRETCH_ROWS = 1 << 16


class Table:
    """It pickles as its paths, so every process that is sent one shares the same pages."""

    sources: tuple[Path, ...] = ()
    """The local files that it was made from. Only the process that opened it knows them."""

    def __init__(self, name: str, index: Path, durations: Path, root: Root, access: Access, key: bytes) -> None:
        self._arguments: tuple[Any, ...] = (name, index, durations, root, access, key)
        self._stem = index.stem
        self.content: str | None = key_of(index.parent.name, index.name)
        """Stands for every cell. None where some are computed by a function, whose code cannot be fingerprinted."""
        table = read_index(index)
        self.summary = summary = Summary.of(table)
        self.name, self.root, self.size, self.columns = name, root, table.num_rows, tuple(summary.columns)
        self._arrays = dict(zip(table.column_names, table.columns, strict=True))
        self.prepared = summary.prepared
        """What is recorded about each column of prepared arrays."""
        self._functions: dict[str, Callable[[int], Any]] = {}
        self.stored_names = summary.aliases | {column: column for column in summary.columns}
        self._access, self._keys = access, dict.fromkeys(summary.sealed, key)
        roots = [root] if isinstance(root, str) else root.values()
        self.slow = summary.urls or any(summary.group_bytes) or any(map(protocol_of, roots))
        """Whether its files may be worth fetching before they are needed."""
        self.durations = Durations(self._arrays["duration"], durations)

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, self._arguments

    def cell(self, row: int, stored_name: str) -> Any:
        function = self._functions.get(stored_name)
        return function(row) if function else value_at(self._arrays[stored_name], row, self._keys.get(stored_name))

    def place(self, row: int) -> str:
        """The start of a message about a row."""
        return redacted(f"{self.name}:{self.cell(row, LINE)}: row {self.cell(row, 'id')!r}")

    def keys(self) -> NDArray[np.uint32]:
        """A checksum of each row's id."""
        return numbers_in(self._arrays[KEY], np.uint32)

    def groups(self) -> NDArray[np.int64] | None:
        """Each row's group in its shard, or -1. None for a table without shards."""
        return numbers_in(self._arrays[GROUP].cast(pa.int64()), np.int64, -1) if self.summary.group_bytes else None

    def blank(self, stored_name: str) -> NDArray[np.bool_]:
        """Which rows of a text column are missing or empty."""
        if function := self._functions.get(stored_name):
            return np.fromiter((not function(row) for row in range(self.size)), bool, self.size)
        return np.asarray(pc.fill_null(pc.equal(self._arrays[stored_name], ""), True).to_numpy())

    def stretches(self, rows: Rows) -> Iterator[Rows]:
        """The places in `rows`, in groups that each lie close together in the table."""
        order = np.argsort(rows, kind="stable")
        cuts = np.searchsorted(rows[order], np.arange(_STRETCH_ROWS, self.size, _STRETCH_ROWS))
        return filter(len, np.split(order, cuts))

    def take(self, stored_name: str, rows: Rows) -> pa.Array | None:
        """A stretch of a column, unless Arrow does not hold its values as they are."""
        if (
            stored_name in self._functions
            or stored_name in self._keys
            or (column := self._arrays[stored_name]).type == JSON
        ):
            return None
        return column[rows[0] : rows[-1] + 1].combine_chunks().take(rows - rows[0])

    def cache_file(self, suffix: str, *key: object) -> Path:
        """A name for something derived from this table. It changes whenever probed durations are forgotten."""
        return self.durations.store.with_name(f"{self._stem}-{key_of(self.durations.store.name, *key)}{suffix}")

    def resolve(self, row: int, path: str, column: str) -> Location:
        """Where a path that a row gives in `column` leads."""
        if is_command(path):
            return Location(path, self._access, self._root_of(row), column)
        return Location(joined(self._root_of(row), path) if is_relative(path) else path, self._access, "", column)

    def _root_of(self, row: int) -> str:
        if isinstance(self.root, str):
            return self.root
        source = self.cell(row, SOURCE)
        if (root := self.root.get(str(source), self.root.get("*"))) is None:
            raise Error(f"root= has no folder for its source, {source!r}. Add one, or add '*' for all other sources.")
        return root

    def conversation(self, row: int) -> tuple[list[Turn], list[str]] | None:
        """A row's turns and where its clips are, if it has messages."""
        stored = self.stored_names.get(messages.COLUMN)
        found = self.cell(row, stored) if stored else None
        if found is None:
            return None
        turns, paths = messages.parse(found)
        return turns, [self.resolve(row, path, messages.COLUMN) for path in paths]

    def location(self, row: int) -> str:
        """Where a row's audio is."""
        location: str | None = self.cell(row, "audio")
        if location is None:
            remedy = "Give it a path, or leave such rows out with corpus.filter(lambda row: row['audio'])."
            if self.conversation(row):
                remedy = "Its clips are in its messages, which tasks.SpeechLLM reads."
            elif "audio" not in self.columns:
                remedy = (
                    f"Name its column, one of {', '.join(map(repr, self.columns))}, with columns={{'audio': NAME}}."
                )
            raise Error(f"it has no audio. {remedy}")
        return self.resolve(row, location, "audio")

    def probe(self, row: int) -> float:
        """A row's duration, from its audio file, or from all the clips in its messages."""
        if self.cell(row, "audio") is None and (conversation := self.conversation(row)):
            return sum(map(probe_seconds, conversation[1]))
        return probe_seconds(self.location(row), self.cell(row, "start"))
