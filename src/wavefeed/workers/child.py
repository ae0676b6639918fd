"""The main loop of a worker process: receive a function, then answer jobs until the parent ends."""

import logging
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

import cloudpickle

from wavefeed.errors import Error, rebuilt
from wavefeed.workers.activity import activity_of
from wavefeed.workers.transport import ByteRanges, MailboxWriter


class _ParentChannel(logging.Handler):
    """The pipe to the parent. It carries results, and log records so that the user's handlers get them."""

    def __init__(self, pipe: Connection) -> None:
        super().__init__()
        self._pipe = pipe
        self._sending = threading.Lock()

    def send(self, answer: object) -> None:
        with self._sending:
            self._pipe.send(answer)

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(ConnectionError):
            self.send(
                logging.makeLogRecord(vars(record) | {"msg": self.format(record), "args": None, "exc_info": None})
            )


def main(parent: int, pipe: int, questions: int, mailboxes: list[int]) -> None:
    for descriptor in (pipe, questions, *mailboxes):
        os.set_inheritable(descriptor, False)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    threading.Thread(target=_report_activity, args=(Connection(questions),), daemon=True).start()
    with suppress(EOFError, ConnectionError):
        _serve(Connection(pipe), list(map(MailboxWriter, mailboxes)))
    os._exit(0)


def _serve(pipe: Connection, mailboxes: list[MailboxWriter]) -> None:
    answers = _ParentChannel(pipe)
    logging.getLogger("wavefeed").addHandler(answers)
    logging.getLogger("wavefeed").propagate = False
    sys.argv[:] = pipe.recv()  # a function of the user's script may read it
    payload = pipe.recv_bytes()
    try:
        function = pickle.loads(payload)
    except Exception:
        answers.send(traceback.format_exc())
        return
    del payload
    answers.send(None)
    begin = getattr(function, "begin", None)
    begun = SimpleQueue[tuple[int, Any]]()
    if begin:
        threading.Thread(target=_begin_each, args=(pipe, begin, begun), daemon=True).start()
    while True:
        mailbox, job = begun.get() if begin else pipe.recv()
        answers.send(_answer(mailboxes[mailbox], function if begin else lambda job: function(pickle.loads(job)), job))
        del job


def _answer(mailbox: MailboxWriter, function: Callable[[Any], Any], job: Any) -> ByteRanges:
    try:
        return mailbox.fill(lambda: (function(job), None))
    except Exception as error:
        portable = _picklable_error(error)
    return mailbox.fill(lambda: (None, portable))


def _begin_each(pipe: Connection, begin: Callable[[Any], Any], begun: SimpleQueue[tuple[int, Any]]) -> None:
    try:
        while True:
            mailbox, job = pipe.recv()
            begun.put((mailbox, begin(pickle.loads(job))))
    except (EOFError, ConnectionError):
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _picklable_error(error: Exception) -> object:
    """Return an object that unpickles as `error`. All but wavefeed's errors get a note with the worker's traceback."""
    if not isinstance(error, Error):
        error.add_note(f"In a worker process:\n{''.join(traceback.format_exception(error))}")
    # Pickle rebuilds an exception by calling its class with its `args`, which need not be what `__init__` takes.
    for candidate in (error, _ErrorParts(error)):
        with suppress(Exception):
            copy = pickle.loads(cloudpickle.dumps(candidate))
            if repr(copy.args) == repr(error.args) or candidate is not error:
                return candidate
    stand_in = RuntimeError(f"{type(error).__name__}: {error}")
    stand_in.__notes__ = getattr(error, "__notes__", [])
    return stand_in


class _ErrorParts:
    """An object that unpickles as an error, without calling the error's `__init__`."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuilt, (type(self._error), self._error.args, vars(self._error))


def _report_activity(questions: Connection) -> None:
    with suppress(EOFError, ConnectionError):
        while True:
            questions.recv_bytes()
            questions.send(activity_of(threading.main_thread().ident))


def _exit_with(parent: int) -> None:
    """End this process when the parent ends, even in mid-job, or when a fork of the parent keeps the pipe open."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(0)
