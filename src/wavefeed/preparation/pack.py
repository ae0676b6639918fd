"""`wavefeed.pack`"""

import os
from collections.abc import Mapping
from typing import Any, Literal

from wavefeed.audio.load import ALL_CHANNELS
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError, one_of, whole_number
from wavefeed.preparation.engines import Engine
from wavefeed.preparation.job import run_job
from wavefeed.preparation.output_folder import destination, skips_rows
from wavefeed.preparation.work.copy import MONO, Copy
from wavefeed.preparation.work.export import Export
from wavefeed.tables.side_files import SideFiles


def pack(
    corpus: Corpus,
    out: str | os.PathLike[str],
    *,
    to: str | None = None,
    rate: int | None = None,
    codec: str | None = None,
    channel: Literal["all", "mono"] | None = None,
    on_error: str | None = None,
    shard_rows: int = 1000,
    workers: int | None = None,
    engine: str = "local",
    storage_options: Mapping[str, Any] | None = None,
) -> Corpus:
    """Write a corpus as tar shards with their index, in the folder `out`, and open that.

    Run it again to go on after a kill.

    Args:
        corpus: From `wavefeed.open`.
        to: "nemo", "funasr", "kaldi" or "lhotse", to write that toolkit's manifest in place of shards.
        rate: Resample to this. By default the audio's bytes are copied.
        codec: Encode as "flac", "wav", "opus" or "mp3".
        channel: For audio that is encoded anew: "mono" averages its channels, and "all" keeps also those that a row
            does not use. By default it keeps the channels that its row uses.
        shard_rows: The rows in a shard.
        out, on_error, workers, engine, storage_options: As for `wavefeed.prepare`.
    """
    folder = destination(corpus, out, storage_options)
    shard_rows = whole_number("shard_rows", shard_rows, least=1)
    side_files = SideFiles.of(corpus.view)
    if channel is not None:
        one_of("channel", channel, [ALL_CHANNELS, MONO])
        if to is not None and channel == ALL_CHANNELS:
            raise SettingError("channel='all' is for shards: the toolkits differ over several channels. Leave out to=.")
    work = Copy(side_files, rate, codec, channel) if to is None else Export(side_files, to, rate, codec)
    skip = skips_rows(corpus, on_error)
    for column in sorted(side_files.labels) if to is None and not skip else ():
        raise Error(
            f"the column {column!r} names audio, but leads to no file in any row that was tried. Put the files in "
            "place, or pass on_error='skip' to keep the column as text."
        )
    return run_job(corpus, side_files, work, folder, Engine(engine, workers), shard_rows, skip=skip)
