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
"""A function that returns the seconds and the tokens, each shaped (variants, rows), at some indexes or of all rows."""


class Visit(NamedTuple):
    """One use of one row. The plan makes it before the task sees the row, and it decides all random choices."""

    row: int
    """The row's index in the corpus."""
    repeat: int = 0
    """The number of earlier visits to the row in this epoch. In a stream, the number of the pass over the source."""
    variant: int | None = None
    """The task's variant for this visit, such as a speed. With None, the row's random generator chooses."""
    draw: float | None = None
    """A random number in [0, 1), which decides where the row starts if it is a random chunk."""


@dataclass(frozen=True)
class Position:
    """The progress of all ranks together."""

    epoch: int
    consumed: int
    """The number of visits of this epoch that have been yielded. A stream is one epoch, and counts steps here."""
    used: str = field(default="", kw_only=True)
    """The batches of the current block that have been used. Empty if the consumed visits are the epoch's first.

    The form is "row:bits": the row at which the block begins, and one bit for each of its batches.
    """

    def as_compared(self) -> dict[str, Any]:
        """Return the JSON-safe values that the ranks compare."""
        return {"epoch": self.epoch, "consumed": self.consumed, "used": self.used}


@dataclass(frozen=True, eq=False)
class Step:
    """One rank's batch in one step. The visits are stored field by field, because most callers need only the rows."""

    rows: NDArray[np.int64]
    repeats: list[int]
    filler: bool
    """Whether the batch only repeats a row, to keep this rank in step with the others."""
    consumed: int
    """`Position.consumed` after all ranks have taken this step."""
    variants: list[int] | None = None
    draws: list[float] | None = None
    position: Position | None = None
    """The position after this step, for an order in which `consumed` is not enough."""

    def visits(self) -> list[Visit]:
        variants = self.variants or repeat(None)
        draws = self.draws or repeat(None)
        return list(map(Visit, self.rows.tolist(), self.repeats, variants, draws))

    def with_draws(self, seed: int, epoch: int) -> "Step":
        """Return this step with each `Visit.draw` set, from the row and its repeat but not from the batch."""
        visits = self.rows + (np.array(self.repeats, np.int64) << 40)
        return replace(self, draws=uniform(visits, "chunk starts", seed, epoch).tolist())


class Order(ABC):
    """The assignment of visits to batches and ranks: a pure function of arrays, which knows of no corpus or task."""

    identity: dict[str, Any]
    """All values that decide the order, JSON-safe. Ranks compare them, and a saved state holds them."""
    visits: int
    """The number of visits in one epoch, on all ranks together. A stream gives an estimate for one rank."""

    @property
    def end(self) -> int:
        """The value of `Position.consumed` at the end of an epoch."""
        return self.visits

    @abstractmethod
    def length(self, ranks: Ranks) -> int:
        """Return the number of steps in a whole epoch, which is the same on every rank."""

    @abstractmethod
    def steps(self, start: Position, ranks: Ranks) -> Iterator[Step]:
        """Yield one rank's steps from `start` to the end of that epoch. With `drop_last`, there may be none."""

    @abstractmethod
    def steps_left(self, start: Position, ranks: Ranks) -> int:
        """Return the number of steps from `start` to the end of that epoch."""

    @abstractmethod
    def heaviest(self, lengths_at: LengthsAt, count: int) -> list[Step]:
        """Return up to `count` steps that are the most likely to run out of memory."""
