"""Building a table from an index."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow.compute as pc

from wavefeed.errors import Error, SettingError, redacted
from wavefeed.index import build
from wavefeed.index.column_file import write_columns
from wavefeed.index.role_values import checksums
from wavefeed.index.schema import KEY, LINE, IndexSummary
from wavefeed.manifests import roots
from wavefeed.manifests.chunk import HIDDEN_PREFIX
from wavefeed.manifests.manifest import Manifest
from wavefeed.opening.indexing import Indexing
from wavefeed.storage.addresses import protocol_of
from wavefeed.storage.cache import key_of
from wavefeed.storage.paths import address_of, needs_keys
from wavefeed.storage.versions import Version
from wavefeed.tables.column import BLOCK_ROWS, ArrowFile, Column
from wavefeed.tables.field import ROOT, Field, hidden
from wavefeed.tables.measure import Measure
from wavefeed.tables.probed_files import changes_since_probing
from wavefeed.tables.roots import SOURCE, PickedRoots, Root
from wavefeed.tables.row import Row
from wavefeed.tables.table import Origin, Table
from wavefeed.tables.view import ColumnBatch, View
from wavefeed.timeline.neighbours import has_segments, with_neighbour_record


def table_of(indexing: Indexing, versions: Mapping[str, Version] | None = None, home: str | None = None) -> Table:
    """Return the table of an index, and build the index if necessary.

    `versions` are the versions of the shards, for a manifest in files. `home` is a folder in which to look for the
    audio, for a manifest in memory.
    """
    manifest = indexing.manifest
    index = indexing.index()
    path = manifest.path
    manifest_stamp = ""
    files: tuple[Path, ...] = ()
    if versions is not None:
        manifest_stamp = str(path.stat().st_mtime_ns if isinstance(path, Path) else (path.facts or {}).get("mtime"))
        files = tuple(source for source in (path, *indexing.sources.files) if isinstance(source, Path))
    file = ArrowFile(index)
    table = _table(manifest, file, manifest_stamp, versions or {}, home)
    while changes := changes_since_probing(table):
        manifest_stamp = key_of(manifest_stamp, changes)
        table = _table(manifest, file, manifest_stamp, versions or {}, home)
    table = _with_query_keys(table.with_origin(files=files))
    summary = table.origin.summary
    if (summary.skipped or summary.left_out_notes) and has_segments(rows := View([table])):
        return with_neighbour_record(
            rows, _dropped_rows(rows, indexing), [problem.place.line for problem in summary.problems]
        )
    return table


def _table(
    manifest: Manifest, file: ArrowFile, manifest_stamp: str, versions: Mapping[str, Version], home: str | None
) -> Table:
    """Return the table of an index file. Probed durations are cached separately for each root and `manifest_stamp`."""
    summary = IndexSummary.of(file.contents)
    root = manifest.given_root or (home if home and protocol_of(home) else None)
    if root is None:
        named = [summary.root, *summary.other_roots]
        root = roots.find_root(Path(home) if home else manifest.home, named, summary.relative_paths)
    probed = file.path.with_name(f"{file.path.stem}-{key_of(root, manifest_stamp)}.npy")
    access = replace(
        manifest.access.for_audio_at(summary.origins, manifest.name), edition=probed.stem, versions=versions
    )

    columns = file.columns()
    listed = [name for name in summary.columns if not name.startswith(HIDDEN_PREFIX)]
    fields = {name: Field(columns[name], facts=summary.prepared.get(name)) for name in listed}
    for alias, name in summary.aliases.items():
        fields[name] = fields[name]._replace(aliases=(*fields[name].aliases, alias))
    fields |= {name: hidden(column) for name, column in columns.items() if name not in fields}
    fields["duration"] = fields["duration"]._replace(measure=Measure(probed, len(file.contents), columns["duration"]))
    by_source = {} if isinstance(root, str) else {source: Root(folder, access) for source, folder in root.items()}
    if isinstance(root, str):
        fields[ROOT] = hidden(Root(root, access))
    elif SOURCE in listed:
        fields[SOURCE] = fields[SOURCE]._replace(picks_root=True)
        fields[ROOT] = hidden(PickedRoots(columns[SOURCE], by_source))
    else:
        raise SettingError(f"root= is a dict of folders by source, but the corpus has no {SOURCE!r} column.")

    folders = [root] if isinstance(root, str) else list(root.values())
    is_remote = any(map(protocol_of, folders))
    urls = [
        *filter(protocol_of, [address_of(manifest.path), *folders]),
        *(f"{origin}://" for origin in summary.origins),
    ]
    is_named_by_title = summary.title and not manifest.parts  # a format may count the lines of a file beside it
    origin = Origin(
        name=str(manifest.path.with_name(Path(summary.title).name)) if is_named_by_title else manifest.name,
        access=access,
        summary=replace(summary, root=redacted(summary.root), relative_paths=[]),
        needs_keys=any(needs_keys(url, access) for url in urls),
        roots_by_source=by_source,
        end=next(iter(summary.roles["end"]), None if "end" in listed else "end"),
        is_slow=summary.urls or any(summary.group_bytes) or is_remote,
    )
    return Table(len(file.contents), origin, fields)


def _with_query_keys(table: Table) -> Table:
    """Return the table with keys that, like the ids, distinguish rows whose URLs differ only in their queries."""
    summary = table.origin.summary
    if not summary.urls or summary.roles["id"]:
        return table
    rows = View([table])
    hashed = r"#[0-9a-f]{16}$"

    def batches() -> Iterator[ColumnBatch]:
        for block in (
            rows.blocks(BLOCK_ROWS) if pc.any(pc.match_substring_regex(rows.values("id"), hashed)).as_py() else ()
        ):
            ids = block.array("id")
            keys = checksums(pc.replace_substring_regex(ids, ".*/", ""))
            yield {KEY: pc.if_else(pc.match_substring_regex(ids, hashed), keys, block.array(KEY))}

    keys = rows.cached_columns(["id"], [KEY], batches).columns().get(KEY)
    return table.with_fields({KEY: hidden(keys)._replace(former=table.column(KEY))}) if keys else table


def _dropped_rows(rows: View, indexing: Indexing) -> Table | None:
    """Return the audio and the times of the rows that were skipped in indexing, where those can be read."""
    manifest = indexing.manifest

    def write(out: BinaryIO) -> None:
        chunks = indexing.dropped_rows(out)
        lenient = replace(
            manifest.of_file(manifest.path), skip=True, choices=manifest.choices, time_rate=manifest.time_rate
        )
        try:
            build.write_index(out, lenient, chunks)
        except Error:  # none can be read
            write_columns(out, [])

    file = ArrowFile(rows.cached(".columns", [], ["dropped rows"], write, private=True))
    return _table(manifest, file, "", {}, None) if len(file.contents) else None


def with_roots_of(rows: Sequence[Any], table: Table) -> Table:
    """Return `table`, which was indexed from `rows`, with the root folder that each row had in its corpus."""
    access = table.origin.access
    given_names = {role: names[0] for role, names in table.origin.summary.roles.items() if names}
    tables = {row.table for row in rows if isinstance(row, Row)}

    def roots_of(name: str) -> Column:
        default = table.column(ROOT).at(0)
        row_roots: list[Root] = [
            row.table.roots(name).at(row.number) if isinstance(row, Row) else default for row in rows
        ]
        if access.options:
            accesses = {old: replace(access, versions=old.versions) for old in {root.access for root in row_roots}}
            row_roots = [Root(root.folder, accesses[root.access]) for root in row_roots]
        by_line = {str(line): root for line, root in enumerate(row_roots, 1)}
        return row_roots[0] if len(set(row_roots)) == 1 else PickedRoots(table.column(LINE), by_line)

    rooted = {name for old in tables for name, field in old.fields.items() if field.roots}
    names = {column: given_names.get(column, column) for column in table.columns}
    fields = {
        column: table.fields[column]._replace(roots=roots_of(name)) for column, name in names.items() if name in rooted
    }
    probed = table.cache_path(".npy", sorted(str(old.durations.file) for old in tables))
    durations = table.fields["duration"]._replace(measure=Measure(probed, table.size, table.durations.stated))
    table = table.with_origin(is_slow=any(source.origin.is_slow for source in (table, *tables)))
    return table.with_fields(fields | {ROOT: hidden(roots_of(ROOT)), "duration": durations})
