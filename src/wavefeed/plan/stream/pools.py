"""Which sources share steps, and how far ahead their rows fall due.

The further ahead, the more rows of like length there are to choose from. But a source cannot be owed more than about a
lap. So those whose laps are short form **pools** of their own, and do not spoil the padding of the others.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_LOOKAHEAD_STEPS = 80
_LOOKAHEAD_BATCHES = 640
_LEAST_STEPS_IN_SHARDS = 8
_LONG_LAP_STEPS = 60
_LIKE_LAPS = 4  # the longest in a pool is at most so many times the shortest


class Pool(NamedTuple):
    shares: Floats
    """Each source's share of the pool's load. It is 0 for those of other pools."""
    lookahead: float
    """In steps."""


def pools_of(shares: Floats, lap_steps: Floats, held_steps: Floats, ranks: int) -> dict[int, Pool]:
    """The pool of each source that has a share.

    Args:
        lap_steps: The steps that a lap over each source fills.
        held_steps: The same for one zone, where its groups are read whole, and otherwise infinity.
    """
    serving = np.flatnonzero(shares)
    steps_between_laps = lap_steps[serving] / shares[serving]
    groups: list[list[int]] = []
    limit = -math.inf
    for steps, source in sorted(zip(steps_between_laps.tolist(), serving.tolist(), strict=True)):
        if steps > limit:
            groups.append([])
            limit = math.inf if steps >= _LONG_LAP_STEPS else _LIKE_LAPS * steps
        groups[-1].append(source)
    pools: dict[int, Pool] = {}
    for group in groups:
        pools |= dict.fromkeys(group, _pool(group, shares, lap_steps, held_steps, ranks))
    return pools


def _pool(sources: Sequence[int], shares: Floats, lap_steps: Floats, held_steps: Floats, ranks: int) -> Pool:
    own = shares[sources] / math.fsum(shares[sources])
    lap = float((lap_steps[sources] / own).min())
    zone = float((held_steps[sources] / own).min())
    lookahead = min(
        max(_LOOKAHEAD_STEPS, _LOOKAHEAD_BATCHES / ranks),
        max(lap / 2, min(lap, 2)),
        max(zone / 2, _LEAST_STEPS_IN_SHARDS),
    )
    of_all = np.zeros(len(shares))
    of_all[sources] = own
    return Pool(of_all, lookahead)
