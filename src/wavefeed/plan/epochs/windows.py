"""Keeping the reads of shards local.

A shard's rows are stored in groups: Parquet's row groups, or runs of a tar's members. A **window** is a set of groups
that are read together. Each source's groups are assigned to windows at random, once. Batches are made within a window,
and an epoch goes through one window of a source at a time.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from wavefeed.exact import microseconds
from wavefeed.plan.budget import Budget, Costs
from wavefeed.randomness import shuffled

_WINDOW_BATCHES = 256  # this keeps the padding near 1.5%
_HELD_BYTES = 3e9  # the limit on groups that are read whole, in all open windows: under half of the spool
_LOOSE_ROWS = 100  # this many neighbouring rows that are in no shard count as one group

Integers = NDArray[np.int64]


class QuotaLike(Protocol):
    """What an epoch takes from one source."""

    @property
    def positions(self) -> Integers:
        """The indexes of the source's rows in the corpus."""

    @property
    def rows(self) -> int:
        """The number of rows that an epoch takes from the source, counting repeats."""


class ShardGroups(NamedTuple):
    """The shard groups in which a corpus's rows are stored."""

    of_rows: Integers
    """The number of each row's group, or -1 for a row that is in no shard."""
    sizes: Integers
    """For each group, the bytes that must be read whole to get any of its rows."""


def windowed(
    quotas: Sequence[QuotaLike], groups: ShardGroups | None, cost: Costs | None, budget: Budget, seed: int | None
) -> list[tuple[list[Integers], int]]:
    """Return each source's rows by window, and its quota. Without a `seed`, a window has neighbouring groups."""
    if not groups or cost is None:
        return [([quota.positions], quota.rows) for quota in quotas]
    fraction = _batch_fractions(cost, budget)
    spooled_sources = sum(_holds_bytes(quota.positions, groups) for quota in quotas)
    sources = []
    for number, quota in enumerate(quotas):
        batches_of_all_rows = int(microseconds(fraction[quota.positions]).sum()) / 1e6
        batches = batches_of_all_rows * min(1, quota.rows / len(quota.positions))
        key = None if seed is None else (seed, number)
        sources.append((_windows_of(quota.positions, groups, batches, spooled_sources, key), quota.rows))
    return sources


def _batch_fractions(cost: Costs, budget: Budget) -> Costs:
    """Return the fraction of a batch that each row takes up."""
    if budget.pack:
        return cost
    fraction = cost if budget.seconds or budget.tokens else 0 * cost
    min_fraction = 1 / (budget.rows or np.inf)
    return np.maximum(fraction, min_fraction)


def _windows_of(
    rows: Integers, groups: ShardGroups, batches: float, spooled_sources: int, key: tuple[int, ...] | None
) -> list[Integers]:
    """Return a source's rows by window.

    `batches` is the number of batches in one pass over the rows. `spooled_sources` is the number of sources whose
    groups are read whole, and so need room in the spool at the same time.
    """
    row_groups = groups.of_rows[rows]
    if (row_groups < 0).all():
        return [rows]
    # Rows that are in no shard form separate groups, which have negative numbers.
    numbers, group_of_row = np.unique(
        np.where(row_groups < 0, -1 - rows // _LOOSE_ROWS, row_groups), return_inverse=True
    )
    held_bytes = int(groups.sizes[numbers[numbers >= 0]].sum())
    allowed_by_padding = int(batches // _WINDOW_BATCHES)
    needed_for_bytes = math.ceil(held_bytes * spooled_sources / _HELD_BYTES)
    count = min(len(numbers), max(allowed_by_padding, needed_for_bytes))
    if count < 2:
        return [rows]
    order = np.arange(len(numbers)) if key is None else shuffled(len(numbers), "windows", *key)
    window_of_group = order * count // len(numbers)
    window_of_row = window_of_group[group_of_row]
    ends = np.cumsum(np.bincount(window_of_row))
    return np.split(rows[np.argsort(window_of_row, kind="stable")], ends[:-1])


def _holds_bytes(rows: Integers, groups: ShardGroups) -> bool:
    """Return whether any of `rows` is in a group that is read whole."""
    row_groups = groups.of_rows[rows]
    return bool(groups.sizes[row_groups[row_groups >= 0]].any())
