"""Epochs with `drop_last`: no batch is smaller than the others, none is split, and none is a filler."""

import numpy as np

from wavefeed.distributed.ranks import Ranks
from wavefeed.errors import Error
from wavefeed.plan.epochs.epoch import Epoch, reorder_batches
from wavefeed.plan.epochs.epoch_order import EpochOrder
from wavefeed.plan.epochs.schedule import EpochInputs
from wavefeed.plan.epochs.shape import rows_that_fit


class FullBatches(EpochOrder):
    """Epochs without incomplete batches, and without the final batches that cannot be divided among the ranks.

    The position counts the rows of full batches. An epoch's last step counts all dropped rows as consumed.
    """

    drops_last = True

    def __init__(self, inputs: EpochInputs, corpus: str) -> None:
        super().__init__(inputs, corpus)
        self.identity["costs"] = f"full {self.identity['costs']}"
        self._size = _full_batch_rows(inputs)
        self._batches = int((np.diff(self.schedule.shape.bounds()) >= self._size).sum())

    def length(self, ranks: Ranks) -> int:
        if self._batches < ranks.world_size:
            raise Error(
                f"drop_last=True leaves nothing: an epoch has {self._batches} full batches, for {ranks.world_size} "
                "ranks. Lower the budget, or remove drop_last=."
            )
        return self._batches // ranks.world_size

    def _epoch(self, number: int) -> Epoch:
        epoch = self.schedule.epoch(number)
        is_full = np.diff(epoch.bounds) >= self._size
        order, bounds = reorder_batches(epoch.bounds, np.argsort(~is_full, kind="stable"))
        repeats, variants = (None if values is None else values[order] for values in (epoch.repeats, epoch.variants))
        return Epoch(epoch.rows[order], bounds[: self._batches + 1], repeats, variants)


def _full_batch_rows(inputs: EpochInputs) -> int:
    """Return the number of rows in a full batch, or 1 if that depends on their lengths: every batch then counts."""
    budget = inputs.budget
    if budget.pack:
        return 1
    max_rows = budget.rows or 2**40
    sizes = set()
    for extreme in (np.min, np.max):
        limits = (limit for costs in inputs.variants or [inputs.costs] for limit in budget.limits(*costs))
        sizes.add(min([max_rows, *(rows_that_fit(float(extreme(costs)), limit, max_rows) for costs, limit in limits)]))
    return sizes.pop() if len(sizes) == 1 else 1
