"""`wavefeed.pack`"""

import os
from collections.abc import Mapping
from typing import Any, Literal

from wavefeed.audio.load import ALL_CHANNELS
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import SettingError, one_of, warn, whole_number
from wavefeed.preparation.engines import Engine
from wavefeed.preparation.job import destination, run_job
from wavefeed.preparation.work.copy import Copy
from wavefeed.preparation.work.export import Export
from wavefeed.tables.side_files import SideFiles


def pack(
    corpus: Corpus,
    out: str | os.PathLike[str],
    *,
    to: str | None = None,
    rate: int | None = None,
    codec: str | None = None,
    channel: Literal["all"] | None = None,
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
        channel: With "all", audio that is encoded anew keeps its channels. By default it becomes mono.
        shard_rows: The rows in a shard.
        out, workers, engine, storage_options: As for `wavefeed.prepare`.
    """
    folder = destination(corpus, out, storage_options)
    shard_rows = whole_number("shard_rows", shard_rows, least=1)
    side_files = SideFiles.of(corpus.view)
    if channel is not None:
        one_of("channel", channel, [ALL_CHANNELS])
        if to is not None:
            raise SettingError("channel='all' is for shards: the toolkits differ over several channels. Leave out to=.")
    work = Copy(side_files, rate, codec, channel) if to is None else Export(side_files, to, rate, codec)
    for column in sorted(side_files.labels):
        warn(
            f"The column {column!r} looks like audio, but leads to no file in any row that was tried. It is kept as "
            "text, and no audio is stored for it."
        )
    return run_job(corpus, side_files, work, folder, Engine(engine, workers), shard_rows)
