"""A job on its way through a pool."""

import pickle
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from wavefeed.workers.sending import to_workers


class Ticket(Future[Any]):
    """A job, and the future of its result."""

    def __init__(self, job: Any, *, wanted: bool = True) -> None:
        super().__init__()
        self.job = job
        with to_workers():
            self.pickled_job = pickle.dumps(job)
        self.wanted = wanted
        """False while nobody plans to ask for the result: the job was sent speculatively, or has been abandoned."""

    def abandon(self) -> None:
        """Give up the result. A job that a worker has already taken still runs to its end."""
        self.wanted = False
        self.cancel()


Tickets = SimpleQueue[Ticket | None]
"""The queue from which workers take their jobs. None tells one worker's thread to end."""
