"""`wavefeed.pack`: write a corpus as tar shards, or as another toolkit's manifest."""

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
    """Write a corpus as tar shards with an index, or as another toolkit's manifest.

    Run the same call again to resume after an interruption. With other rows or other settings, use another folder.

    **Shards** keep the corpus's order. A row is stored as its audio, `KEY.txt`, `KEY.json` with the other columns, and
    all the audio and arrays that those columns name. So WebDataset can read the shards, and the folder can be moved. A
    file of any other kind, such as an alignment, stays where it is, under its absolute path. The key is the row's id,
    if that is unique and has only letters, digits, `_` and `-`. Opening the folder reads only its index.

    Without `rate` or `codec`, whole files are copied byte for byte, after their header and end are checked. A segment,
    a single channel or a pipe's output becomes FLAC, with 24 bits if 16 would lose anything.

    **Other toolkits' manifests** have absolute paths, and point to the original audio if the toolkit can read it:

    | `to` | Writes | Audio that stays where it is |
    | --- | --- | --- |
    | "nemo" | `manifest.json` | Local mono WAV, FLAC, MP3, Ogg and Opus, and segments of them |
    | "funasr" | `data.jsonl` | The same, but no segments |
    | "lhotse" | `cuts.jsonl.gz` | As for NeMo |
    | "kaldi" | `wav.scp`, `text`, `utt2spk`, `spk2utt`, `utt2dur`, `segments` | As for NeMo, if 16-bit WAV or FLAC |

    All other audio is written under `audio/`, as mono 16-bit WAV unless its bytes can be copied. With `rate` or
    `codec`, all audio is written there. For Kaldi and Lhotse, a repeated id gets a number. For Kaldi:

    - A space in an id becomes `%20`, and a line break or a tab in a text becomes a space.
    - If the ids do not sort by speaker, each gets its speaker as a prefix, as Kaldi requires.
    - A text with `<s>`, `</s>` or `#0` is an error. So is a corpus in which only some rows have a text.

    Args:
        corpus: The corpus to write, from `wavefeed.open`. All its columns are kept, and a mixture keeps its weights.
        out: The output folder, as a path or a URL. It must be new, empty, or from an earlier run of the same job. Any
            store that fsspec can write to works.
        to: Write a toolkit's manifest in place of shards: "nemo", "funasr", "kaldi" or "lhotse".
        rate: Resample the audio to this sample rate, in Hz. By default each file keeps its rate.
        codec: Encode all audio as "flac", "wav", "opus" or "mp3". FLAC and WAV have 16 bits. With only `rate`, the
            codec is FLAC for shards and WAV for a toolkit. Kaldi takes only FLAC and WAV.
        channel: Channels of encoded audio: "mono" averages them, and "all" also keeps those that the row does not use.
            By default the channels that the row uses are kept. A file that is copied keeps all its channels. A
            toolkit's audio is always mono.
        on_error: What to do if rows fail: "raise" an error after storing all other rows, or "skip" them. `failed.jsonl`
            in the output folder lists the causes, and the next run tries those rows again. The default is the corpus's
            setting. A job whose first 200 rows all fail stops.
        shard_rows: Number of rows in a shard, which is the unit of resuming.
        workers: Number of worker processes, or 0 to work in this process. The default is one per core. On Ray, this is
            the maximum number of shards in progress.
        engine: Where the work runs: "local", or "ray" for the running Ray cluster. Ray needs `wavefeed[ray]`.
        storage_options: Options for the output's filesystem, if they differ from the corpus's. They have the same form
            as for `wavefeed.open`.

    Returns:
        The output folder, opened as a corpus. `wavefeed.open(out)` gives the same.

    Raises:
        Error: If a setting is invalid, if `out` was made by another job, or if rows fail and are not skipped.

    Examples:
        >>> corpus = wf.open("demo/test.jsonl")
        >>> shards = wf.pack(corpus, "shards", rate=16_000, codec="flac", workers=0)
        >>> shards[0]["audio"]
        'shard-000000.tar#bytes=...'
        >>> len(wf.pack(corpus, "for-nemo", to="nemo", workers=0))  # writes for-nemo/manifest.json
        3
    """
    folder = destination(corpus, out, storage_options)
    shard_rows = whole_number("shard_rows", shard_rows, minimum=1)
    side_files = SideFiles.of(corpus.view)
    if channel is not None:
        one_of("channel", channel, [ALL_CHANNELS, MONO])
        if to is not None and channel == ALL_CHANNELS:
            raise SettingError("channel='all' cannot be used with to=, which writes mono audio. Remove one of them.")
    work = Copy(side_files, rate, codec, channel) if to is None else Export(side_files, to, rate, codec)
    skip = skips_rows(corpus, on_error)
    for column in sorted(side_files.labels) if to is None and not skip else ():
        raise Error(
            f"the column {column!r} names audio, but its file is missing in every row that was tried. Restore the "
            "files, or pass on_error='skip' to keep the column as text."
        )
    return run_job(corpus, side_files, work, folder, Engine(engine, workers), shard_rows, skip=skip)
