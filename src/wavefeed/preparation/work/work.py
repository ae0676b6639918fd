"""What a job does with each row."""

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
from wavefeed.faults import Fault
from wavefeed.plan.budget import Budget, RowCosts
from wavefeed.storage.destination import Destination
from wavefeed.tables.field import Facts
from wavefeed.tables.prepared import length_column
from wavefeed.tables.row import Row

RECORDING = "wavefeed:recording"
"""A value that is for `Work.finish` alone."""

Values = dict[str, Any]


class Result(NamedTuple):
    """What the work on one row comes to. Receipts hold it."""

    values: Values
    """The row's new columns. None removes one."""
    arrays: list[str]
    """Those of them that are locations of prepared arrays."""


class Work(ABC):
    """It is sent to each worker, which starts it once and then calls it with each row."""

    job = "prepare"
    settings: Values
    """All that shapes its results, besides the row. It is JSON-safe."""
    heavy = False
    """Whether starting it takes long."""
    in_order = False
    """Whether shard n must hold the n-th range of rows. Otherwise a result serves any row that has its inputs."""
    in_files = False
    """Whether it stores single files, and no shards."""
    reads_other_files = False
    """Whether its results may depend on files that no row names."""
    outputs: tuple[str, ...] = ()
    """The files that `finish` may write."""
    last_step: Callable[[Destination, Callable[[], Iterable[Values]], int], None] | None = None

    unhashable: str | None = None
    """The type of a value that shapes its results, but that its settings cannot cover."""

    def start(self, device: str) -> None:  # noqa: B027
        """Load whatever is not worth sending."""

    def __call__(self, row: Row, store: Store) -> Result:
        """Work on one row, and pass the files that come of it to `store`."""
        raise NotImplementedError

    def columns_to_store(self, row: Row) -> list[str]:
        """The row's columns whose files it copies, beside its audio. An earlier result that lacks one is made again."""
        return []

    def hidden_values(self, row: Row, values: Values) -> Values:
        """The row's hidden columns that change with these results."""
        return {}

    @abstractmethod
    def facts(self) -> Facts:
        """What the output records about its arrays."""

    def finish(self, out: Destination, rows: Callable[[], Iterable[Values]], count: int) -> None:
        """Write whatever else is made of all the finished rows."""
        if self.last_step:
            self.last_step(out, rows, count)


class BatchWork(Work):
    """Work that takes rows in batches. `example` and `collate` run in a thread of their own, ahead of `run`."""

    budget: Budget

    @abstractmethod
    def costs(self, corpus: Corpus) -> tuple[RowCosts, dict[int, Fault]]:
        """Return what each row costs of the budget, and by position the faults of those whose cost is unknown."""

    @abstractmethod
    def example(self, row: Row) -> Any: ...

    @abstractmethod
    def collate(self, examples: list[Any]) -> Any: ...

    @abstractmethod
    def run(self, collated: Any, rows: list[Row]) -> Sequence[Any]:
        """Return an output for each row."""

    @abstractmethod
    def result(self, output: Any, store: Store) -> Result:
        """Pass the files of one row's output to `store`."""


def channel_setting(channel: Channel) -> Values:
    """For a job's settings and facts. A job that was given no channel stores none."""
    return {} if channel is None else {"channel": channel}


def for_each_channel(function: Callable[[Samples], NDArray[Any]], samples: Samples) -> NDArray[Any]:
    """`function` of one channel's samples. For (channels, samples), its results along a first axis."""
    return function(samples) if samples.ndim == 1 else np.stack(list(map(function, samples)))


def stored(store: Store, column: str, array: NDArray[Any], length: int, dtype: str | None = None) -> Values:
    """Store an array, and give its two columns. Floats become `dtype`."""
    if array.dtype.kind not in "biuf":
        raise Error(f"{column!r} must hold numbers, not {array.dtype}.")
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(array, dtype if array.dtype.kind == "f" else None)
    if not np.isfinite(array).all():
        raise Error(f"{column!r} holds NaN or infinite values as {array.dtype}.")
    file = io.BytesIO()
    np.lib.format.write_array(file, array, allow_pickle=False)
    return {column: store(f"{column}.npy", file.getvalue()), length_column(column): length}
