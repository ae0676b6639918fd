"""From what `wavefeed.open` is given to a view: each source's index is found or built, and made into a table."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from wavefeed.corpus import prepared
from wavefeed.corpus.annotating import Annotations, annotated, with_segments_in
from wavefeed.corpus.columns import SOURCE, ArrowFile, PickedRoots, Root, Roots
from wavefeed.corpus.doubts import doubts_about
from wavefeed.corpus.indexing import Indexing, Read, build_in_parallel
from wavefeed.corpus.labels import aligned
from wavefeed.corpus.measure import Measure
from wavefeed.corpus.row import Row
from wavefeed.corpus.split import rows_of_split
from wavefeed.corpus.table import Table
from wavefeed.corpus.text_files import with_text_files
from wavefeed.corpus.view import View
from wavefeed.errors import SettingError, is_list, redacted, warn
from wavefeed.faults import BadLinesWarning, DoubtWarning, FailedRowsWarning
from wavefeed.index.cache import SHARD_SUFFIXES, Sources
from wavefeed.index.schema import CUT, LINE, Summary
from wavefeed.manifests import hub, roots
from wavefeed.manifests.annotations.segment import SEGMENTS
from wavefeed.manifests.detect import find_manifests
from wavefeed.manifests.formats import FORMATS, in_memory
from wavefeed.manifests.formats.own import OwnFormat, ReadRows
from wavefeed.manifests.layouts.known import HEADERS
from wavefeed.manifests.layouts.reading import as_known_tables, with_layouts
from wavefeed.manifests.layouts.transcripts import transcript_files, with_transcripts
from wavefeed.manifests.manifest import Manifest
from wavefeed.storage.access import Access
from wavefeed.storage.addresses import is_web, protocol_of
from wavefeed.storage.cache import key_of
from wavefeed.storage.paths import AnyPath, address_of, expanded, files_under, versions_of
from wavefeed.storage.versions import Version

_SHOWN_FAULTS = 5
_DOUBTED_TABLES = 4  # of many manifests that are opened together, and so are likely alike
_LAYOUT_CORRECTION = "This corpus is now read as {}. For release 0.1's rows, open it with layouts=False."


@dataclass(frozen=True)
class Options:
    """The settings of `wavefeed.open`, checked."""

    access: Access = field(default_factory=Access)
    root: roots.GivenRoot | None = None
    choices: dict[str, str | None] = field(default_factory=dict)
    format: str | ReadRows | None = None
    encoding: str = "utf-8"
    skip: bool = False
    annotations: Annotations = field(default_factory=Annotations)
    transcripts: AnyPath | None = None
    time_rate: float = 1.0
    layouts: bool = True
    config: str | None = None
    split: str | None = None
    refresh: bool = False
    engine: str = "local"

    def manifest(self, path: AnyPath) -> Manifest:
        roles = {role: name for role, name in self.choices.items() if role != SEGMENTS}
        ending = self.annotations.ending if self.choices.get(SEGMENTS, SEGMENTS) == SEGMENTS else None
        return Manifest(
            path,
            self.encoding,
            self.access,
            self.skip,
            roles,
            self.root,
            ending,
            layouts=self.layouts,
            known_headers=HEADERS if self.layouts else (),
            split=self.split,
            transcripts=self.transcripts,
            time_rate=self.time_rate,
            refresh=self.refresh,
        )


def view_of_source(given: Any, options: Options) -> View:
    """The rows of paths, or of an object in memory. It warns of whatever their indexes leave out."""
    if isinstance(given, str | os.PathLike):
        given = [given]
    are_paths = is_list(given) and len(given) > 0 and all(isinstance(one, str | os.PathLike) for one in given)
    is_on_hub = are_paths and len(given) == 1 and hub.is_dataset(given[0]) and not callable(options.format)
    if options.config is not None and not is_on_hub:
        raise SettingError("config= is for a dataset on the Hugging Face hub, given as hf://datasets/OWNER/NAME.")
    if is_on_hub:
        tables, options = _on_hub(given[0], options)
    elif callable(options.format):
        if not are_paths:
            raise SettingError("a function as format= reads a path. For rows that you have, leave format= out.")
        paths = [path for pattern in given for path in expanded(pattern, options.access)]
        tables = [_of_own_format(options.manifest(path), OwnFormat(options.format)) for path in paths]
    elif are_paths:
        found = find_manifests(given, options.format, options.access, options.manifest)
        tables = _of_formats(found, options.engine)
    else:
        tables = [_of_object(options.manifest(Path("dataset")), given)]
    if options.engine != "local":
        tables = [replace(table, engine=options.engine) for table in tables]
    for table in tables:
        _warn_of_omissions(table)
    if options.annotations.ending is not None and (column := options.choices.get(SEGMENTS, SEGMENTS)):
        tables = [with_segments_in(table, column, is_chosen=SEGMENTS in options.choices) for table in tables]
    if options.annotations.files:
        tables = annotated(tables, options.annotations, options.encoding, skip=options.skip)
    if options.layouts:
        tables = [with_text_files(table, options.encoding) for table in tables]
    for doubt in (doubt for table in tables[:_DOUBTED_TABLES] for doubt in doubts_about(table)):
        warn(f"{doubt.place.file}: {redacted(doubt.cause)}", DoubtWarning)
    view = View(aligned(tables))
    return view if options.split is None else rows_of_split(view, options.split)


def _on_hub(url: str, options: Options) -> tuple[list[Table], Options]:
    """The tables of a dataset's split, and the options that are still to be applied."""
    paths, split = hub.shards_of(url, options.config, options.split, options.access)
    if split is None:
        found = find_manifests(
            [address_of(paths[0])], str(options.format or "") or None, options.access, options.manifest
        )
        return _of_formats(found, options.engine), options
    manifest = options.manifest(paths[0])
    manifest.parts = paths
    manifest.title = "/".join(filter(None, [url.rstrip("/"), options.config, split]))
    return _of_formats([(manifest, paths[0].suffix[1:])], options.engine), replace(options, split=None)


class _Opening(NamedTuple):
    """A manifest whose index is still to be found or built."""

    indexing: Indexing
    versions: Mapping[str, Version]
    """Those of its shards. They are taken first, so that one which changes meanwhile is refused and not misread."""

    @classmethod
    def of(cls, manifest: Manifest, format: str, sources: Sources, read: Read, shards: Sequence[AnyPath] = ()) -> Self:
        versions = versions_of([*shards, *(file for file in sources.files if file.suffix.lower() in SHARD_SUFFIXES)])
        return cls(Indexing.of(manifest, sources, read, address_of(manifest.path), format, manifest.encoding), versions)

    def table(self) -> Table:
        manifest = self.indexing.manifest
        path = manifest.path
        index = self.indexing.index()
        written = path.stat().st_mtime_ns if isinstance(path, Path) else (path.facts or {}).get("mtime")
        local = tuple(file for file in (path, *self.indexing.sources.files) if isinstance(file, Path))
        return replace(_table(manifest, index, str(written), self.versions), sources=local)


def _of_formats(found: Iterable[tuple[Manifest, str]], engine: str) -> list[Table]:
    """The table of each manifest, given with the name of its format."""
    openings = []
    for manifest, name in found:
        format = with_layouts(FORMATS[name], name)
        listing = key_of(list(manifest.files), list(map(address_of, manifest.parts)), format.listing(manifest))
        sources = Sources(format.sources(manifest), listing)
        openings.append(_Opening.of(manifest, name, sources, format.read, format.shards(manifest)))
    build_in_parallel([opening.indexing for opening in openings], engine)
    return [opening.table() for opening in openings]


def _of_own_format(manifest: Manifest, format: OwnFormat) -> Table:
    if not manifest.path.exists():
        raise SettingError(f"{manifest.path}: no such file or folder.")
    if manifest.path.is_dir() and not is_web(address_of(manifest.path)):
        manifest.files = files_under(manifest.path)
    sources = Sources([*format.sources(manifest), *transcript_files(manifest)], format.digest(manifest))
    return _Opening.of(manifest, format.name, sources, lambda own: with_transcripts(own, format.read(own))).table()


def _of_object(manifest: Manifest, given: Any) -> Table:
    if isinstance(given, Iterator) and not hasattr(given, "read"):
        given = list(given)
    has_rows = is_list(given) and any(isinstance(row, Row) for row in given)
    digest, read = in_memory.read(list(map(_with_cut, given)) if has_rows else given)
    sources = Sources(transcript_files(manifest), digest)
    indexing = Indexing.of(
        manifest, sources, lambda own: with_transcripts(own, as_known_tables(own, read(own))), digest
    )
    table = _table(manifest, indexing.index(), "", {})
    if manifest.given_root is None and has_rows:
        return _with_roots_of(given, table)
    return table


def _with_cut(row: Any) -> Any:
    """A row with the column that it does not list, by which its other files are cut in step with it."""
    cut = row._cut() if isinstance(row, Row) else None
    return row if cut is None else {**row, CUT: cut}


def _table(manifest: Manifest, index: Path, written: str, versions: Mapping[str, Version]) -> Table:
    """The table of an index. Probed durations are kept for its root and the time when the manifest was `written`."""
    file = ArrowFile(index)
    values = file.columns()
    summary = Summary.of(file.contents)
    root = manifest.given_root
    if root is None:
        root = roots.found_root(manifest.home, [summary.root, *summary.other_roots], summary.relative_paths)
    durations = index.with_name(f"{index.stem}-{key_of(root, written)}.npy")
    access = replace(manifest.access, edition=durations.stem, versions=versions)

    table_roots: Roots
    if isinstance(root, str):
        folders = [root]
        table_roots = Root(root, access)
    elif SOURCE in summary.columns:
        folders = list(root.values())
        table_roots = PickedRoots(values[SOURCE], {source: Root(folder, access) for source, folder in root.items()})
    else:
        raise SettingError(f"root= is a dict of folders by source, but the corpus has no {SOURCE!r} column.")

    table = Table(
        name=_name(manifest, summary),
        size=file.contents.num_rows,
        values=values,
        columns=tuple(summary.columns),
        names=summary.aliases | {column: column for column in summary.columns},
        end=_end_column(summary),
        access=access,
        roots=table_roots,
        slow=summary.urls or any(summary.group_bytes) or any(map(protocol_of, folders)),
        prepared=summary.prepared,
        durations=Measure(durations, file.contents.num_rows, values["duration"]),
        content=key_of(index.parent.name, index.name),
        summary=summary,
        overshoot_seconds=summary.overshoot_seconds,
        corrections=(_LAYOUT_CORRECTION.format(", ".join(summary.known_as)),) if summary.known_as else (),
    )
    if table.prepared and _chooses_other_audio(manifest.choices):
        return prepared.outdated(table, list(table.prepared))
    return table


def _name(manifest: Manifest, summary: Summary) -> str:
    """How messages name the manifest. A format may number the rows by the lines of a file beside it."""
    if manifest.parts or not summary.title:
        return manifest.name
    return str(manifest.path.with_name(Path(summary.title).name))


def _end_column(summary: Summary) -> str | None:
    """None where the manifest has an `end` that was declared to be no end of a segment."""
    if summary.roles["end"]:
        return summary.roles["end"][0]
    return None if "end" in summary.columns else "end"


def _chooses_other_audio(choices: Mapping[str, str | None]) -> bool:
    """Whether `columns=` gives the rows of a prepared corpus other clips than they were prepared from."""
    return any(choices.get(role) not in (None, role) for role in ("audio", "start", "end", "channel"))


def _with_roots_of(rows: Sequence[Any], table: Table) -> Table:
    """`table`, which was indexed from `rows`, with the roots that they have in their own corpora."""
    given_names = {role: names[0] for role, names in table.summary.roles.items() if names}
    with_own_roots = {column for row in rows if isinstance(row, Row) for column in row._table.own_roots}

    def roots_of(name: str) -> Roots:
        each = [row._table.root(row._number, name) if isinstance(row, Row) else table.roots.at(0) for row in rows]
        if table.access.options:
            accesses = {own: replace(table.access, versions=own.versions) for own in {root.access for root in each}}
            each = [Root(root.folder, accesses[root.access]) for root in each]
        if len(set(each)) == 1:
            return each[0]
        return PickedRoots(table.values[LINE], {str(line): root for line, root in enumerate(each, 1)})

    names = {column: given_names.get(column, column) for column in table.columns}
    origins = {row._table for row in rows if isinstance(row, Row)}
    return replace(
        table,
        roots=roots_of(""),
        own_roots={column: roots_of(name) for column, name in names.items() if name in with_own_roots},
        slow=table.slow or any(origin.slow for origin in origins),
        durations=Measure(
            table.cache_file(".npy", sorted(str(origin.durations.file) for origin in origins)),
            table.size,
            table.durations.stated_column,
        ),
    )


def _warn_of_omissions(table: Table) -> None:
    summary = table.summary
    for note in summary.notes:
        warn(note)
    if summary.failed_rows:
        warn(summary.failed_rows, FailedRowsWarning)
    if summary.skipped:
        first = "".join(f"\n  {fault}" for fault in summary.faults[:_SHOWN_FAULTS])
        message = f"{table.name}: bad rows left out: {summary.skipped:,}. The first:{first}"
        warn(message, BadLinesWarning)
