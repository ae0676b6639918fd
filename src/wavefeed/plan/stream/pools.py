"""Which sources share steps, and how far ahead their rows become due.

A longer lookahead gives more rows of similar length to choose from. But not much more than one pass over a source can
be due at once. So sources with short passes form separate **pools**, and do not increase the padding of the others.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_LOOKAHEAD_STEPS = 80
_LOOKAHEAD_BATCHES = 640
_MIN_STEPS_IN_SHARDS = 8
_LONG_PASS_STEPS = 60
_MAX_PASS_RATIO = 4  # of the longest pass in a pool to the shortest


class SourcePool(NamedTuple):
    """Sources whose rows may share a step."""

    fractions: Floats
    """Each source's fraction of the pool's load. Sources of other pools have 0."""
    lookahead: float
    """How many steps ahead the pool's rows become due."""


def pools_of(fractions: Floats, pass_steps: Floats, zone_steps: Floats, ranks: int) -> dict[int, SourcePool]:
    """Return the pool of each source whose fraction is not 0, by the source's number.

    Args:
        pass_steps: The number of steps that one pass over each source fills.
        zone_steps: The same for one zone, if the source's groups are read whole, and otherwise infinity.
    """
    serving = np.flatnonzero(fractions)
    steps_between_passes = pass_steps[serving] / fractions[serving]
    groups: list[list[int]] = []
    limit = -math.inf
    for steps, source in sorted(zip(steps_between_passes.tolist(), serving.tolist(), strict=True)):
        if steps > limit:
            groups.append([])
            limit = math.inf if steps >= _LONG_PASS_STEPS else _MAX_PASS_RATIO * steps
        groups[-1].append(source)
    pools: dict[int, SourcePool] = {}
    for group in groups:
        pools |= dict.fromkeys(group, _pool(group, fractions, pass_steps, zone_steps, ranks))
    return pools


def _pool(sources: Sequence[int], fractions: Floats, pass_steps: Floats, zone_steps: Floats, ranks: int) -> SourcePool:
    in_pool = fractions[sources] / math.fsum(fractions[sources])
    shortest_pass = float((pass_steps[sources] / in_pool).min())
    shortest_zone = float((zone_steps[sources] / in_pool).min())
    lookahead = min(
        max(_LOOKAHEAD_STEPS, _LOOKAHEAD_BATCHES / ranks),
        max(shortest_pass / 2, min(shortest_pass, 2)),
        max(shortest_zone / 2, _MIN_STEPS_IN_SHARDS),
    )
    of_all = np.zeros(len(fractions))
    of_all[sources] = in_pool
    return SourcePool(of_all, lookahead)
