"""What a loader asks of its epochs or its stream."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from wavefeed.distributed.ranks import Ranks
from wavefeed.errors import SettingError
from wavefeed.faults import Fault
from wavefeed.loader.cursor import Cursor
from wavefeed.plan.order import Order, Position


class Sampler(ABC):
    """An order over a corpus, with its cursor and its saved state. Loading a state may replace the order."""

    order: Order
    cursor: Cursor
    bad: dict[int, Fault]
    """The rows whose costs cannot be found, by their positions."""
    rows_without_audio: int
    plans_variants: bool
    """Whether the order chooses each row's variant."""
    variants: int = 0
    """How many variants a row has, if the order does not choose among them."""

    @abstractmethod
    def state_at(self, position: Position) -> dict[str, Any]:
        """Return the saved form of a position that the cursor has had."""

    @abstractmethod
    def load(self, saved: Mapping[str, Any], *, allow_changes: bool) -> None:
        """Move the cursor to a saved position. After an error, nothing has changed."""

    @abstractmethod
    def rows_in_all(self, ranks: Ranks) -> int:
        """Return the rows of an epoch or of the stream on all ranks together, counting repeats."""

    @abstractmethod
    def describe(self, steps: str) -> str:
        """Return its length and position in words, given a text for its steps."""

    @abstractmethod
    def weights(self) -> dict[str, float]:
        """Return each source's fraction of what is given from now on, in the mixture's unit."""

    def set_weights(self, weights: Mapping[str, float] | Iterable[float]) -> None:
        raise SettingError("only a stream can change its weights. Give the loader steps=.")
