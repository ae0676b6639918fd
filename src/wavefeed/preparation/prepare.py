"""`wavefeed.prepare`"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from wavefeed.audio.load import ALL_CHANNELS, Channel, checked_channel
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import SettingError, one_of, whole_number
from wavefeed.export.standalone import Store
from wavefeed.features.base import Features
from wavefeed.features.named import EXTRACTORS, names_extractor
from wavefeed.preparation.cmvn import cmvn_of
from wavefeed.preparation.engines import Engine
from wavefeed.preparation.job import destination, run_job, skips_rows
from wavefeed.preparation.work.features import Extraction
from wavefeed.preparation.work.function import Function
from wavefeed.preparation.work.work import Result, Values, Work
from wavefeed.storage.destination import Destination
from wavefeed.tables.field import Facts
from wavefeed.tables.prepared import column_for, length_column
from wavefeed.tables.row import Row
from wavefeed.tables.side_files import SideFiles

_CMVN = "am.mvn"
_SHARDS = 32  # that a small corpus is cut into, so that all workers have some
_FEWEST_ROWS = 8
_MOST_ROWS = 1000


def prepare(
    corpus: Corpus,
    what: Features | str | os.PathLike[str] | Callable[[Row], Any],
    out: str | os.PathLike[str],
    *,
    column: str | None = None,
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

    Run it again to go on after a kill, or to follow edits: only the rows whose inputs have changed are computed.

    Args:
        corpus: From `wavefeed.open`. Its columns are all kept.
        what: One of `wavefeed.features`, or a name such as "fbank" or "nemo" for its defaults; the name or folder of
            a DAC, EnCodec or Mimi codec or of a speech encoder, for transformers; or a function from a row to an
            array, a plain value, or a dict of those by column.
        out: A folder, local or in any store that fsspec writes to. It must be empty, or be of the same job.
        column: For the result. By default "codes" for a codec, and otherwise "features".
        dtype: "float16" or "float32", for arrays of floats.
        codebooks: How many of a codec's to keep. By default as many as it gives by itself.
        channel: For features or a model: one channel, from 0; or "all", which takes each by itself, and stores their
            results along a first axis. By default the row's own, or else the average.
        cmvn: Also write the frames' mean and scale to `out/am.mvn`.
        version: Stands for a function's behaviour. By default a hash of its code and of the values that it uses, and
            the files that it opens.
        on_error: For rows that fail, which `out/failed.jsonl` lists: "raise" an error once all others are stored, or
            "skip" them. By default as the corpus was opened.
        device: For a model or a function: "cuda" for all GPUs, or a list of devices. Workers take them in turn.
        workers: The number of processes; 0 works in this one. By default one for each core, or two for each GPU. On
            Ray, the most shards in flight.
        engine: "local", or "ray" for the running Ray cluster.
        shard_rows: The rows that are committed at once. By default up to 1,000.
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
    work = _work_for(what, column, dtype, codebooks, version, checked_channel(channel))
    if isinstance(work, Extraction) and device != "cpu":
        raise SettingError("device= is for a model or a function. Features are prepared on the CPU.")
    if column == "text" and not isinstance(work, Function):
        raise SettingError("column='text' is for a function that gives a transcript.")
    if cmvn and work.facts()["kind"] == "codes":
        raise SettingError("cmvn=True is for frames, not for codes.")
    if cmvn or folder.size(_CMVN) is not None:  # statistics that are there must follow the rows
        work = _WithCmvn(work, replace(runner, device="cpu"))
    usual = min(_MOST_ROWS, max(_FEWEST_ROWS, -(-len(corpus) // _SHARDS)))
    size = usual if shard_rows is None else whole_number("shard_rows", shard_rows, least=1)
    return run_job(corpus, SideFiles.of(corpus.view), work, folder, runner, size, skip=skips_rows(corpus, on_error))


def _work_for(
    what: Any, column: str | None, dtype: str | None, codebooks: int | None, version: str | None, channel: Channel
) -> Work:
    what = EXTRACTORS[what]() if isinstance(what, str) and names_extractor(what) else what
    is_function = callable(what) and not isinstance(what, Features | type) and not hasattr(what, "save_pretrained")
    if version is not None and not is_function:
        raise SettingError("version= is for a function.")
    if channel is not None and is_function:
        raise SettingError("channel= is not for a function, which can ask for row.audio(channel='all') by itself.")
    if isinstance(what, str | os.PathLike):
        from wavefeed.preparation.work.model import model_work

        return model_work(os.fspath(what), column, dtype, codebooks, channel)
    if codebooks is not None:
        raise SettingError("codebooks= is for a codec.")
    if isinstance(what, Features):
        return Extraction(what, column, dtype, channel)
    if not is_function:
        raise SettingError(
            "prepare takes features such as wavefeed.features.Fbank(), a model's name or folder, or a function of a "
            f"row, not {getattr(what, '__name__', type(what).__name__)}."
        )
    return Function(what, column, dtype, version)


class _WithCmvn(Work):
    """Other work, and at the end the statistics of its frames."""

    outputs = (_CMVN,)

    def __init__(self, work: Work, engine: Engine) -> None:
        self._work = work
        self._engine = engine
        self.settings = work.settings
        self.heavy = work.heavy
        self.unhashable = work.unhashable
        self.reads_other_files = work.reads_other_files

    def start(self, device: str) -> None:
        self._work.start(device)

    def __call__(self, row: Row, store: Store) -> Result:
        return self._work(row, store)

    def facts(self) -> Facts:
        return self._work.facts()

    def finish(self, out: Destination, rows: Callable[[], Iterable[Values]], count: int) -> None:
        column = self.settings["column"]
        if length_column(column) not in next(iter(rows())):
            raise SettingError(f"cmvn=True needs an array called {column!r}. Name another with column=.")
        by_channel = self.settings.get("channel") == ALL_CHANNELS
        cmvn = cmvn_of(out, rows(), count, column, self._engine, by_channel=by_channel)
        out.write(_CMVN, cmvn.as_mvn().encode())
