"""Keeping the reads of shards local.

A shard's rows lie in groups: Parquet's row groups, or stretches of a tar. Each source's groups are dealt at random into
windows, once. Batches are made within a window, and an epoch goes through one window of a source at a time.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.mixture import Quota
from wavefeed.exact import microseconds
from wavefeed.plan.budget import Budget, Costs
from wavefeed.randomness import shuffled

_BATCHES = 256  # in a window, which keeps the padding near 1.5%
_HELD_BYTES = 3e9  # of groups that are read whole, in the windows that are open at once: under half of the spool
_LOOSE_ROWS = 100

Integers = NDArray[np.int64]


class Groups(NamedTuple):
    of_rows: Integers
    """-1 for a row that is in no shard."""
    sizes: Integers
    """The bytes that are read whole for any row of each group."""


def windowed(
    quotas: Sequence[Quota], groups: Groups | None, cost: Costs | None, budget: Budget, seed: int | None
) -> list[tuple[list[Integers], int]]:
    """Each source's rows by window, and its quota. Without a `seed`, windows are of neighbouring groups."""
    if not groups or cost is None:
        return [([quota.places], quota.rows) for quota in quotas]
    share = cost if budget.seconds or budget.tokens or budget.pack else 0 * cost  # of a batch
    share = share if budget.pack else np.maximum(share, 1 / (budget.rows or np.inf))
    rivals, sources = sum(_holds_bytes(quota.places, groups) for quota in quotas), []
    for number, (_, own, quota) in enumerate(quotas):
        batches = int(microseconds(share[own]).sum()) / 1e6 * min(1, quota / len(own))
        sources.append((_windows_of(own, groups, batches, rivals, None if seed is None else (seed, number)), quota))
    return sources


def _windows_of(
    rows: Integers, groups: Groups, batches: float, rivals: int, key: tuple[int, ...] | None
) -> list[Integers]:
    """A source's rows, by window. One pass over them makes `batches`, and `rivals` sources hold bytes at once."""
    own = groups.of_rows[rows]
    if (own < 0).all():
        return [rows]
    numbers, which = np.unique(np.where(own < 0, -1 - rows // _LOOSE_ROWS, own), return_inverse=True)
    held = int(groups.sizes[numbers[numbers >= 0]].sum())
    count = min(len(numbers), max(int(batches // _BATCHES), math.ceil(held * rivals / _HELD_BYTES)))
    if count < 2:
        return [rows]
    turn = np.arange(len(numbers)) if key is None else shuffled(len(numbers), "windows", *key)
    window = (turn * count // len(numbers))[which]
    return np.split(rows[np.argsort(window, kind="stable")], np.cumsum(np.bincount(window))[:-1])


def _holds_bytes(rows: Integers, groups: Groups) -> bool:
    own = groups.of_rows[rows]
    return bool(groups.sizes[own[own >= 0]].any())
