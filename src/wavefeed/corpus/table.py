"""A table: a set of columns of one length, with the roots of their paths."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wavefeed.corpus.columns import Column, Numbers, Root, Roots, Stored
from wavefeed.corpus.measure import Measure
from wavefeed.errors import redacted
from wavefeed.faults import Place
from wavefeed.index.schema import KEY, LINE, Summary
from wavefeed.index.values import numbers_at
from wavefeed.manifests.chunk import GROUP
from wavefeed.storage.access import Access
from wavefeed.storage.cache import key_of

_STRETCH_ROWS = 1 << 16

Facts = dict[str, Any]
"""What `wavefeed.prepare` recorded about a column of arrays."""


class Starts(Protocol):
    """Where the rows of a table of random chunks start in each visit."""

    @property
    def min_lufs(self) -> float | None:
        """The loudness under which another start is tried."""

    def offsets(self, number: int, draw: float) -> Iterator[float]:
        """A row's start in its recording for a draw from [0, 1), and then those to try if it is too quiet."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Table:
    """The rows of one manifest, or one row that is sent to a job.

    It never changes: `with_columns`, `join`, `mix` and the cuts make another that shares most of its columns. It
    pickles as the paths of its files.
    """

    name: str
    """How messages name its manifest."""
    size: int
    values: Mapping[str, Column]
    """Every column by its name. Those of the index's `SCHEMA` are there even if the manifest lacks them."""
    columns: tuple[str, ...]
    """The names of those that are the user's."""
    names: Mapping[str, str]
    """Each name that a row answers to, such as the manifest's own for a role, and the column that it stands for."""
    cleared: frozenset[str] = frozenset()
    """Columns that were set to None. Rows no longer list them, but still give None for them."""
    end: str | None = None
    """The column that says where a segment ends, or would if it were added."""
    labels: frozenset[str] = frozenset()
    """The columns in which `mix` names each row's source."""

    access: Access
    roots: Roots
    """Where relative paths start from, unless their column is in `own_roots`."""
    own_roots: Mapping[str, Roots] = field(default_factory=dict)
    slow: bool
    """Whether its files may be worth fetching before they are needed."""
    engine: str = "local"
    """Where its rows are probed, measured and checked."""

    prepared: Mapping[str, Facts]
    """The columns of prepared arrays."""
    outdated: frozenset[str] = frozenset()
    """Columns of prepared arrays that were emptied, because the audio that they were made from was replaced."""
    corrections: tuple[str, ...] = ()
    """Each way in which its rows differ from an earlier release's, for the refusal of a saved state to name."""

    overshoot_seconds: float = 0.0
    """How far a row may end past its file, where its format allows more than the usual tolerance."""
    starts: Starts | None = None
    """None unless its rows are random chunks."""

    durations: Measure
    content: str | None
    """Stands for every cell. None where a function computes some, as its code cannot be fingerprinted."""
    summary: Summary = field(default_factory=Summary)
    """That of its index. It is empty for a row that is sent to a job."""
    sources: tuple[Path, ...] = ()
    """The local files that it was read from."""

    @property
    def listed(self) -> tuple[str, ...]:
        """The columns that a row lists."""
        if not self.cleared:
            return self.columns
        return tuple(column for column in self.columns if column not in self.cleared)

    def place(self, number: int) -> Place:
        """Where a row stands in its manifest."""
        return Place(self.name, self.values[LINE].at(number), redacted(self.values["id"].at(number)))

    def root(self, number: int, column: str) -> Root:
        """Where a row's relative paths in `column` start from."""
        return self.own_roots.get(column, self.roots).at(number)

    def keys(self, numbers: Numbers) -> NDArray[np.uint32]:
        """A checksum of each of these rows' names."""
        return self._numbers_at(KEY, numbers, np.uint32)

    def groups(self, numbers: Numbers) -> Numbers:
        """Each of these rows' group in its shard, or -1 for a row that is in none."""
        if not self.summary.group_bytes:
            return np.full(len(numbers), -1)
        return self._numbers_at(GROUP, numbers, np.int64, missing=-1)

    def stretches(self, numbers: Numbers) -> Iterator[Numbers]:
        """The places in `numbers`, in groups whose rows lie close together, so that no column is copied whole."""
        order = np.argsort(numbers, kind="stable")
        cuts = np.searchsorted(numbers[order], np.arange(_STRETCH_ROWS, self.size, _STRETCH_ROWS))
        return filter(len, np.split(order, cuts))

    def release_pages(self) -> None:
        """For a long pass, between its stretches."""
        for file in {column.file for column in self.values.values() if isinstance(column, Stored)}:
            file.release_pages()

    def cache_file(self, suffix: str, *key: object) -> Path:
        """A name for something that is derived from this table. It changes whenever probed durations are forgotten.

        It begins with the index's name, so that it is removed with that.
        """
        durations = self.durations.file
        index_name = durations.name.partition("-")[0]
        return durations.with_name(f"{index_name}-{key_of(durations.name, *key)}{suffix}")

    def _numbers_at(self, name: str, numbers: Numbers, dtype: DTypeLike, missing: int = 0) -> NDArray[Any]:
        column = self.values[name]
        assert isinstance(column, Stored)
        return numbers_at(column.array, numbers, dtype, missing)
