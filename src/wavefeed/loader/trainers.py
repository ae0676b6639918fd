"""What the integrations with trainers need of a loader. These are no methods, as a public class's stay for good."""

from typing import Any

from wavefeed.loader.loader import Loader
from wavefeed.plan.order import Position
from wavefeed.plan.stream.stream_order import StreamPosition


def world_size_of(loader: Loader) -> int:
    return loader._ranks.world_size


def rows_an_epoch(loader: Loader) -> int:
    """On all ranks together, counting repeats."""
    return loader._order.visits * (world_size_of(loader) if is_stream(loader) else 1)


def is_stream(loader: Loader) -> bool:
    return loader._stream is not None


def position_of(loader: Loader) -> Position:
    """It is much quicker to take than a stream's state."""
    return loader._cursor.position


def state_at(loader: Loader, earlier: Position) -> dict[str, Any]:
    """The state of a position that the loader has had, under any weights that were set since."""
    now = loader._cursor.position
    if loader._stream and isinstance(earlier, StreamPosition) and isinstance(now, StreamPosition):
        earlier = loader._stream.order.reweighted(earlier, now.rates, now.weights)
    return loader._state_at(earlier)


def steps_left(loader: Loader) -> int:
    """The steps that the next loop will take."""
    return loader._order.steps_left(loader._cursor.start(), loader._ranks)


def latest_attributes(loader: Loader) -> dict[str, Any]:
    """The attributes of the last batch that was handed out, for trainers that rebuild a batch without them."""
    return loader._latest_attributes
