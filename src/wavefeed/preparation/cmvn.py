"""Statistics of prepared frames for cepstral mean and variance normalisation (CMVN)."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.errors import SettingError
from wavefeed.features.cmvn import Cmvn
from wavefeed.preparation.engines import Engine
from wavefeed.preparation.work.work import Values
from wavefeed.progress import progress
from wavefeed.storage.access import Location
from wavefeed.storage.arrays import array_at
from wavefeed.storage.destination import Destination
from wavefeed.tables.prepared import length_column
from wavefeed.workers.threads import in_threads_if_slow

_JOB_ROWS = 1000

_StoredArray = tuple[Location, int]
"""The location of a row's frames, and how many of them are not padding."""


def cmvn_of(
    out: Destination, rows: Iterable[Values], count: int, column: str, engine: Engine, *, by_channel: bool
) -> Cmvn:
    """Return the statistics of `count` rows. All frames are read back, because a rerun may add or remove rows."""
    arrays = ((out.location(row[column]), row[length_column(column)]) for row in rows)
    job_count = math.ceil(count / _JOB_ROWS)
    total: Any = 0
    with progress("CMVN", job_count) as advance:
        for job_sums in engine.map(_Summing(by_channel), _jobs(arrays), job_count, heavy=False):
            total = total + job_sums
            advance(1)
    counts, sums, squares = total
    return Cmvn.of_sums(sums, squares, counts[0])


def _jobs(arrays: Iterator[_StoredArray]) -> Iterator[list[_StoredArray]]:
    while job := list(islice(arrays, _JOB_ROWS)):
        yield job


@dataclass
class _Summing:
    by_channel: bool

    def __call__(self, arrays: list[_StoredArray]) -> NDArray[np.float64]:
        """Return the frames' count, sums and sums of squares, shaped (3, width)."""
        total: Any = 0
        for sums in in_threads_if_slow(partial(_sums, by_channel=self.by_channel), arrays):
            total = total + sums
        return np.asarray(total)


def _sums(array: _StoredArray, by_channel: bool) -> NDArray[np.float64]:
    location, length = array
    frames = array_at(location, "frames").astype(np.float64)
    if frames.ndim != (3 if by_channel else 2):
        raise SettingError(f"cmvn=True needs arrays shaped (frames, width), not {frames.shape}.")
    frames = frames[..., :length, :].reshape(-1, frames.shape[-1])
    counts = np.full(frames.shape[1], len(frames))
    return np.array([counts, frames.sum(axis=0), np.square(frames).sum(axis=0)])
