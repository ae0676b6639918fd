"""Keeping the reads of shards local.

A shard's rows lie in groups: Parquet's row groups, or stretches of a tar. A **window** is a set of groups that are read
together. Each source's groups are dealt at random into windows, once. Batches are made within a window, and an epoch
goes through one window of a source at a time.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from wavefeed.exact import microseconds
from wavefeed.plan.budget import Budget, Costs
from wavefeed.randomness import shuffled

_BATCHES = 256  # in a window, which keeps the padding near 1.5%
_HELD_BYTES = 3e9  # of groups that are read whole, in the windows that are open at once: under half of the spool
_LOOSE_ROWS = 100  # of rows that are in no shard, so many neighbours count as one group

Integers = NDArray[np.int64]


class Quota(Protocol):
    """What an epoch takes from one source."""

    @property
    def positions(self) -> Integers:
        """The source's rows, by their places in the corpus."""

    @property
    def rows(self) -> int:
        """How many rows an epoch takes from them, counting repeats."""


class Groups(NamedTuple):
    """The groups in which a corpus's rows lie."""

    of_rows: Integers
    """The number of each row's group, or -1 for a row that is in no shard."""
    sizes: Integers
    """The bytes that are read whole for any row of each group."""


def windowed(
    quotas: Sequence[Quota], groups: Groups | None, cost: Costs | None, budget: Budget, seed: int | None
) -> list[tuple[list[Integers], int]]:
    """Each source's rows by window, and its quota. Without a `seed`, windows are of neighbouring groups."""
    if not groups or cost is None:
        return [([quota.positions], quota.rows) for quota in quotas]
    share = _share_of_a_batch(cost, budget)
    rivals = sum(_holds_bytes(quota.positions, groups) for quota in quotas)
    sources = []
    for number, quota in enumerate(quotas):
        batches_of_all_rows = int(microseconds(share[quota.positions]).sum()) / 1e6
        batches = batches_of_all_rows * min(1, quota.rows / len(quota.positions))
        key = None if seed is None else (seed, number)
        sources.append((_windows_of(quota.positions, groups, batches, rivals, key), quota.rows))
    return sources


def _share_of_a_batch(cost: Costs, budget: Budget) -> Costs:
    """The share of a batch that each row takes up."""
    if budget.pack:
        return cost
    share = cost if budget.seconds or budget.tokens else 0 * cost
    least = 1 / (budget.rows or np.inf)
    return np.maximum(share, least)


def _windows_of(
    rows: Integers, groups: Groups, batches: float, rivals: int, key: tuple[int, ...] | None
) -> list[Integers]:
    """A source's rows, by window. One pass over them makes `batches`, and `rivals` sources hold bytes at once."""
    own = groups.of_rows[rows]
    if (own < 0).all():
        return [rows]
    # Rows that are in no shard make groups of their own, which have negative numbers.
    numbers, group_of_row = np.unique(np.where(own < 0, -1 - rows // _LOOSE_ROWS, own), return_inverse=True)
    held_bytes = int(groups.sizes[numbers[numbers >= 0]].sum())
    allowed_by_padding = int(batches // _BATCHES)
    needed_for_bytes = math.ceil(held_bytes * rivals / _HELD_BYTES)
    count = min(len(numbers), max(allowed_by_padding, needed_for_bytes))
    if count < 2:
        return [rows]
    turn = np.arange(len(numbers)) if key is None else shuffled(len(numbers), "windows", *key)
    window_of_group = turn * count // len(numbers)
    window_of_row = window_of_group[group_of_row]
    ends = np.cumsum(np.bincount(window_of_row))
    return np.split(rows[np.argsort(window_of_row, kind="stable")], ends[:-1])


def _holds_bytes(rows: Integers, groups: Groups) -> bool:
    """Whether any of `rows` lies in a group that is read whole."""
    own = groups.of_rows[rows]
    return bool(groups.sizes[own[own >= 0]].any())
