"""Distinguishing a pickle for a worker from other pickles, such as checkpoints. Only the former may hold secrets."""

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
    """Return whether pickling is now for a worker: within `to_workers`, or while multiprocessing starts a process."""
    return _is_sending.get() or get_spawning_popen() is not None
