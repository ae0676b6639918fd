"""Telling a pickle for a worker from any other, such as a checkpoint. Only the first may hold secrets."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from multiprocessing.context import get_spawning_popen

_is_sending = ContextVar("is_sending", default=False)


@contextmanager
def to_workers() -> Iterator[None]:
    """Mark what is pickled in this block as staying within this program and its workers."""
    token = _is_sending.set(True)
    try:
        yield
    finally:
        _is_sending.reset(token)


def is_for_a_worker() -> bool:
    """Return whether that holds now. It also does while multiprocessing starts a process, as torch's spawn does."""
    return _is_sending.get() or get_spawning_popen() is not None
