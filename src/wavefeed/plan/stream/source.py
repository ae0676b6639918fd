"""One source of a stream."""

from typing import NamedTuple

from wavefeed.plan.stream.classes import Integers
from wavefeed.plan.stream.queues import Queues


class Source(NamedTuple):
    name: str
    queues: Queues
    places: range | Integers
    """The place in the corpus of each of its rows."""
    salt: int
    """It shuffles by this number, which it keeps when other sources come and go."""
