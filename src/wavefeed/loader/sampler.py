"""The interface that a loader needs from its epochs or its stream."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from wavefeed.distributed.ranks import Ranks
from wavefeed.errors import SettingError
from wavefeed.loader.cursor import Cursor
from wavefeed.plan.order import Order, Position
from wavefeed.problems import Problem


class Sampler(ABC):
    """An order over a corpus, with its cursor and its saved state. Loading a state may replace the order."""

    order: Order
    cursor: Cursor
    bad: dict[int, Problem]
    """The problems of the rows whose costs cannot be found, by their indexes in the corpus."""
    rows_without_audio: int
    plans_variants: bool
    """Whether the order chooses each row's variant."""
    variants: int = 0
    """The number of variants of a row, if the order does not choose among them."""

    @abstractmethod
    def state_at(self, position: Position) -> dict[str, Any]:
        """Return the saved form of a position that the cursor has had."""

    @abstractmethod
    def load(self, saved: Mapping[str, Any], *, allow_changes: bool) -> None:
        """Move the cursor to a saved position. After an error, nothing has changed."""

    @abstractmethod
    def total_rows(self, ranks: Ranks) -> int:
        """Return the number of rows in an epoch or in the stream, on all ranks together, counting repeats."""

    @abstractmethod
    def describe(self, steps: str) -> str:
        """Return the length and the position in words. `steps` is a text such as "12 steps on rank 0 of 2"."""

    @abstractmethod
    def weights(self) -> dict[str, float]:
        """Return each source's fraction of the coming batches, in the mixture's unit."""

    def set_weights(self, weights: Mapping[str, float] | Iterable[float]) -> None:
        raise SettingError("only a stream can change its weights. Give the loader steps=.")
