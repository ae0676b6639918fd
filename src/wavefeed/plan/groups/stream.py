"""A stream of groups, as an `Order`: one epoch of groups after another, counted in steps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from wavefeed.distributed.ranks import Ranks
from wavefeed.plan.groups.order import GroupOrder
from wavefeed.plan.order import LengthsAt, Order, Position, Step

WeightOverride = tuple[float, ...] | None
"""The weights from `set_weights`, or None for the mixture's weights."""


@dataclass(frozen=True, eq=False)
class GroupStreamPosition(Position):
    inner: Position
    """The position in the epochs."""
    weights: WeightOverride = None

    def as_compared(self) -> dict[str, Any]:
        return {"step": self.consumed, "weights": self.weights and list(self.weights), **self.inner.as_compared()}


class GroupStreamOrder(Order):
    """The order of a stream of groups. `epochs_for` returns the epochs under given weights."""

    def __init__(self, epochs_for: Callable[[WeightOverride], GroupOrder], steps: int) -> None:
        self._epochs_for = epochs_for
        self._latest: tuple[WeightOverride, GroupOrder] = None, epochs_for(None)
        self._steps = steps
        epochs = self.epochs(None)
        self.identity = epochs.identity | {"steps": steps}
        self.visits = round(steps * epochs.visits / epochs.length(Ranks(0, 1)))

    def epochs(self, weights: WeightOverride) -> GroupOrder:
        latest = self._latest
        if latest[0] != weights:
            latest = self._latest = weights, self._epochs_for(weights)
        return latest[1]

    @property
    def end(self) -> int:
        return self._steps

    def length(self, ranks: Ranks) -> int:
        return self._steps

    def steps_left(self, start: Position, ranks: Ranks) -> int:
        return max(0, self._steps - start.consumed)

    def steps(self, start: Position, ranks: Ranks) -> Iterator[Step]:
        assert isinstance(start, GroupStreamPosition)
        epochs, position = self.epochs(start.weights), start
        epochs.length(ranks)  # which raises an error if an epoch has no step
        while position.consumed < self._steps:
            number = position.inner.epoch
            following = Position(number + 1, 0)
            for step in epochs.steps(position.inner, ranks):
                inner = step.position if step.position and step.consumed < epochs.visits else following
                position = replace(position, consumed=position.consumed + 1, inner=inner)
                repeats = [repeat + (number << 32) for repeat in step.repeats]  # so that each epoch has new randomness
                yield replace(step, repeats=repeats, consumed=position.consumed, position=position)
                if position.consumed == self._steps:
                    return
            position = replace(position, inner=following)

    def heaviest(self, lengths_at: LengthsAt, count: int) -> list[Step]:
        return self._latest[1].heaviest(lengths_at, count)
