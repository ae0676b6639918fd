"""Turning the argument of `wavefeed.open` into a view. Each source's index is found or built, and becomes a table."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import and_
from pathlib import Path
from typing import Any

from wavefeed.columns.named_splits import rows_of_split
from wavefeed.errors import SettingError, is_list, log_note, warn
from wavefeed.export.in_memory import FRAME_ROOT, as_dicts
from wavefeed.index.cache import SHARD_SUFFIXES, Sources
from wavefeed.manifests import hub, roots
from wavefeed.manifests.annotations.files import AnnotationOptions
from wavefeed.manifests.annotations.segment import SEGMENTS
from wavefeed.manifests.detect import find_manifests
from wavefeed.manifests.formats import FORMATS, in_memory
from wavefeed.manifests.formats.custom import CustomFormat, ReadRows
from wavefeed.manifests.layouts.known import HEADERS
from wavefeed.manifests.layouts.reading import as_known_tables, with_layouts
from wavefeed.manifests.layouts.transcripts import transcript_files, with_transcripts
from wavefeed.manifests.manifest import Manifest
from wavefeed.opening.annotating import Annotations, annotated, with_files_that_rows_name, with_segments_in
from wavefeed.opening.indexing import Indexing, Read, build_in_parallel
from wavefeed.opening.misreadings import check_misreadings, correction_of
from wavefeed.opening.numbers import with_numbers
from wavefeed.opening.split_names import with_splits_of_files, with_splits_of_manifests
from wavefeed.opening.tables import table_of, with_roots_of
from wavefeed.opening.text_files import with_text_files
from wavefeed.problems import BadLinesWarning, FailedRowsWarning
from wavefeed.storage.access import Access
from wavefeed.storage.addresses import is_web
from wavefeed.storage.cache import key_of
from wavefeed.storage.paths import AnyPath, address_of, expanded, files_under, versions_of
from wavefeed.storage.readers import Readers, owner_and_team_at
from wavefeed.storage.versions import Version
from wavefeed.tables import prepared
from wavefeed.tables.row import Row
from wavefeed.tables.stored_fields import restored
from wavefeed.tables.table import Table, aligned
from wavefeed.tables.view import View

_SHOWN_PROBLEMS = 5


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

    @property
    def reading(self) -> AnnotationOptions:
        """The settings for reading annotation files. The segments that `columns=` names may be one of their tiers."""
        tier = self.choices.get(SEGMENTS)
        return AnnotationOptions(self.encoding, self.time_rate, None if tier == SEGMENTS else tier)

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
            tier=self.reading.tier if self.annotations.ending is not None else None,
            split=self.split,
            transcripts=self.transcripts,
            time_rate=self.time_rate,
            refresh=self.refresh,
        )


def view_of_source(given: Any, options: Options) -> View:
    """Return the rows of one or more paths, or of an object in memory. A warning counts any skipped rows."""
    if isinstance(given, str | os.PathLike):
        given = [given]
    elif isinstance(given, Iterator) and not hasattr(given, "read"):
        given = list(given)
    tables, remaining = _tables_of(given, options)
    while (correction := correction_of(tables)) and not (correction.time_rate and options.time_rate != 1):
        options = replace(
            options, choices=options.choices | correction.columns, time_rate=correction.time_rate or options.time_rate
        )
        tables, remaining = _tables_of(given, options)
    return _view_of(tables, remaining)


def _tables_of(given: Any, options: Options) -> tuple[list[Table], Options]:
    """Return the table of each manifest, and the options that are still to be applied."""
    are_paths = is_list(given) and len(given) > 0 and all(isinstance(item, str | os.PathLike) for item in given)
    is_on_hub = are_paths and len(given) == 1 and hub.is_dataset(given[0]) and not callable(options.format)
    if options.config is not None and not is_on_hub:
        raise SettingError("config= is for a dataset on the Hugging Face hub, given as hf://datasets/OWNER/NAME.")
    if is_on_hub:
        tables, options = _tables_on_hub(given[0], options)
    elif callable(options.format):
        if not are_paths:
            raise SettingError(
                "a function as format= reads a path. For rows that are already in memory, remove format=."
            )
        paths = [path for pattern in given for path in expanded(pattern, options.access)]
        tables = [_table_of_custom_format(options.manifest(path), CustomFormat(options.format)) for path in paths]
    elif are_paths:
        found = find_manifests(given, options.format, options.access, options.manifest)
        tables = _tables_of_manifests(found, options.engine)
    else:
        tables = [_table_of_object(options.manifest(Path("dataset")), given)]
    return tables, options


def _view_of(tables: list[Table], options: Options) -> View:
    opening = key_of([table.durations.identity for table in tables], options.split)
    tables = [table.with_origin(engine=options.engine, opening=opening) for table in tables]
    for table in tables:
        _warn_of_skipped_rows(table)
    if options.annotations.ending is not None and (column := options.choices.get(SEGMENTS, SEGMENTS)):
        tables = [with_segments_in(table, column, is_chosen=SEGMENTS in options.choices) for table in tables]
    if options.annotations.files:
        tables = annotated(tables, options.annotations, options.reading, skip=options.skip)
    elif options.layouts and SEGMENTS not in options.choices:
        tables = [with_files_that_rows_name(table, options.reading, skip=options.skip) for table in tables]
    if options.layouts:
        tables = [with_text_files(table, options.encoding) for table in with_splits_of_manifests(tables)]
    view = restored(View(aligned(check_misreadings(tables))))
    if any(options.choices.get(role) not in (None, role) for role in ("audio", "start", "end", "channel")):
        view = view.over(prepared.outdated(table, list(table.prepared)) for table in view.tables)
    return view if options.split is None else rows_of_split(view, options.split)


def _tables_on_hub(url: str, options: Options) -> tuple[list[Table], Options]:
    """Return the tables of a dataset's split, and the options that are still to be applied."""
    paths, split = hub.shards_of(url, options.config, options.split, options.access)
    if split is None:
        found = find_manifests(
            [address_of(paths[0])], str(options.format or "") or None, options.access, options.manifest
        )
        return _tables_of_manifests(found, options.engine), options
    manifest = options.manifest(paths[0])
    manifest.parts = paths
    manifest.title = "/".join(filter(None, [url.rstrip("/"), options.config, split]))
    return _tables_of_manifests([(manifest, paths[0].suffix[1:])], options.engine), replace(options, split=None)


def _indexing(
    manifest: Manifest, format: str, sources: Sources, read: Read, shards: Sequence[AnyPath] = ()
) -> tuple[Indexing, dict[str, Version]]:
    """Return a manifest's indexing and its shards' versions. Versions are read first, so a later change is an error."""
    versions = versions_of([*shards, *(file for file in sources.files if file.suffix.lower() in SHARD_SUFFIXES)])
    return Indexing.of(manifest, sources, read, address_of(manifest.path), format, manifest.encoding), versions


def _tables_of_manifests(found: Iterable[tuple[Manifest, str]], engine: str) -> list[Table]:
    """Return the table of each manifest. `found` pairs each manifest with the name of its format."""
    openings = []
    for manifest, name in found:
        format = with_layouts(FORMATS[name], name)
        listing = key_of(list(manifest.files), list(map(address_of, manifest.parts)), format.listing(manifest))
        sources = Sources(format.sources(manifest), listing)
        is_delimited = name == "csv" or (
            name == "folder" and any(file.suffix in (".csv", ".tsv") for file in sources.files)
        )
        openings.append((name, is_delimited, *_indexing(manifest, name, sources, format.read, format.shards(manifest))))
    build_in_parallel([indexing for _, _, indexing, _ in openings], engine)
    tables = []
    for name, is_delimited, indexing, versions in openings:
        manifest, table = indexing.manifest, table_of(indexing, versions)
        table = with_numbers(table, manifest) if is_delimited else table
        tables.append(with_splits_of_files(table, manifest, name) if manifest.layouts else table)
    return tables


def _table_of_custom_format(manifest: Manifest, format: CustomFormat) -> Table:
    if not manifest.path.exists():
        raise SettingError(f"{manifest.path}: no such file or folder.")
    if manifest.path.is_dir() and not is_web(address_of(manifest.path)):
        manifest.files = files_under(manifest.path)
    sources = Sources([*format.sources(manifest), *transcript_files(manifest)], format.digest(manifest))
    return table_of(
        *_indexing(manifest, format.name, sources, lambda opened: with_transcripts(opened, format.read(opened)))
    )


def _table_of_object(manifest: Manifest, given: Any) -> Table:
    view = given if isinstance(given, View) else None
    if view is not None:
        given = list(view.rows())
    has_rows = is_list(given) and any(isinstance(row, Row) for row in given)
    digest, read = in_memory.read(as_dicts(given, view) if has_rows else given)
    tables = {row.table for row in given if isinstance(row, Row)} if has_rows else set()

    def readers_at(copy: Path) -> Readers:
        return reduce(and_, (table.origin.readers_at(copy) for table in tables), owner_and_team_at(copy))

    sources = Sources(transcript_files(manifest), digest)
    indexing = Indexing.of(
        manifest,
        sources,
        lambda opened: with_transcripts(opened, as_known_tables(opened, read(opened))),
        digest,
        readers_at=readers_at,
    )
    table = table_of(indexing, home=given.attrs.get(FRAME_ROOT) if hasattr(given, "iloc") else None)
    table = table.with_sources_of(tables)
    return with_roots_of(given, table) if has_rows and manifest.given_root is None else table


def _warn_of_skipped_rows(table: Table) -> None:
    summary = table.origin.summary
    for note in summary.notes:
        log_note(note)
    for note in summary.left_out_notes:
        (warn if summary.skips else log_note)(note)
    if summary.failed_rows:
        warn(summary.failed_rows, FailedRowsWarning)
    if summary.skipped:
        first = "".join(f"\n  {problem}" for problem in summary.problems[:_SHOWN_PROBLEMS])
        message = f"{table.origin.name}: bad rows skipped: {summary.skipped:,}. The first:{first}"
        warn(message, BadLinesWarning)
