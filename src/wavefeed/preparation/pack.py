"""`wavefeed.pack`"""

import os
from collections.abc import Mapping
from typing import Any

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import whole_number
from wavefeed.preparation.engines import Engine
from wavefeed.preparation.job import destination, run_job
from wavefeed.preparation.work.copy import Copying
from wavefeed.preparation.work.export import Exporting


def pack(
    corpus: Corpus,
    out: str | os.PathLike[str],
    *,
    to: str | None = None,
    rate: int | None = None,
    codec: str | None = None,
    shard_rows: int = 1000,
    workers: int | None = None,
    engine: str = "local",
    storage_options: Mapping[str, Any] | None = None,
) -> Corpus:
    """Write a corpus as tar shards with their index, in the folder `out`, and open that.

    Run it again to go on after a kill. Rows that fail are left out, counted in a warning and listed in
    `out/failed.jsonl`.

    Args:
        corpus: From `wavefeed.open`.
        to: "nemo", "funasr", "kaldi" or "lhotse", to write that toolkit's manifest in place of shards.
        rate: Resample to this. By default the audio's bytes are copied.
        codec: Encode as "flac", "wav", "opus" or "mp3".
        shard_rows: The rows in a shard.
        out, workers, engine, storage_options: As for `wavefeed.prepare`.
    """
    folder, size = destination(corpus, out, storage_options), whole_number("shard_rows", shard_rows, least=1)
    work = Copying(rate, codec) if to is None else Exporting(to, rate, codec)
    return run_job(corpus, work, folder, Engine(engine, workers), size)
