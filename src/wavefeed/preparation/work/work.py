"""The base classes for what a job does with each row."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.load import Channel
from wavefeed.audio.samples import Samples
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error
from wavefeed.export.standalone import Store
from wavefeed.plan.budget import Budget, RowCosts
from wavefeed.problems import Problem
from wavefeed.storage.destination import Destination
from wavefeed.tables.field import PreparedFacts
from wavefeed.tables.prepared import length_column
from wavefeed.tables.row import Row

RECORDING = "wavefeed:recording"
"""The key of a value that only `Work.finish` reads. It is not written to the index."""

Values = dict[str, Any]


class RowResult(NamedTuple):
    """The result of the work on one row, as receipts store it."""

    values: Values
    """The row's new columns. None removes a column."""
    arrays: list[str]
    """The new columns that hold locations of prepared arrays."""


class Work(ABC):
    """What a job does with each row. Each worker gets a copy, starts it once, and then calls it with each row."""

    job = "prepare"
    settings: Values
    """Everything besides the row that affects the results. It must be JSON-serialisable."""
    heavy = False
    """Whether `start` is slow, as when it loads a model."""
    in_order = False
    """Whether shard n must hold the n-th range of rows. Otherwise a result serves any row that has its inputs."""
    in_files = False
    """Whether the work stores separate files, and not tars."""
    reads_other_files = False
    """Whether the results may depend on files that no row names."""
    outputs: tuple[str, ...] = ()
    """The files that `finish` may write."""
    last_step: Callable[[Destination, Callable[[], Iterable[Values]], int], None] | None = None

    unhashable: str | None = None
    """The type of a value that affects the results, but that `settings` cannot cover."""

    def start(self, device: str) -> None:  # noqa: B027
        """Load whatever is too large to send to the worker."""

    def __call__(self, row: Row, store: Store) -> RowResult:
        """Process one row, and pass the resulting files to `store`."""
        raise NotImplementedError

    def columns_to_store(self, row: Row) -> list[str]:
        """Return the other columns whose files are copied. An earlier result that lacks one is made again."""
        return []

    def hidden_values(self, row: Row, values: Values) -> Values:
        """Return the row's hidden columns that change with these results."""
        return {}

    @abstractmethod
    def facts(self) -> PreparedFacts:
        """Return what the output records about its arrays."""

    def finish(self, out: Destination, rows: Callable[[], Iterable[Values]], count: int) -> None:
        """Write the outputs that depend on all the finished rows."""
        if self.last_step:
            self.last_step(out, rows, count)


class BatchWork(Work):
    """Work that takes rows in batches. `example` and `collate` run in a separate thread, ahead of `run`."""

    budget: Budget

    @abstractmethod
    def costs(self, corpus: Corpus) -> tuple[RowCosts, dict[int, Problem]]:
        """Return each row's cost in the budget, and by position the problems of the rows whose cost is unknown."""

    @abstractmethod
    def example(self, row: Row) -> Any: ...

    @abstractmethod
    def collate(self, examples: list[Any]) -> Any: ...

    @abstractmethod
    def run(self, collated: Any, rows: list[Row]) -> Sequence[Any]:
        """Return an output for each row."""

    @abstractmethod
    def result(self, output: Any, store: Store) -> RowResult:
        """Pass the files of one row's output to `store`."""


def channel_setting(channel: Channel) -> Values:
    """Return the `channel` entry for a job's settings and facts. A job that was given no channel has none."""
    return {} if channel is None else {"channel": channel}


def for_each_channel(function: Callable[[Samples], NDArray[Any]], samples: Samples) -> NDArray[Any]:
    """Apply `function` to mono samples. For (channels, samples), stack its results along a first axis."""
    return function(samples) if samples.ndim == 1 else np.stack(list(map(function, samples)))


def stored(store: Store, column: str, array: NDArray[Any], length: int, dtype: str | None = None) -> Values:
    """Store an array, and return its two columns: its location and its length. Floats are converted to `dtype`."""
    if array.dtype.kind not in "biuf":
        raise Error(f"{column!r} must hold numbers, not {array.dtype}.")
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(array, dtype if array.dtype.kind == "f" else None)
    if not np.isfinite(array).all():
        raise Error(
            f"{column!r} holds NaN or infinite values as {array.dtype}. Check the input, or use a wider dtype=."
        )
    file = io.BytesIO()
    np.lib.format.write_array(file, array, allow_pickle=False)
    return {column: store(f"{column}.npy", file.getvalue()), length_column(column): length}
