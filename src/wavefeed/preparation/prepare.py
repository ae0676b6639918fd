"""`wavefeed.prepare`: compute features, codes or a function's results once, and store them."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from wavefeed.audio.load import ALL_CHANNELS, Channel, checked_channel
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import SettingError, one_of, whole_number
from wavefeed.features.base import Features
from wavefeed.features.named import EXTRACTORS, names_extractor
from wavefeed.plan.budget import Budget
from wavefeed.preparation.cmvn import cmvn_of
from wavefeed.preparation.engines import Engine
from wavefeed.preparation.job import run_job
from wavefeed.preparation.output_folder import destination, skips_rows
from wavefeed.preparation.work.batch_function import BatchFunction
from wavefeed.preparation.work.features import Extraction
from wavefeed.preparation.work.function import RowFunction
from wavefeed.preparation.work.source import AudioChoice
from wavefeed.preparation.work.work import BatchWork, Values, Work
from wavefeed.storage.destination import Destination
from wavefeed.tables.prepared import column_for, length_column
from wavefeed.tables.side_files import SideFiles
from wavefeed.tasks.task import Task

_CMVN = "am.mvn"
_MIN_SHARDS = 32  # a small corpus is split into this many, so that every worker gets some
_MIN_SHARD_ROWS = 8
_MAX_SHARD_ROWS = 1000


def prepare(
    corpus: Corpus,
    what: Features | str | os.PathLike[str] | Callable[..., Any],
    out: str | os.PathLike[str],
    *,
    task: Task | None = None,
    batch_seconds: float | None = None,
    batch_rows: int | None = None,
    batch_tokens: int | None = None,
    column: str | None = None,
    clip: str | int | None = None,
    dtype: str | None = None,
    codebooks: int | None = None,
    channel: Channel = None,
    cmvn: bool = False,
    version: str | None = None,
    on_error: str | None = None,
    device: str | Sequence[str] = "cpu",
    workers: int | None = None,
    engine: str = "local",
    shard_rows: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Corpus:
    """Compute features, codec tokens or a function's results once for every row, and store them as a corpus.

    Run the same call again to resume after an interruption, or to follow edits to the corpus: only the rows whose
    inputs have changed are computed. With other settings or another model, use another folder. Outputs chain: prepare
    the result again, and the new corpus has both results.

    | `what` | What is stored for each row |
    | --- | --- |
    | A feature extractor | `features`, shaped (frames, width) |
    | A codec | `codes`, shaped (codebooks, frames) |
    | Any other model, such as "openai/whisper-small" | `features`: the last layer of its encoder |
    | A function or a class | Whatever the function returns |

    `row.array(COLUMN)` reads an array, and `corpus.arrays(COLUMN)` stacks the arrays of all rows. `COLUMN_length` holds
    the number of frames.

    **Features.** `ASR`, `Whisper`, `SpeechLLM` and `Captioning` read the `features` column in place of the audio. A
    task's `features=` must have the stored settings, but may add low frame rate stacking (LFR) and mean and variance
    normalisation (CMVN). `corpus.with_columns(features=None)` reads the audio again. If `with_columns`, `join` or
    `columns=` gives a row other audio or times, its prepared arrays are emptied, and that is logged. A task with
    `features=` then computes them from the audio, and any other task raises an error.

    **Codecs and encoders** need `wavefeed[transformers]`. Some, such as XCodec2, also need torchaudio. Any mono codec
    in transformers works, and so does Parler-TTS's wrapper of DAC, under the transformers that it pins. A clip's result
    never depends on another clip. `corpus.prepared["codes"]` records `model`, `rate`, `frame_rate`, `codebooks`,
    `codebook_size`, `eos_id` (the size) and `bos_id` (one more), and `CodecTTS` and `CodecLM` read them from there.
    Whisper's encoder takes a long clip 30 s at a time, and its output is cut to the clip's length.

    **A function** takes a row, and returns an array, a tensor, a JSON value such as a number or a string, or a dict of
    those by column. A class is built once in each worker, as `what(device)`, and its instance is the function.

    - An array is (frames, width), but integers in a column with `codes` in its name are (codebooks, frames).
    - A result with a name of the id, the audio, the text or a time is stored as `NAME_prepared`, except that a string
      called `text` becomes the transcript. `Captioning` reads the arrays that are returned as `speech` and `audio`.
    - A column that is replaced is kept as `original_NAME`.

    **With `task`,** the function takes a batch of that task, already on the worker's device. It returns a list with one
    result for each of `batch.rows`, or a dict of such lists by column. A wrong number of results is an error.

    - A tensor counts as a list along its first axis, so cut off any padding.
    - Rows are batched by length, longest first, and the next batches are decoded while the model runs. The output keeps
      the corpus's order.
    - Padding can change a model's results, so the batches are deterministic: they are the same with any number of
      workers, and after resuming.
    - A batch that fails is retried row by row, so that the error names the row. A batch that runs out of memory is
      halved.

    Args:
        corpus: The corpus to prepare, from `wavefeed.open`. All its columns are kept, and a mixture keeps its weights.
        what: What to compute: a feature extractor, a codec or a speech encoder, or a function. An extractor is one of
            `wavefeed.features`, or a name such as "fbank" or "nemo" for its defaults. A model is given by its name on
            the Hugging Face hub, or by its folder.
        out: The output folder, as a path or a URL. It must be new, empty, or from an earlier run of the same job. Any
            store that fsspec can write to works.
        task: A task whose batches the function gets, in place of single rows. It needs `batch_seconds`, `batch_rows` or
            `batch_tokens`.
        batch_seconds: Maximum padded batch size in seconds: number of rows times longest row. A longer row is a batch
            by itself. Batches are for a function with `task`, or for a codec. A causal codec such as Mimi runs in
            batches if a trial shows that padding leaves its codes the same. Any other codec still takes each clip
            alone.
        batch_rows: Maximum number of rows in a batch.
        batch_tokens: Maximum padded batch size in the task's tokens: number of rows times longest row.
        column: Name of the result's column. The default is "codes" for a codec, "result" with `task`, and otherwise
            "features". A function that returns a dict names its columns itself.
        clip: Other audio to prepare: a column's name, or the index of a clip in a conversation, from 0. This is for
            features and models. The default column then has a prefix, as in `answer_codes` or `clip0_features`. A row
            without that clip gets None. To store several clips, prepare the output again.
        dtype: Type of the stored floats: "float32", or "float16" for half the size. The default is "float32", but a
            function's arrays keep their type.
        codebooks: Number of the codec's codebooks to keep. The default is all of them, but for EnCodec those of its
            first bandwidth.
        channel: The channel to prepare: a number from 0, or "all" for each channel separately. This is for features and
            models. "all" stores the channels' results along a first axis. The default is the row's channel if it names
            one, and otherwise the average of all channels.
        cmvn: Also write the mean and scale of all frames to am.mvn in the output folder. The statistics are as wide as
            the stored frames, so for FunASR itself, prepare with its LFR.
        version: A name for the function's behaviour, used in place of a hash of its code. A run continues a folder only
            if the version is the same. By default the hash covers your code that the function reaches, the objects,
            arrays and weights that this code uses, and the task. Rows are also computed again if a file that the
            function opened has changed. Installed code counts only by name, and so do files that a library opens in
            native code. With `version`, none of this is checked. A function that holds something that cannot be hashed,
            such as a lock or a connection, needs `version` to continue a folder, and the error gives the value to pass.
        on_error: What to do if rows fail: "raise" an error after storing all other rows, or "skip" them. `failed.jsonl`
            in the output folder lists the causes, and the next run tries those rows again. The default is the corpus's
            setting. A job whose first 200 rows all fail stops.
        device: Where a model or a function runs: "cpu", "cuda" for all GPUs, or a list of devices. Workers take the
            devices in turn, and within a worker "cuda" means that worker's GPU. Under torchrun, "cuda" is the rank's
            GPU. Features are always computed on the CPU.
        workers: Number of worker processes, or 0 to work in this process. The default is one per core, or two per GPU,
            or one per GPU with batches. On Ray, this is the maximum number of shards in progress.
        engine: Where the work runs: "local", or "ray" for the running Ray cluster. Ray needs `wavefeed[ray]`.
        shard_rows: Number of rows in a shard, which is the unit of resuming. The default is 1/32 of the corpus, from 8
            to 1,000. With batches, a shard is rounded up to whole batches.
        storage_options: Options for the output's filesystem, if they differ from the corpus's. They have the same form
            as for `wavefeed.open`.

    Returns:
        The output folder, opened as a corpus. `wavefeed.open(out)` gives the same.

    Raises:
        Error: If a setting is invalid, if `out` was made by another job, or if rows fail and are not skipped.

    Examples:
        >>> corpus = wf.open("demo/test.jsonl")
        >>> prepared = wf.prepare(corpus, wf.features.Fbank(), "fbank", workers=0)
        >>> prepared[0].array("features").shape
        (..., 80)

        A function can return several columns:

        >>> def loudness(row):
        ...     samples = row.audio(16_000)
        ...     return {"peak": abs(samples).max(), "envelope": abs(samples[::160])}
        >>> wf.prepare(corpus, loudness, "loudness", workers=0).columns[-3:]
        ('peak', 'envelope', 'envelope_length')
    """
    folder = destination(corpus, out, storage_options)
    runner = Engine(engine, workers, device)
    if dtype is not None:
        one_of("dtype", dtype, ("float16", "float32"))
    if column is not None and not (
        isinstance(column, str) and re.fullmatch(r"\w+", column) and (column == "text" or column_for(column) == column)
    ):
        raise SettingError(
            f"column={column!r} cannot name a result. Use only letters, digits and underscores, and avoid the names "
            "of the id, the audio and the times."
        )
    sizes = (batch_seconds, batch_rows, batch_tokens)
    budget = Budget(*sizes) if task is not None or sizes != (None, None, None) else None
    source = AudioChoice(_checked_clip(corpus, clip), checked_channel(channel))
    what = EXTRACTORS[what]() if isinstance(what, str) and names_extractor(what) else what
    work: Work
    if not callable(what) or _is_built_in(what):
        if task is not None or version is not None:
            raise SettingError(f"{'version' if task is None else 'task'}= is for a function. Remove it.")
        work = _built_in_work(what, column, dtype, codebooks, source, budget)
    else:
        _check_function_options(source, codebooks)
        if task is None and budget:
            raise SettingError("a function gets batches from a task. Give task=, such as wavefeed.tasks.ASR().")
        if task is not None and budget:
            work = BatchFunction(what, task, corpus, budget, column, dtype, version)
        else:
            work = RowFunction(what, column, dtype, version)
    if isinstance(work, Extraction) and device != "cpu":
        raise SettingError("device= is for a model or a function, and features are computed on the CPU. Remove it.")
    if column == "text" and not isinstance(work, RowFunction):
        raise SettingError("column='text' is for a function that returns a transcript. Choose another name.")
    if cmvn and work.facts()["kind"] == "codes":
        raise SettingError("cmvn=True is for features, not for codes. Remove it.")
    if cmvn or folder.size(_CMVN) is not None:  # existing statistics must be updated with the rows
        work.outputs = (_CMVN,)
        work.last_step = partial(_write_cmvn, work.settings, replace(runner, device="cpu"))
    if isinstance(work, BatchWork):
        runner = replace(runner, workers_per_gpu=1)
    default_size = min(_MAX_SHARD_ROWS, max(_MIN_SHARD_ROWS, -(-len(corpus) // _MIN_SHARDS)))
    size = default_size if shard_rows is None else whole_number("shard_rows", shard_rows, minimum=1)
    return run_job(corpus, SideFiles.of(corpus.view), work, folder, runner, size, skip=skips_rows(corpus, on_error))


def _checked_clip(corpus: Corpus, clip: str | int | None) -> str | int | None:
    if clip is None or (isinstance(clip, int) and not isinstance(clip, bool)):
        return clip
    name = corpus.view.column_named(clip)
    return None if name == "audio" else name


def _is_built_in(what: Any) -> bool:
    """Return whether a callable is an extractor, an extractor's class, or a model given in place of its name."""
    kind = what if isinstance(what, type) else type(what)
    return issubclass(kind, Features) or hasattr(what, "save_pretrained")


def _check_function_options(source: AudioChoice, codebooks: int | None) -> None:
    if source.channel is not None:
        raise SettingError("channel= cannot be used with a function. Call row.audio(channel=...) in the function.")
    if source.clip is not None:
        raise SettingError("clip= cannot be used with a function. Use row.clip(COLUMN) or row.clips in the function.")
    if codebooks is not None:
        raise SettingError("codebooks= is for a codec, not for a function. Remove it.")


def _built_in_work(
    what: Any, column: str | None, dtype: str | None, codebooks: int | None, source: AudioChoice, budget: Budget | None
) -> Work:
    work: Work
    if isinstance(what, str | os.PathLike):
        from wavefeed.preparation.work.batched_codec import BatchedCodec
        from wavefeed.preparation.work.model import CodecWork, model_work

        work = model_work(os.fspath(what), column, dtype, codebooks, source)
        if budget and isinstance(work, CodecWork):
            return BatchedCodec(work, budget)
    elif not isinstance(what, Features):
        raise SettingError(
            "prepare takes features such as wavefeed.features.Fbank(), a model's name or folder, or a function of a "
            f"row, not {getattr(what, '__name__', type(what).__name__)}."
        )
    elif codebooks is not None:
        raise SettingError("codebooks= is for a codec, not for features. Remove it.")
    else:
        work = Extraction(what, column, dtype, source)
    if budget:
        raise SettingError(
            "features and encoders take each clip alone, because padding would change their results. Remove the "
            "batch size, or give a function and task=."
        )
    return work


def _write_cmvn(
    settings: Values, engine: Engine, out: Destination, rows: Callable[[], Iterable[Values]], count: int
) -> None:
    column = settings["column"]
    with_arrays = (values for values in rows() if length_column(column) in values)
    first = next(with_arrays, None)
    if first is None:
        raise SettingError(f"cmvn=True needs an array called {column!r}. Name another with column=.")
    by_channel = settings.get("channel") == ALL_CHANNELS
    cmvn = cmvn_of(out, chain([first], with_arrays), count, column, engine, by_channel=by_channel)
    out.write(_CMVN, cmvn.as_mvn().encode())
