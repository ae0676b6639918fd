"""`wavefeed.open`: from paths, a dataset or rows to a corpus."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wavefeed.columns.named_splits import rows_of_split
from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.recipes.recipe import is_recipe, opened_recipe
from wavefeed.errors import is_list, one_of, real_number
from wavefeed.hints import with_hints
from wavefeed.manifests.formats import FORMATS
from wavefeed.manifests.formats.own import ReadRows
from wavefeed.manifests.roles import checked_choices
from wavefeed.manifests.roots import Folder, checked_root
from wavefeed.opening.annotating import Annotations
from wavefeed.opening.sources import Options, view_of_source
from wavefeed.storage.access import Access
from wavefeed.storage.paths import path_of
from wavefeed.workers.on_ray import ENGINES

_RATE = "Audio is resampled by the task: give it rate=, or features at that rate."


@with_hints(
    {
        "sample_rate": _RATE,
        "sampling_rate": _RATE,
        "streaming": "A corpus is always read where it lies. Leave it out.",
        "data_dir": "Use root=.",
        "cache_dir": "Set the variable WAVEFEED_CACHE.",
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
    """Open a corpus where it lies. It is indexed the first time, and again after it changes. No audio is decoded.

    Args:
        path: The path or URL of a manifest, a shard or a folder; a glob, or a list of any of these; or a Hugging Face
            `Dataset`, an Arrow table, a pandas frame, Lhotse's `CutSet`, or rows as dicts.
            A corpus keeps its roots and weights. It may also be a recipe: a YAML file, or its content from Hydra. The
            options below then hold for each source that does not have its own.
        root: The folder or URL that relative paths start from. By default the manifest's folder, or wherever else the
            audio is found. A dict gives a folder for each value of the `source` column, "*" for the rest.
        columns: The manifest's own name for "id", "audio", "text", "duration", "start", "end", "channel" or
            "segments", where it is not a usual one. None for a name says that no column has that role. For
            TextGrids, "segments" names the tier of speech.
        format: The format's name, which by default is recognised. Or your own: a function that is given the path, and
            gives a dict for each row.
        annotations: Files that give the rows their `segments`: RTTM, STM or CTM, with any UEM; or subtitles, TextGrids,
            timed labels or Whisper's JSON, each named as its recording. A path, a folder, a glob or a list. By default
            they are looked for beside the audio, and an ending such as ".en.vtt" chooses among those.
        transcripts: The rows' text: a file with an id or a file's name and its text on each line, or a folder with
            NAME.txt for each clip.
        time_rate: The units of the manifest's start, end and duration in a second: 16_000 for samples at that rate.
        config: That of a dataset on the Hugging Face hub, which is given as "hf://datasets/OWNER/NAME".
        split: Take only the files or the rows of this split, such as "train".
        layouts: Read a public corpus that is known by its shape as such. With False, only its format counts.
        refresh: Forget what the cache holds about this corpus, such as the durations of audio that was replaced.
        encoding: That of the manifest and of the annotations, unless a file has a byte-order mark.
        on_error: With "skip", bad lines, clips without their text and texts without their audio are left out and
            counted in a warning. So are rows whose audio cannot be read, when a filter needs their durations.
        allow_commands: Run the manifest's shell commands, where they do more than decode. Only if you trust it.
        storage_options: For fsspec's filesystem, such as keys and an endpoint; or a dict of those by protocol
            or by origin. Credentials go only to the servers of `path` and `root`, or else to the only one of the audio.
        timeout: The seconds that a request may take. It doubles whenever one runs out.
        retries: How often a failed request is made again, with growing pauses, at the least.
        patience: Seconds to keep retrying while remote storage is unavailable.
        cache_gb: Keep up to this much remote audio on the local disk.
        engine: With "ray", a Ray cluster indexes many manifests, probes durations, counts tokens and runs `check`.
            All its machines must have the cache folder and the corpus at the same paths.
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
