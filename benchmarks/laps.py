"""The timing of a loader in its steady state.

The clock starts as a batch arrives, with no pause before it in which a loader could work ahead. It stops as the same
step of a later epoch arrives. So whatever a loader has made ahead at the start, it has also made ahead at the end, and
each lap pays for one change of epoch.
"""

from collections.abc import Callable, Iterable
from itertools import count
from time import perf_counter
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
WARM_UP_BATCHES = 4


class Laps(NamedTuple, Generic[T]):
    count: int
    seconds: float
    batches: list[T]
    """What arrived while the clock ran."""


def timed_laps(epoch: Callable[[int], Iterable[T]], *, warm_up_seconds: float, least_seconds: float) -> Laps[T]:
    """Run `epoch(0)`, `epoch(1)` and so on, and time whole laps. The warm-up counts from the first batch."""
    arrivals = ((number, step, batch) for number in count() for step, batch in enumerate(epoch(number)))
    next(arrivals)
    warm = perf_counter() + warm_up_seconds
    for _ in range(WARM_UP_BATCHES - 1):
        first_epoch, first_step, _ = next(arrivals)
    while perf_counter() < warm:
        first_epoch, first_step, _ = next(arrivals)

    began = perf_counter()
    batches = []
    laps = 0
    while True:
        number, step, batch = next(arrivals)
        batches.append(batch)
        if (number, step) >= (first_epoch + laps + 1, first_step):
            laps += 1
            seconds = perf_counter() - began
            if seconds >= least_seconds:
                return Laps(laps, seconds, batches)
