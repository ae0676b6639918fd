"""`wavefeed.open`: from paths, a dataset or rows to a corpus."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wavefeed.columns.named_splits import rows_of_split
from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.recipes.recipe import is_recipe, opened_recipe
from wavefeed.errors import is_list, one_of, real_number
from wavefeed.hints import with_hints
from wavefeed.manifests.formats import FORMATS
from wavefeed.manifests.formats.custom import ReadRows
from wavefeed.manifests.roles import checked_choices
from wavefeed.manifests.roots import Folder, checked_root
from wavefeed.opening.annotating import Annotations
from wavefeed.opening.sources import Options, view_of_source
from wavefeed.storage.access import Access
from wavefeed.storage.paths import path_of
from wavefeed.workers.on_ray import ENGINES

_RATE = "Audio is resampled by the task: give the task rate=, or features with that sample rate."


@with_hints(
    {
        "sample_rate": _RATE,
        "sampling_rate": _RATE,
        "streaming": "A corpus is always read in place, also from a URL. Remove the option.",
        "data_dir": "Use root=.",
        "cache_dir": "Set the environment variable WAVEFEED_CACHE.",
        "name": "Use config=.",
        "min_duration": "Use corpus.filter(min_seconds=).",
        "max_duration": "Use corpus.filter(max_seconds=).",
    }
)
def open(
    path: Folder | Any,
    *,
    root: Folder | Mapping[str, Folder] | None = None,
    columns: Mapping[str, str | None] | None = None,
    format: str | ReadRows | None = None,
    annotations: Folder | Sequence[Folder] | None = None,
    transcripts: Folder | None = None,
    time_rate: float = 1.0,
    config: str | None = None,
    split: str | None = None,
    layouts: bool = True,
    refresh: bool = False,
    encoding: str = "utf-8",
    on_error: str = "raise",
    allow_commands: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    timeout: float = Access.timeout,
    retries: int = Access.retries,
    patience: float = Access.patience,
    cache_gb: float | None = None,
    engine: str = "local",
) -> Corpus:
    """Open a corpus in place, without converting it or decoding any audio.

    The manifest is indexed the first time, and again after it changes.

    Args:
        path: The path or URL of a manifest, a shard, a folder or a YAML recipe; a glob; or a list of these. It can also
            be a Hugging Face `Dataset`, an Arrow table, a pandas frame, Lhotse's `CutSet`, rows as dicts, a recipe's
            content from Hydra, or a corpus, which keeps its roots and weights. With a recipe, the other options are
            defaults for its sources.
        root: The folder or URL that relative audio paths start from. By default it is the first of these in which audio
            is found: the manifest's folder, the working folder, and the folders above the manifest. A dict gives a
            folder for each value of the `source` column, with "*" for all others.
        columns: The manifest's name for a standard column, as in `columns={"audio": "clip"}`. The roles are "id",
            "audio", "text", "duration", "start", "end", "channel" and "segments". `None` says that no column has that
            role, so `{"duration": None}` ignores the manifest's durations. For TextGrids, "segments" names the tier of
            speech.
        format: The manifest's format, if it is not recognised. It is a name, or a function that takes the path and
            yields a dict for each row.
        annotations: Subtitles, RTTM or other files of timed text, if they are not beside the audio. Give a path, a
            folder, a glob or a list. RTTM, STM, CTM and UEM files name their recordings inside, and other files are
            named after their recording. An ending such as ".en.vtt" chooses among the files beside the audio.
        transcripts: A file with an id or file name and its text on each line, or a folder with NAME.txt for each clip.
        time_rate: Units per second of the manifest's times, such as 1000 for milliseconds. It applies to the start, the
            end and the duration.
        config: Configuration name of a Hugging Face dataset. The path of such a dataset is "hf://datasets/OWNER/NAME".
        split: Keep only this split, such as "train". It selects the files with that name, or the rows whose `split` is
            that value or else has it as a word.
        layouts: Recognise known public corpora, such as LibriSpeech or Common Voice. With `False`, a corpus is read by
            its file format alone.
        refresh: Index the corpus and probe its durations again. Use it once after you replace audio files.
        encoding: The text encoding of the manifest and the annotations. A byte-order mark overrides it.
        on_error: What a bad row does: "raise" an error, or "skip" it and count it in a warning. That covers bad lines,
            clips without their text and texts without their audio. It also covers rows whose audio cannot be read, when
            a filter needs their durations.
        allow_commands: Run the manifest's shell commands, which you must trust. Pipes that only decode are understood
            without this.
        storage_options: Options for fsspec's filesystem, such as keys and an endpoint. For several stores, give a dict
            by protocol or by origin, as in `{"s3": {...}, "https://data.example.com": {"headers": {...}}}`. Credentials
            go only to the servers of `path` and `root`, or for a local manifest to the one server of its audio.
        timeout: Seconds that a remote request may take. It doubles after each time-out.
        retries: The minimum number of times that a failed request is repeated, however long that takes.
        patience: Seconds to keep retrying while remote storage is unavailable.
        cache_gb: Gigabytes of remote audio to keep on the local disk. The limit is for all processes together, and the
            least recently used audio goes first. By default nothing is kept.
        engine: Where to index manifests, probe durations, count tokens and run `check`: "local" processes, or a running
            "ray" cluster. All machines of the cluster must have the cache folder and the corpus at the same paths.

    Returns:
        The corpus.

    Raises:
        Error: The corpus is missing or malformed, or its meaning is ambiguous. The message gives the file, the line and
            the fix.

    Examples:
        >>> wf.open("demo/manifest.jsonl")
        <Corpus demo/manifest.jsonl: 96 rows (0.08 hours) of id, audio, text, duration, speaker>
        >>> wf.open([{"clip": "03.mp3", "text": "the baker waited"}], root="demo", columns={"audio": "clip"})[0]["text"]
        'the baker waited'
    """
    given = {name: value for name, value in locals().items() if name != "path"}
    if format is not None and not callable(format):
        one_of("format", format, FORMATS)
    one_of("on_error", on_error, ("raise", "skip"))
    one_of("engine", engine, ENGINES)
    storage_options = {} if storage_options is None else storage_options
    access = Access(storage_options, allow_commands, timeout, retries, cache_gb, patience)
    access = access.for_addresses(_addresses_in(path, root, annotations, transcripts))
    if is_recipe(path, given, access):
        return opened_recipe(path, given, access, open)
    options = Options(
        access,
        checked_root(root),
        checked_choices(columns),
        format,
        encoding,
        skip=on_error == "skip",
        annotations=Annotations.checked(annotations, access),
        transcripts=None if transcripts is None else path_of(transcripts, access),
        time_rate=real_number("time_rate", time_rate, above=0),
        layouts=bool(layouts),
        config=config,
        split=None if split is None else str(split),
        refresh=bool(refresh),
        engine=engine,
    )
    if isinstance(path, Corpus):
        view = path.view
        view = view if engine == "local" else view.over(table.with_origin(engine=engine) for table in view.tables)
        changes = (root, annotations, transcripts, config)
        if all(one is None for one in changes) and not (options.choices or access.options or refresh or time_rate != 1):
            view = view if options.split is None else rows_of_split(view, options.split)
            return path if view is path.view else Corpus(view)
        path = view
    return Corpus(view_of_source(path, options))


def _addresses_in(path: Any, root: Any, *others: Any) -> Iterator[str]:
    """Yield the paths and URLs among the arguments. Rows in memory are data, so their URLs do not count."""
    for given in (path, list(root.values()) if isinstance(root, Mapping) else root, *others):
        is_paths = is_list(given) and len(given) and isinstance(given[0], str)
        yield from (item for item in (given if is_paths else [given]) if isinstance(item, str))
