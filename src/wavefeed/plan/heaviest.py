"""The batches that need the most memory, of all that any epoch can make."""

from itertools import islice

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.budget import Costs
from wavefeed.plan.schedule import Schedule


def heaviest(schedule: Schedule, lengths: list[Costs], count: int) -> list[NDArray[np.int64]]:
    """The rows of up to `count` batches. `lengths` are the rows' seconds and tokens, as far as they are known.

    Which batch is worst depends on the model, so the measures take turns: rows times longest row, the same with the
    length squared (attention), rows times seconds times tokens (a transducer), and rows alone.
    """
    shape, slots = schedule.shape, schedule.slots
    if schedule.shuffle:  # any rows of a bucket may meet
        bounds = np.array([0, *(bucket.stop for bucket in shape.buckets)])
        sizes = np.minimum([bucket.capacity for bucket in shape.buckets], np.diff(bounds))
    else:
        bounds = shape.bounds()
        sizes = np.diff(bounds)
    lengths = lengths or [np.ones(schedule.rows)]
    rows = [slots.costliest(length)[shape.order] if slots else shape.order for length in lengths]
    costs = [length[own] for length, own in zip(lengths, rows, strict=True)]
    longest = [np.maximum.reduceat(cost, bounds[:-1]) for cost in costs]
    measures = [sizes * length**power for power in (1, 2) for length in longest] + [
        sizes * np.prod(longest, axis=0),
        sizes,
    ]
    rankings = np.array([np.argsort(-measure, kind="stable")[:count] for measure in measures])

    batches = []
    for group in islice(dict.fromkeys(rankings.T.ravel().tolist()), count):
        own = slice(bounds[group], bounds[group + 1])
        # The longest in each unit, then the next longest in each, and so on.
        tops = [np.argsort(-cost[own], kind="stable")[: sizes[group]].tolist() for cost in costs]
        chosen: dict[int, int] = {}
        for places in zip(*tops, strict=True):
            for place, candidates in zip(places, rows, strict=True):
                chosen.setdefault(place, candidates[own][place])
        batches.append(np.array(list(chosen.values())[: sizes[group]]))
    return batches
