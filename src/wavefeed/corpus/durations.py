"""Each row's duration: as the manifest states it, or else probed once and kept in the cache."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wavefeed.errors import Error
from wavefeed.index.values import numbers_in
from wavefeed.progress import progress
from wavefeed.storage.cache import locked, replacing
from wavefeed.workers.pool import Pool
from wavefeed.workers.threads import in_threads, usable_cores

Seconds = NDArray[np.float64]
Rows = NDArray[np.int64]

_JOB_ROWS = 256
_MOST_WORKERS = 16
_SLOW_SECONDS = 0.002


class Durations:
    """NaN stands for a duration that is not known, because it has not been probed or its file is at fault."""

    def __init__(self, stated: pa.ChunkedArray, store: Path) -> None:
        self._stated, self.store = stated, store
        self._known: Seconds | None = None
        self._all_tried = False

    def stated(self) -> Seconds:
        return numbers_in(self._stated, np.float64, np.nan)

    def known(self) -> Seconds:
        if self._known is None:
            stored = self._stated.null_count and self.store.exists()
            self._known = np.load(self.store, mmap_mode="r") if stored else self.stated()
            self._known.setflags(write=False)
        return self._known

    def probe_all(self, probe: Callable[[int], float]) -> Seconds:
        """Try every row, once in this process."""
        if not self._all_tried:
            self.probe(probe, np.arange(len(self._stated)), stop_at_fault=False)
            self._all_tried = True
        return self.known()

    def probe(self, probe: Callable[[int], float], rows: Rows, *, stop_at_fault: bool) -> Seconds:
        """The durations of `rows`. Whatever is found is kept, also after a fault or Ctrl-C."""
        if np.isnan(self.known()[rows]).any():
            with locked(self.store.with_suffix(".lock")):
                self._known = None  # another process may have done the work meanwhile
                seconds = np.array(self.known())
                missing = rows[np.isnan(seconds[rows])]
                try:
                    if len(missing):
                        _fill(seconds, missing, probe, stop_at_fault)
                finally:
                    if not np.isnan(seconds[missing]).all():
                        with replacing(self.store) as file:
                            np.save(file, seconds)
                        self._known = None
        return self.known()[rows]


def _fill(seconds: Seconds, rows: Rows, probe: Callable[[int], float], stop_at_fault: bool) -> None:
    jobs = [rows[first : first + _JOB_ROWS] for first in range(0, len(rows), _JOB_ROWS)]
    workers = min(max(2, usable_cores()), _MOST_WORKERS, len(jobs) // 2)
    pool = Pool(partial(_probe_each, probe), workers, cover_start=True)
    with closing(pool), progress("Probing durations", len(rows)) as advance:
        for job, found in zip(jobs, pool.map(jobs), strict=True):
            seconds[job] = found
            advance(len(job))
            if stop_at_fault and np.isnan(found).any():
                return


def _probe_each(probe: Callable[[int], float], rows: Rows) -> Seconds:
    """Rows are probed in turn until that proves slow, as it is over a network, and then many at once."""

    def seconds_of(row: int) -> float:
        with suppress(Error):  # whoever needs this row probes it again, and gets the error
            return probe(row)
        return np.nan

    found, waited = list[float](), 0.0
    while len(found) < len(rows) and waited < _SLOW_SECONDS * (len(found) + 4):
        began = time.perf_counter() - time.thread_time()
        found.append(seconds_of(int(rows[len(found)])))
        waited += time.perf_counter() - time.thread_time() - began
    return np.array([*found, *in_threads(seconds_of, rows[len(found) :].tolist())], np.float64)
