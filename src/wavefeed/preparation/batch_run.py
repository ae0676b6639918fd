"""Running work on a shard's batches, while a thread decodes the next ones."""

import gc
import logging
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from wavefeed.errors import RunError
from wavefeed.preparation.attempt import Attempt, is_fatal
from wavefeed.preparation.opened_files import OpenedFiles
from wavefeed.preparation.work.work import BatchWork
from wavefeed.problems import Problem
from wavefeed.tables.detached import Detached
from wavefeed.tables.prefetch import Prefetch

_BATCHES_AHEAD = 2
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "alloc_failed")  # in the words of torch and of CUDA

_Example = tuple[Attempt, Any]


class _Decoded(NamedTuple):
    attempts: list[Attempt]
    examples: list[_Example]
    """The examples of the rows that could be read."""
    collated: Any
    """The collated batch, or None if collating failed."""


class BatchRun:
    """One run over a shard's batches. A task need not be thread-safe, so only the decoding thread calls it."""

    def __init__(
        self,
        work: BatchWork,
        prefetch: Callable[[list[Detached]], Prefetch],
        opened: OpenedFiles,
        opened_ahead: OpenedFiles,
    ) -> None:
        self._work = work
        self._prefetch = prefetch
        self._opened = opened
        self._opened_ahead = opened_ahead
        self._thread = ThreadPoolExecutor(1, "wavefeed-decode")

    def attempts(self, batches: list[list[Detached]]) -> Iterator[Attempt]:
        """Yield each row in order, with its output or its problem."""
        started = (self._thread.submit(self._decoded, rows, self._prefetch(rows)) for rows in batches)
        try:
            ahead = deque[Future[_Decoded]](islice(started, _BATCHES_AHEAD))
            while ahead:
                attempts, examples, collated = ahead.popleft().result()
                ahead.extend(islice(started, 1))
                self._run(examples, collated)
                yield from attempts
        finally:
            self._thread.shutdown(cancel_futures=True)

    def _decoded(self, rows: list[Detached], prefetch: Prefetch) -> _Decoded:
        attempts = list(map(Attempt, rows))
        with prefetch.in_use():
            made = [(attempt, attempt.step(self._work.example, self._opened_ahead)) for attempt in attempts]
        examples = [(attempt, example) for attempt, example in made if not attempt.problem]
        with suppress(Exception):  # `_run` meets the same error, and finds the row
            return _Decoded(attempts, examples, self._collated(examples))
        return _Decoded(attempts, examples, None)

    def _collated(self, examples: list[_Example]) -> Any:
        return self._work.collate([example for _, example in examples])

    def _run(self, examples: list[_Example], collated: Any = None) -> None:
        """Set each row's output. A batch that fails is retried row by row, or in halves if it ran out of memory."""
        if not examples:
            return
        attempts = [attempt for attempt, _ in examples]
        try:
            if collated is None:
                collated = self._thread.submit(self._collated, examples).result()
            with self._opened.watching([name for attempt in attempts for name in attempt.names()]) as opened:
                outputs = self._work.run(collated, [attempt.row for attempt in attempts])
        except Exception as error:
            is_out_of_memory = _is_out_of_memory(error)
            if not is_out_of_memory:
                _raise_if_fatal(error, attempts)
            problem: Problem = attempts[0].row.problem(error)
        else:
            for attempt, output in zip(attempts, outputs, strict=True):
                attempt.output = output
                attempt.opened |= opened
            return
        del collated  # the error is released too, with the tensors in its traceback
        if is_out_of_memory:
            _free_memory()
        if len(examples) == 1:
            attempts[0].problem = problem
            return
        size = -(-len(examples) // 2) if is_out_of_memory else 1
        for first in range(0, len(examples), size):
            self._run(examples[first : first + size])


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(words in str(error).lower() for words in _OUT_OF_MEMORY)
    )


def _raise_if_fatal(error: Exception, attempts: list[Attempt]) -> None:
    if is_fatal(error):
        raise error
    if isinstance(error, RuntimeError) and str(error).startswith("CUDA error"):  # every later call would fail too
        raise RunError(
            f"the GPU failed in the batch that begins with {attempts[0].row.place}: {error}\n"
            "To find the row, run the job again with batch_rows=1."
        ) from error


def _free_memory() -> None:
    _log_halving()
    gc.collect()
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.empty_cache()


@cache
def _log_halving() -> None:
    logging.getLogger("wavefeed").warning("A batch ran out of memory, and is halved. Smaller batches would be faster.")
