"""One source of a stream."""

from typing import NamedTuple

from wavefeed.plan.stream.classes import Integers
from wavefeed.plan.stream.queues import Queues


class StreamSource(NamedTuple):
    name: str
    queues: Queues
    indexes: range | Integers
    """The index in the corpus of each of the source's rows."""
    salt: int
    """A number that goes into the source's shuffles. It stays the same when other sources are added or removed."""
