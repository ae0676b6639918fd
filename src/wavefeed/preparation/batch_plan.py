"""Which rows a job puts into each batch, and which batches into each shard.

Padding can change a model's results. So a resumed job must use the same batches as an uninterrupted run.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wavefeed.plan.budget import Budget, RowCosts
from wavefeed.tables.column import Flags, Numbers
from wavefeed.tables.view import View

_MAX_BATCH_ROWS = 4096  # in a batch of rows that cost nothing


class PlannedShard(NamedTuple):
    positions: Numbers
    batch_sizes: Sequence[int] = ()


def shards_of_batches(
    budget: Budget, costs: RowCosts, view: View, is_usable: Flags, is_pending: Flags, shard_rows: int
) -> list[PlannedShard]:
    """Return the shards for the pending rows, longest first. Each has whole batches, and at least `shard_rows` rows.

    All usable rows are batched. Where only some rows of a batch are pending, those are batched again at the end.
    """
    fractions = np.max([np.zeros(len(view)), *(cost / limit for cost, limit in budget.limits(*costs))], axis=0)
    with np.errstate(divide="ignore"):
        sizes = np.clip(1 / fractions + 1e-9, 1, budget.rows or _MAX_BATCH_ROWS).astype(np.int64)
    order = np.lexsort([-np.nan_to_num(view.floats("duration")), -fractions])
    whole, left_over = [], [order[:0]]
    for batch in _batches(order[is_usable[order]], sizes):
        if is_pending[batch].all():
            whole.append(batch)
        else:
            left_over.append(batch[is_pending[batch]])
    return [*_shards(iter(whole), shard_rows), *_shards(_batches(np.concatenate(left_over), sizes), shard_rows)]


def _batches(order: Numbers, sizes: Numbers) -> Iterator[Numbers]:
    first = 0
    while first < len(order):
        yield (batch := order[first : first + sizes[order[first]]])
        first += len(batch)


def _shards(batches: Iterator[Numbers], rows: int) -> Iterator[PlannedShard]:
    for first in batches:
        in_shard = [first]
        count = len(first)
        while count < rows and (batch := next(batches, None)) is not None:
            in_shard.append(batch)
            count += len(batch)
        yield PlannedShard(np.concatenate(in_shard), list(map(len, in_shard)))
