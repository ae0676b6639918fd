"""The batches that need the most memory, of all that any epoch can make."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.budget import Costs
from wavefeed.plan.epochs.schedule import Schedule
from wavefeed.plan.heaviness import heaviest_first
from wavefeed.plan.order import Step


class _Worst(NamedTuple):
    """The costliest row and variant that each slot of the shape can hold in one unit, and their cost."""

    rows: NDArray[np.int64]
    variants: NDArray[np.int32]
    costs: Costs


def heaviest(schedule: Schedule, lengths: list[Costs], count: int) -> list[Step]:
    """Return the `count` heaviest batches, or fewer if there are no more.

    `lengths` has the known units, seconds and tokens, each shaped (variants, rows).
    """
    bounds, sizes = _slot_runs(schedule)
    units = [_worst_in_slots(schedule, length) for length in lengths or [np.ones((1, schedule.rows))]]
    packed = schedule.shape.kinds is not None
    steps = []
    for run in heaviest_first([np.maximum.reduceat(unit.costs, bounds[:-1]) for unit in units], sizes, count):
        size = sizes[run]
        longest = _longest_slots(units, bounds[run], bounds[run + 1], size)
        # A packed batch keeps all its rows, which must come sequence by sequence.
        chosen = sorted(longest.items()) if packed else list(longest.items())[:size]
        rows = np.array([units[unit].rows[slot] for slot, unit in chosen])
        variants = [int(units[unit].variants[slot]) for slot, unit in chosen] if schedule.varied else None
        steps.append(Step(rows, repeats=[0] * size, filler=False, consumed=0, variants=variants))
    return steps


def _slot_runs(schedule: Schedule) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the bounds of the runs of slots whose rows may share a batch, and each run's largest batch size."""
    shape = schedule.shape
    if schedule.shuffle and shape.kinds is None:  # any rows of a bucket may share a batch
        bounds = np.array([0, *(bucket.stop for bucket in shape.buckets)])
        capacities = [bucket.capacity for bucket in shape.buckets]
        return bounds, np.minimum(capacities, np.diff(bounds))
    bounds = shape.bounds()
    return bounds, np.diff(bounds)


def _worst_in_slots(schedule: Schedule, length: Costs) -> _Worst:
    if schedule.slots:
        rows, variants = schedule.slots.worst(length)
    else:
        rows = np.arange(schedule.rows)
        variants = np.zeros(schedule.rows, np.int32)
    rows = rows[schedule.shape.order]
    variants = variants[schedule.shape.order]
    return _Worst(rows, variants, length[variants, rows])


def _longest_slots(units: list[_Worst], start: int, stop: int, size: int) -> dict[int, int]:
    """Return the `size` longest slots of a run in each unit. Each maps to the first unit that selects it.

    The longest slot in each unit comes first, then the second longest in each, and so on.
    """
    rankings = [(start + np.argsort(-unit.costs[start:stop], kind="stable")[:size]).tolist() for unit in units]
    longest: dict[int, int] = {}
    for slots in zip(*rankings, strict=True):
        for unit, slot in enumerate(slots):
            longest.setdefault(slot, unit)
    return longest
