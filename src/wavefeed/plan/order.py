"""The contract between a plan and the loader: an order gives steps, and a step gives visits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.distributed.ranks import Ranks
from wavefeed.plan.budget import Costs
from wavefeed.randomness import uniform

LengthsAt = Callable[[NDArray[np.int64] | None], list[Costs]]
"""Gives the seconds and the tokens, each shaped (variants, rows), of the rows at some places or of all."""


class Visit(NamedTuple):
    """One use of one row. The plan makes it before the task sees the row, and all that is drawn follows from it."""

    row: int
    """The row's place in the corpus."""
    repeat: int = 0
    """Which of the row's visits in this epoch it is. In a stream, that is the lap."""
    variant: int | None = None
    """Which of the task's variants it gets, such as a speed. With None, the row's generator chooses."""
    draw: float | None = None
    """A number from [0, 1), which decides where the row starts if it is a random chunk."""


@dataclass(frozen=True)
class Position:
    """How far all ranks together have come."""

    epoch: int
    consumed: int
    """The visits of this epoch that have been handed out. A stream is one epoch, which it counts in steps."""
    used: str = field(default="", kw_only=True)
    """Empty if those are the epoch's first. Else the row at which a block begins, and a bit for each of its batches."""

    def as_compared(self) -> dict[str, Any]:
        """What ranks compare of it, JSON-safe."""
        return {"epoch": self.epoch, "consumed": self.consumed, "used": self.used}


@dataclass(frozen=True, eq=False)
class Step:
    """One rank's batch. It holds its visits by field, as most callers need only the rows."""

    rows: NDArray[np.int64]
    repeats: list[int]
    filler: bool
    """Whether it only repeats a row, to keep this rank in step with the others."""
    consumed: int
    """As in `Position`, once all ranks have taken this step."""
    variants: list[int] | None = None
    draws: list[float] | None = None
    position: Position | None = None
    """The position after it, in an order for which `consumed` does not say all."""

    def visits(self) -> list[Visit]:
        variants = self.variants or repeat(None)
        draws = self.draws or repeat(None)
        return list(map(Visit, self.rows.tolist(), self.repeats, variants, draws))

    def with_draws(self, seed: int, epoch: int) -> "Step":
        """The same step, with a draw for each visit. That depends on its row and its repeat, and not on its batch."""
        visits = self.rows + (np.array(self.repeats, np.int64) << 40)
        return replace(self, draws=uniform(visits, "chunk starts", seed, epoch).tolist())


class Order(ABC):
    """Which visits make which batch on which rank. It is a pure function of arrays, and knows of no corpus or task."""

    identity: dict[str, Any]
    """All that decides it, JSON-safe. Ranks compare it, and a saved state holds it."""
    visits: int
    """The visits of one epoch, on all ranks together. A stream gives an estimate for one rank."""

    @property
    def end(self) -> int:
        """What a position has `consumed` at the end of an epoch."""
        return self.visits

    @abstractmethod
    def length(self, ranks: Ranks) -> int:
        """The steps of a whole epoch, which are the same on every rank."""

    @abstractmethod
    def steps(self, start: Position, ranks: Ranks) -> Iterator[Step]:
        """One rank's steps from `start` to the end of its epoch. There may be none, where rows are dropped."""

    @abstractmethod
    def steps_left(self, start: Position, ranks: Ranks) -> int:
        """How many those are."""

    @abstractmethod
    def heaviest(self, lengths_at: LengthsAt, count: int) -> list[Step]:
        """The steps most likely to exhaust memory."""
