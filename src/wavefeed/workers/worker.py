"""The parent's side of one worker: its process, and the thread that feeds it and collects its results."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from queue import Empty
from typing import Any

from wavefeed.errors import RunError
from wavefeed.workers.exit_gate import ExitGate
from wavefeed.workers.threads import ONE_THREAD_ENVIRONMENT
from wavefeed.workers.ticket import Ticket, Tickets
from wavefeed.workers.transport import ByteRanges, MailboxReader, new_mailbox

JOBS_PER_WORKER = 2  # one running, and the next one waiting
_MAILBOXES = JOBS_PER_WORKER + 4  # four can be lent to results. Once they are, results are copied out.
_ANSWER_SECONDS = 2
# Without these, glibc returns each clip's memory to the system, and the next clip pays for the page faults.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 25), "MALLOC_TRIM_THRESHOLD_": str(1 << 27)}

# A fresh interpreter, because forking a process that has run threads can hang. Unlike multiprocessing's, it never
# imports the parent's __main__, and may be started by a daemon.
_BOOTSTRAP = (
    "import json, sys; sys.path[:], arguments = json.loads(sys.argv[1]); "
    "from wavefeed.workers.child import main; main(*arguments)"
)


class WorkerError(RunError):
    """The error for a worker process that died or could not start."""


class UnwantedJobError(WorkerError):
    """The error for a worker that died in a job whose result nobody wants. The other lost jobs can be retried."""


class Worker:
    """A process that takes jobs from a queue that it shares with other workers, whenever it has room for one."""

    def __init__(self, function: bytes, queue: Tickets, on_arrival: Callable[[Any], Any]) -> None:
        self.starting = True
        self.died_in: Ticket | None = None
        """The job that the process was doing when it died."""
        self._queue = queue
        self._on_arrival = on_arrival
        self._running = deque[Ticket]()
        self._filling = deque[int]()
        """The mailbox of each running job."""
        self._free = list(range(_MAILBOXES))
        with ExitStack() as theirs, ExitStack() as ours:
            self._mailboxes = [ours.enter_context(closing(MailboxReader(new_mailbox()))) for _ in range(_MAILBOXES)]
            self._pipe, child_pipe = _pipe(ours, theirs)
            self._questions, child_questions = _pipe(ours, theirs)
            mailboxes = [reader.mailbox for reader in self._mailboxes]
            arguments = [list(map(str, sys.path)), [os.getpid(), child_pipe, child_questions, mailboxes]]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _BOOTSTRAP, json.dumps(arguments)],
                stdin=subprocess.DEVNULL,
                pass_fds=[child_pipe, child_questions, *mailboxes],
                env=_KEEP_MEMORY | dict(os.environ) | ONE_THREAD_ENVIRONMENT,
                process_group=0,  # Ctrl-C is for the parent alone to handle
            )
            self._descriptors = ours.pop_all()
        self._exit_gate = ExitGate()
        weakref.finalize(self, self._exit_gate.shut)  # at exit, as the thread keeps this object alive
        self.thread = threading.Thread(target=self._run, args=(function,), name="wavefeed-worker", daemon=True)
        self.thread.start()

    def kill(self) -> None:
        """End the process, and any that it started."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def activity(self, ticket: Ticket) -> str | None:
        """Ask the process what it is doing. Return None unless it has this job or is still starting."""
        if not self.starting and ticket not in list(self._running):
            return None
        name = f"Worker process {self._process.pid}"
        with suppress(EOFError, OSError):
            while self._questions.poll():  # an answer that came too late
                self._questions.recv()
            self._questions.send_bytes(b"")
            if self._questions.poll(_ANSWER_SECONDS):
                return f"{name} {self._questions.recv()}"
        return f"{name} does not answer. It is stopped, or is in a call that holds Python's GIL."

    def _run(self, function: bytes) -> None:
        """Serve jobs until the pool ends this thread. If the process dies, fail its jobs and all later ones."""
        try:
            self._pipe.send(sys.argv)
            self._pipe.send_bytes(function)
            trace = self._receive()
            self.starting = False
            if trace is None:
                self._serve()
                return
            cause = f"a worker process could not load its work. Pass workers=0 to do without workers.\n{trace}"
        except (EOFError, ConnectionError):
            cause = self._cause_of_death()
        except BaseException:
            cause = f"the thread that serves worker process {self._process.pid} failed.\n{traceback.format_exc()}"
        finally:
            self.starting = False
            self.kill()
            self._process.wait()
            self._descriptors.close()
        self._fail_all(cause)

    def _fail_all(self, cause: str) -> None:
        if self._running:
            self.died_in = self._running[0]
        for ticket in self._running:
            ticket.set_exception(WorkerError(cause))
        while later := self._queue.get():  # fail whatever else comes this way, so that nobody waits for ever
            if later.set_running_or_notify_cancel():
                later.set_exception(WorkerError(cause))

    def _serve(self) -> None:
        while True:
            with suppress(Empty):
                while len(self._running) < JOBS_PER_WORKER:
                    ticket = self._queue.get(block=not self._running)
                    if ticket is None:
                        return
                    self._send(ticket)
                    del ticket  # it will hold a result, which must not outlive its consumer
            spans = self._receive()
            with self._exit_gate.entered() as is_open:
                if not is_open:
                    return
                self._collect(spans)

    def _send(self, ticket: Ticket) -> None:
        """Give the process a job and a mailbox for its result, unless the job has been cancelled."""
        if ticket.set_running_or_notify_cancel():
            self._running.append(ticket)  # first, so that it is failed with the others if this thread is
            self._filling.append(self._free.pop())
            self._pipe.send((self._filling[-1], ticket.pickled_job))

    def _collect(self, spans: ByteRanges) -> None:
        """Deliver the oldest running job's result."""
        ticket = self._running[0]
        mailbox = self._filling.popleft()
        lend = len(self._free) + len(self._filling) >= JOBS_PER_WORKER
        try:
            result, error = self._mailboxes[mailbox].read(spans, partial(self._free.append, mailbox), lend=lend)
            if error is not None:
                raise error
            ticket.set_result(self._on_arrival(result))
        except Exception as error:
            ticket.set_exception(error)
        self._running.popleft()

    def _receive(self) -> Any:
        """Return the process's next answer. Its log records are passed to this process's loggers meanwhile."""
        while True:
            while not self._pipe.poll(1):
                if self._process.poll() is not None:  # dead, though a process that it forked holds the pipe open
                    raise EOFError
            answer = self._pipe.recv()
            if not isinstance(answer, logging.LogRecord):
                return answer
            if logging.getLogger(answer.name).isEnabledFor(answer.levelno):
                logging.getLogger(answer.name).handle(answer)

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        code = self._process.returncode
        worker = f"worker process {self._process.pid}"
        if code == -signal.SIGKILL:
            return f"{worker} was killed (SIGKILL), as happens when memory runs out. Use fewer workers or less memory."
        if code and code < 0:
            how = f"died of signal {-code} ({signal.strsignal(-code)})"
        else:
            how = f"exited with status {code}"
        return f"{worker} {how}. Pass workers=0 to run its work in this process and see why."


def _pipe(ours: ExitStack, theirs: ExitStack) -> tuple[Connection, int]:
    """Return this process's end of a new pipe, and the other end's descriptor. Each is closed with its stack."""
    here, there = Pipe()
    return ours.enter_context(here), theirs.enter_context(there).fileno()
