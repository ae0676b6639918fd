"""Keeping a daemon thread out of torch while the interpreter shuts down."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class ExitGate:
    """A guard for work that a thread must either finish before the program ends, or not begin.

    At shutdown, Python stops a daemon thread when it next takes the GIL. If that is within torch's C++, as when a batch
    is being pinned, the process aborts with "terminate called without an active exception".
    """

    def __init__(self) -> None:
        self._owner = os.getpid()
        self._inside = threading.Lock()
        self._open = True

    @contextmanager
    def entered(self) -> Iterator[bool]:
        """Yield whether the work may begin. `shut` waits for the end of the block."""
        with self._inside:
            yield self._open

    def shut(self) -> None:
        """Prevent new work, and wait for any work in progress."""
        self._open = False
        if self._owner == os.getpid():  # a fork has no thread that would release the lock
            with self._inside:
                pass
