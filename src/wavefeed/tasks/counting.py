"""Token counts for a whole corpus: computed once, in parallel, and kept in the cache."""

import hashlib
import io
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import BinaryIO, TypeVar

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.row import Row
from wavefeed.errors import Faults, SettingError
from wavefeed.progress import progress
from wavefeed.storage.cache import made_once
from wavefeed.workers.pool import Pool
from wavefeed.workers.threads import usable_cores

Counts = NDArray[np.int64]
_Text = TypeVar("_Text")

_JOB_ROWS = 2048
_JOBS_A_WORKER = 16  # fewer would be done before the worker has started
_MOST_WORKERS = 16
_SPOT_CHECKS = 8


def token_counts(
    corpus: Corpus, text_of: Callable[[Row], _Text], count: Callable[[_Text], int], *key: object
) -> Counts:
    """`count(text_of(row))` for each row. `key` must stand for what both functions do, and be JSON-safe.

    The counts are kept under the corpus's content or, where a function computes a column, under a hash of the texts
    themselves. A few fresh counts go into the name too, for whatever `key` cannot see of a tokenizer.
    """
    if (content := corpus._content()) is None:
        digest = hashlib.sha256()
        for text in corpus._each(text_of):
            digest.update(ascii(text).encode())
        content = digest.hexdigest()
    count_rows = partial(_count_rows, corpus, lambda row: count(text_of(row)))
    fresh = count_rows(slice(0, len(corpus), max(1, len(corpus) // _SPOT_CHECKS)))
    if isinstance(fresh, Faults):
        _write(count_rows, len(corpus), io.BytesIO())  # to raise them all at once
        raise fresh
    file = corpus._stack.cache_file(".npy", "tokens", content, fresh.tolist(), *key)
    counts: Counts = np.load(made_once(file, partial(_write, count_rows, len(corpus))))
    return counts


def _count_rows(corpus: Corpus, count: Callable[[Row], int], rows: slice) -> Counts | Faults:
    try:
        return np.fromiter(corpus[rows]._each(count), np.int64)
    except Faults as faults:
        return faults


def _write(count_rows: Callable[[slice], Counts | Faults], rows: int, file: BinaryIO) -> None:
    jobs = [slice(first, first + _JOB_ROWS) for first in range(0, rows, _JOB_ROWS)]
    counts, causes = np.empty(rows, np.int64), dict[int, str]()
    try:
        pool = Pool(count_rows, min(usable_cores(), _MOST_WORKERS, len(jobs) // _JOBS_A_WORKER), cover_start=True)
    except SettingError:  # a task that cannot be pickled is fine for a loader without workers
        pool = Pool(count_rows, 0)
    with closing(pool), progress("Counting tokens", rows) as advance:
        for job, found in zip(jobs, pool.map(jobs), strict=True):
            if isinstance(found, Faults):
                causes |= found.causes
            else:
                counts[job] = found
            advance(len(counts[job]))
    if causes:
        raise Faults(causes)
    np.save(file, counts)
