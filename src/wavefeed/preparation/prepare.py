"""`wavefeed.prepare`"""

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
from wavefeed.preparation.work.function import Function
from wavefeed.preparation.work.source import Source
from wavefeed.preparation.work.work import BatchWork, Values, Work
from wavefeed.storage.destination import Destination
from wavefeed.tables.prepared import column_for, length_column
from wavefeed.tables.side_files import SideFiles
from wavefeed.tasks.task import Task

_CMVN = "am.mvn"
_SHARDS = 32  # that a small corpus is cut into, so that all workers have some
_FEWEST_ROWS = 8
_MOST_ROWS = 1000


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
    """Compute something once for every row, store it in the folder `out`, and open that as a corpus.

    Run it again to resume after a kill, or to follow edits: only the rows whose inputs have changed are computed.

    Args:
        corpus: From `wavefeed.open`. Its columns are all kept.
        what: One of `wavefeed.features`, or a name such as "fbank" or "nemo" for its defaults; the name or folder of
            a DAC, EnCodec or Mimi codec or of a speech encoder, for transformers; or a function from a row to an
            array, a plain value, or a dict of those by column. A class is built once in each worker, as `what(device)`,
            and its instance is the function.
        out: A folder, local or in any store that fsspec writes to. It must be empty, or be of the same job.
        task: Call the function with this task's batches, on the worker's device. It then returns a list with one
            result for each of `batch.rows`, or a dict of such lists by column.
        batch_seconds, batch_rows, batch_tokens: The size of a batch, as for `wavefeed.Loader`, for a function with
            `task` or for a codec. Rows of similar length are batched together, and a row over the budget goes alone.
        column: For the result. By default "codes" for a codec, "result" with `task`, and otherwise "features".
        clip: For features or a model: the column of audio to prepare, or the index of a clip in a conversation. The
            default column is then `NAME_codes` or `clip0_codes`, and so on. A row without that clip gets None.
        dtype: "float16" or "float32", for arrays of floats.
        codebooks: How many of a codec's to keep. By default as many as it gives by itself.
        channel: For features or a model: one channel, from 0; or "all", which takes each by itself, and stores their
            results along a first axis. By default the row's own, or else the average.
        cmvn: Also write the frames' mean and scale to `out/am.mvn`.
        version: Stands for a function's behaviour. By default a hash of its code and of the values that it uses, and
            the files that it opens.
        on_error: For rows that fail, which `out/failed.jsonl` lists: "raise" an error once all others are stored, or
            "skip" them. By default as the corpus was opened.
        device: For a model or a function: "cuda" for all GPUs, or under torchrun for this rank's; or a list of devices,
            which workers take in turn.
        workers: The number of processes; 0 works in this one. By default one for each core, and for each GPU two,
            or one with batches. On Ray, the most shards in flight.
        engine: "local", or "ray" for the running Ray cluster.
        shard_rows: The rows that are committed at once. By default up to 1,000, rounded up to whole batches.
        storage_options: For `out`, as for `wavefeed.open`. By default the corpus's.
    """
    folder = destination(corpus, out, storage_options)
    runner = Engine(engine, workers, device)
    if dtype is not None:
        one_of("dtype", dtype, ("float16", "float32"))
    if column is not None and not (
        isinstance(column, str) and re.fullmatch(r"\w+", column) and (column == "text" or column_for(column) == column)
    ):
        raise SettingError(f"column={column!r} must be a word, and not a name of the id, the audio or a time.")
    sizes = (batch_seconds, batch_rows, batch_tokens)
    budget = Budget(*sizes) if task is not None or sizes != (None, None, None) else None
    source = Source(_checked_clip(corpus, clip), checked_channel(channel))
    what = EXTRACTORS[what]() if isinstance(what, str) and names_extractor(what) else what
    work: Work
    if not callable(what) or _is_built_in(what):
        if task is not None or version is not None:
            raise SettingError(f"{'version' if task is None else 'task'}= is for a function.")
        work = _built_in_work(what, column, dtype, codebooks, source, budget)
    else:
        _refuse_options_of_built_in_work(source, codebooks)
        if task is None and budget:
            raise SettingError("a function gets batches from a task. Give task=, such as wavefeed.tasks.ASR().")
        if task is not None and budget:
            work = BatchFunction(what, task, corpus, budget, column, dtype, version)
        else:
            work = Function(what, column, dtype, version)
    if isinstance(work, Extraction) and device != "cpu":
        raise SettingError("device= is for a model or a function. Features are prepared on the CPU.")
    if column == "text" and not isinstance(work, Function):
        raise SettingError("column='text' is for a function that gives a transcript.")
    if cmvn and work.facts()["kind"] == "codes":
        raise SettingError("cmvn=True is for frames, not for codes.")
    if cmvn or folder.size(_CMVN) is not None:  # statistics that are there must follow the rows
        work.outputs = (_CMVN,)
        work.last_step = partial(_write_cmvn, work.settings, replace(runner, device="cpu"))
    if isinstance(work, BatchWork):
        runner = replace(runner, workers_a_gpu=1)
    usual = min(_MOST_ROWS, max(_FEWEST_ROWS, -(-len(corpus) // _SHARDS)))
    size = usual if shard_rows is None else whole_number("shard_rows", shard_rows, least=1)
    return run_job(corpus, SideFiles.of(corpus.view), work, folder, runner, size, skip=skips_rows(corpus, on_error))


def _checked_clip(corpus: Corpus, clip: str | int | None) -> str | int | None:
    if clip is None or (isinstance(clip, int) and not isinstance(clip, bool)):
        return clip
    name = corpus.view.column_named(clip)
    return None if name == "audio" else name


def _is_built_in(what: Any) -> bool:
    """Return whether something callable is an extractor, its class, or a model that was given in place of its name."""
    kind = what if isinstance(what, type) else type(what)
    return issubclass(kind, Features) or hasattr(what, "save_pretrained")


def _refuse_options_of_built_in_work(source: Source, codebooks: int | None) -> None:
    if source.channel is not None:
        raise SettingError("channel= is not for a function, which can ask for row.audio(channel='all') by itself.")
    if source.clip is not None:
        raise SettingError("clip= is not for a function, which can ask for row.clip(COLUMN) or row.clips by itself.")
    if codebooks is not None:
        raise SettingError("codebooks= is for a codec.")


def _built_in_work(
    what: Any, column: str | None, dtype: str | None, codebooks: int | None, source: Source, budget: Budget | None
) -> Work:
    work: Work
    if isinstance(what, str | os.PathLike):
        from wavefeed.preparation.work.batched_codec import BatchedCodec
        from wavefeed.preparation.work.model import Codec, model_work

        work = model_work(os.fspath(what), column, dtype, codebooks, source)
        if budget and isinstance(work, Codec):
            return BatchedCodec(work, budget)
    elif not isinstance(what, Features):
        raise SettingError(
            "prepare takes features such as wavefeed.features.Fbank(), a model's name or folder, or a function of a "
            f"row, not {getattr(what, '__name__', type(what).__name__)}."
        )
    elif codebooks is not None:
        raise SettingError("codebooks= is for a codec.")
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
