"""The life of a worker process: take a function, then answer jobs until the parent goes."""

import os
import pickle
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

import cloudpickle

from wavefeed.errors import Error
from wavefeed.workers.transport import Spans, Writer


def main(parent: int, pipe: int, slots: list[int]) -> None:
    for descriptor in (pipe, *slots):
        os.set_inheritable(descriptor, False)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    with suppress(EOFError, ConnectionError):
        _serve(Connection(pipe), list(map(Writer, slots)))
    os._exit(0)


def _serve(pipe: Connection, slots: list[Writer]) -> None:
    payload = pipe.recv_bytes()
    try:
        function = pickle.loads(payload)
    except Exception:
        pipe.send(traceback.format_exc())
        return
    del payload
    pipe.send(None)
    begin, begun = getattr(function, "begin", None), SimpleQueue[tuple[int, Any]]()
    if begin:
        threading.Thread(target=_begin_each, args=(pipe, begin, begun), daemon=True).start()
    while True:
        slot, job = begun.get() if begin else pipe.recv()
        pipe.send(_answer(slots[slot], function if begin else lambda job: function(pickle.loads(job)), job))
        del job


def _answer(slot: Writer, function: Callable[[Any], Any], job: Any) -> Spans:
    try:
        return slot.fill(lambda: (function(job), None))
    except Exception as error:
        portable = _portable(error)
    return slot.fill(lambda: (None, portable))


def _begin_each(pipe: Connection, begin: Callable[[Any], Any], begun: SimpleQueue[tuple[int, Any]]) -> None:
    try:
        while True:
            slot, job = pipe.recv()
            begun.put((slot, begin(pickle.loads(job))))
    except (EOFError, ConnectionError):
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _portable(error: Exception) -> Exception:
    """`error` in a form that the parent can unpickle, with this process's traceback unless the data is at fault."""
    trace = "".join(traceback.format_exception(error))
    try:
        copy: Exception = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(error, Error):
        copy.add_note(f"In a worker process:\n{trace}")
    return copy


def _exit_with(parent: int) -> None:
    """End this process when the parent ends, even in mid-job, or when a fork of the parent keeps the pipe open."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(0)
