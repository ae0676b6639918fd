"""The batches that need the most memory, of all that any epoch can make."""

from itertools import islice

import numpy as np

from wavefeed.plan.budget import Costs
from wavefeed.plan.epochs.deal import Step
from wavefeed.plan.epochs.schedule import Schedule


def heaviest(schedule: Schedule, lengths: list[Costs], count: int) -> list[Step]:
    """Up to `count` batches. `lengths` are the seconds and tokens that are known, each shaped (variants, rows).

    Which batch is worst depends on the model, so the measures take turns: rows times longest row, the same with the
    length squared (attention), rows times seconds times tokens (a transducer), and rows alone.
    """
    shape, slots = schedule.shape, schedule.slots
    if schedule.shuffle and shape.kinds is None:  # any rows of a bucket may meet
        bounds = np.array([0, *(bucket.stop for bucket in shape.buckets)])
        sizes = np.minimum([bucket.capacity for bucket in shape.buckets], np.diff(bounds))
    else:
        bounds = shape.bounds()
        sizes = np.diff(bounds)
    rows, variants, costs = [], [], []
    for length in lengths or [np.ones((1, schedule.rows))]:
        worst = slots.worst(length) if slots else (np.arange(schedule.rows), np.zeros(schedule.rows, np.int32))
        rows.append(worst[0][shape.order])
        variants.append(worst[1][shape.order])
        costs.append(length[variants[-1], rows[-1]])
    longest = [np.maximum.reduceat(cost, bounds[:-1]) for cost in costs]
    measures = [sizes * length**power for power in (1, 2) for length in longest] + [
        sizes * np.prod(longest, axis=0),
        sizes,
    ]
    rankings = np.array([np.argsort(-measure, kind="stable")[:count] for measure in measures])

    steps = []
    for group in islice(dict.fromkeys(rankings.T.ravel().tolist()), count):
        first, size = bounds[group], sizes[group]
        # The longest in each unit, then the next longest in each, and so on.
        tops = [(first + np.argsort(-cost[first : bounds[group + 1]], kind="stable")[:size]).tolist() for cost in costs]
        units: dict[int, int] = {}
        for places in zip(*tops, strict=True):
            for unit, place in enumerate(places):
                units.setdefault(place, unit)
        chosen = list(units.items())[:size] if shape.kinds is None else sorted(units.items())  # sequence by sequence
        own = [int(variants[unit][place]) for place, unit in chosen] if schedule.varied else None
        steps.append(Step(np.array([rows[unit][place] for place, unit in chosen]), [0] * size, False, 0, own))
    return steps
