"""What the integrations with trainers need of a loader. These are no methods, as a public class's stay for good."""

from typing import Any

from wavefeed.loader.loader import Loader


def world_size_of(loader: Loader) -> int:
    return loader._ranks.world_size


def rows_an_epoch(loader: Loader) -> int:
    """On all ranks together, counting repeats."""
    return loader._order.visits


def steps_left(loader: Loader) -> int:
    """The steps that the next loop will take."""
    return loader._order.steps_left(loader._cursor.start(), loader._ranks)


def latest_attributes(loader: Loader) -> dict[str, Any]:
    """The attributes of the last batch that was handed out, for trainers that rebuild a batch without them."""
    return loader._latest_attributes
