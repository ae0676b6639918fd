"""Lengths of the other files that rows name, found in parallel and kept, as durations are."""

import hashlib
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.durations import Durations, Seconds
from wavefeed.corpus.row import Row, blame


def measure(corpus: Corpus, what: str, locate: Callable[[Row], str], probe: Callable[[str], float]) -> Seconds:
    """`probe` of each row's file. `what` must stand for what `probe` does."""
    digest = hashlib.sha256()
    for location in corpus._each(locate):
        digest.update(ascii(location).encode())

    def probe_row(place: int) -> float:
        row = corpus[place]
        with blame(row):
            return probe(locate(row))

    unknown = pa.chunked_array([pa.nulls(len(corpus), pa.float64())])
    store = Durations(unknown, corpus._stack.cache_file(".npy", what, digest.hexdigest()))
    lengths = store.probe(probe_row, np.arange(len(corpus)), stop_at_fault=not corpus._thorough)
    lengths[np.isnan(lengths)] = list(corpus._where(np.isnan(lengths))._each(lambda row: probe(locate(row))))
    return lengths
