"""Writing a manifest's rows as one Arrow file. Memory use does not grow with the manifest."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import fields, replace
from itertools import chain, islice
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.errors import Error, redacted
from wavefeed.index import urls
from wavefeed.index.column_file import Scratch, widened
from wavefeed.index.fields import RoleColumns
from wavefeed.index.role_values import BadValues
from wavefeed.index.schema import SCHEMA, IndexSummary
from wavefeed.index.values import CommonType, to_array
from wavefeed.limits import COLUMNS
from wavefeed.manifests import conversations
from wavefeed.manifests.chunk import HIDDEN_PREFIX, NAME, Chunk, listed
from wavefeed.manifests.manifest import Manifest, ManifestFacts
from wavefeed.manifests.roles import Roles, normalized_name, with_original_names
from wavefeed.manifests.tracks import TRACKS, paths_in_tracks
from wavefeed.storage.addresses import is_command, is_relative, parse, without_root_variable
from wavefeed.storage.cache import make_readable
from wavefeed.storage.pipes import as_pipe, parse_pipe

_BATCH_BYTES = 1 << 24
_MAX_ORIGINS = 16
_SAMPLE_PATHS = 32
_SAMPLED_ROWS = 1000
_ABSOLUTE_LOCATION = r"^(/|\w+://)[^|]*$"  # but not a pipe, whose file may be relative
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def write_index(out: BinaryIO, manifest: Manifest, chunks: Iterable[Chunk]) -> None:
    """Write the index to the private file `out`. Other users get access unless a URL has a login or a query.

    A column may appear or change its type in any chunk, so the chunks wait in a scratch file until all are read.
    """
    builder = _SchemaBuilder(manifest)
    with closing(Scratch(out)) as scratch:
        for chunk in _read_ahead(map(_with_audio_lists_moved, chunks)):
            batch = _good_rows(manifest, chunk, builder.roles)
            if batch is not None:
                builder.include(chunk, batch)
                scratch.add(batch)

        schema = builder.schema()
        if not builder.has_secrets():
            make_readable(out)
        with pa.ipc.new_file(out, schema) as writer:
            for table in _joined(
                widened(batch, schema, id=builder.duplicate_ids.unique_ids(batch)) for batch in scratch
            ):
                writer.write_table(table)


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yield the same rows in fewer batches. Each batch costs memory and time in every process that opens the index."""
    waiting = []
    size = 0
    for batch in batches:
        waiting.append(batch)
        size += batch.nbytes
        if size >= _BATCH_BYTES:
            yield pa.Table.from_batches(waiting).combine_chunks()
            waiting = []
            size = 0
    if waiting:
        yield pa.Table.from_batches(waiting).combine_chunks()


class _SchemaBuilder:
    """Collects the column types and the summary of an index, chunk by chunk."""

    def __init__(self, manifest: Manifest) -> None:
        self.roles = Roles(manifest.name, manifest.choices)
        self.duplicate_ids = urls.DuplicateIds()
        self._manifest = manifest
        self._types = defaultdict[str, CommonType](CommonType)
        self._relative_paths: list[str] = []
        self._urls = False
        self._secrets = False
        self._origins: set[str] = set()

    def include(self, chunk: Chunk, batch: pa.RecordBatch) -> None:
        self.duplicate_ids.include(batch)
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            if name != urls.QUERY:
                self._types[name].include(array)
            if urls.has_urls(array):
                self._urls = True
                self._secrets = self._secrets or urls.has_secrets(array)
                if name == "audio" and len(self._origins) < _MAX_ORIGINS:
                    self._origins |= urls.origins_in(array)
        if len(self._types) > COLUMNS:
            raise Error(
                f"{self._manifest.name}: the manifest is past the limit of {COLUMNS:,} columns. "
                "Put related values into one nested object in each row."
            )
        if len(self._relative_paths) < _SAMPLE_PATHS:
            self._relative_paths += islice(_relative_files(chunk, batch), _SAMPLE_PATHS)

    def has_secrets(self) -> bool:
        return self._secrets or redacted(self._manifest.root) != self._manifest.root

    def schema(self) -> pa.Schema:
        """Return the index's schema, with the summary as metadata. Call this after the last chunk."""
        manifest = self._manifest
        manifest.problems.sort(key=lambda problem: problem.place.line)
        if not self._types and manifest.problems:
            first = manifest.problems[0]
            cause = f"{first.cause}\nAll {manifest.skipped:,} rows are bad, so none is left."
            raise replace(first, cause=cause).as_error()
        if not self._types:
            raise Error("\n".join([f"{manifest.path}: the manifest has no rows.", *_notes_on_dropped(manifest)]))
        self.roles.check_choices()
        return pa.schema({name: kind.type for name, kind in self._types.items()}, self._summary().as_metadata())

    def _summary(self) -> IndexSummary:
        manifest = self._manifest
        roles = self.roles.names
        with_roles = [role for role in SCHEMA.names if role in ("id", "duration") or roles.get(role)]
        others = [name for name in self._types if name not in SCHEMA.names and not name.startswith(HIDDEN_PREFIX)]
        spellings = {normalized_name(name): name for name in others if normalized_name(name) not in self._types}
        facts = {field.name: vars(manifest)[field.name] for field in fields(ManifestFacts)}
        return replace(
            IndexSummary(**facts),
            columns=with_roles + others,
            roles=roles,
            aliases=spellings | _names_with_roles(self.roles),
            relative_paths=self._relative_paths,
            declared=list(manifest.choices),
            left_out_notes=list(_notes_on_dropped(manifest)),
            skips=manifest.skip,
            urls=self._urls,
            origins=sorted(self._origins)[:_MAX_ORIGINS],
        )


def _notes_on_dropped(manifest: Manifest) -> Iterator[str]:
    for what, (count, first) in manifest.dropped_counts.items():
        hint = " Pass layouts=False to read the files without the rules for this corpus." if manifest.known_as else ""
        yield f"{manifest.name}: {what} are left out: {count:,}, such as {redacted(first)}.{hint}"


def _read_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Parse the next chunk in a thread while the current one is checked and written. Arrow releases the GIL."""
    with ThreadPoolExecutor(1) as thread:
        pending = thread.submit(next, chunks, None)
        while (chunk := pending.result()) is not None:
            pending = thread.submit(next, chunks, None)
            yield chunk


def _good_rows(manifest: Manifest, chunk: Chunk, roles: Roles) -> pa.RecordBatch | None:
    """Return the chunk's good rows, or None if it has none. Report the bad rows to the manifest."""
    roles.update(chunk)
    while chunk.lines:
        role_columns = RoleColumns(chunk, roles, manifest.time_rate)
        try:
            return pa.record_batch(role_columns.arrays() | _other_arrays(chunk, roles) | role_columns.ends_in_seconds())
        except BadValues as bad:
            bad_rows = bad.rows
            for row in bad_rows:
                manifest.report_bad_row(chunk.lines[row], role_columns.cause(row, bad), row_id=role_columns.label(row))
        except UnicodeEncodeError:
            bad_rows = _report_broken_text(manifest, chunk)
        chunk = manifest.without_rows(chunk, bad_rows)
    return None


def _names_with_roles(roles: Roles) -> dict[str, str]:
    """Return the role under which the index stores each column of the manifest. `end` stays an ordinary column."""
    return {name: role for role, names in roles.names.items() for name in names if role in SCHEMA.names}


def _other_arrays(chunk: Chunk, roles: Roles) -> dict[str, pa.Array]:
    taken = {NAME, *_names_with_roles(roles)}
    others = {name: to_array(column) for name, column in chunk.columns.items() if name not in taken}
    return with_original_names(others, SCHEMA.names.__contains__)


def _report_broken_text(manifest: Manifest, chunk: Chunk) -> list[int]:
    """Report the rows that hold an invalid byte or a lone surrogate, and return their positions."""
    bad_rows = []
    for row, values in enumerate(zip(*map(listed, chunk.columns.values()), strict=True)):
        found = _SURROGATE.search(json.dumps(values, ensure_ascii=False, default=str))
        if not found:
            continue
        half = found[0]
        if manifest.skip and "\udc80" <= half <= "\udcff":
            cause = f"the byte {ord(half) - 0xDC00:#x} is not {manifest.encoding} text. Fix it, or pass encoding=."
        else:
            cause = f"{half!a} is half of a character (a lone surrogate). Fix or remove it."
        manifest.report_bad_row(chunk.lines[row], cause)
        bad_rows.append(row)
    if not bad_rows:
        raise Error(f"{manifest.name}: a column's name is not {manifest.encoding} text. Pass encoding=.") from None
    return bad_rows


def _paths_in_conversations(chunk: Chunk) -> Iterator[str]:
    if conversations.may_hold_conversation(chunk.columns):
        for column in (*conversations.TURN_COLUMNS, *conversations.PART_COLUMNS, "audios", "sound"):
            for cell in listed(chunk.columns.get(column, [])[:_SAMPLED_ROWS]):
                if isinstance(cell, str) and column in conversations.PART_COLUMNS:
                    cell = [{"role": "user", "content": cell}]
                yield from conversations.clip_paths([cell] if isinstance(cell, str) and "." in cell else cell)


def _with_audio_lists_moved(chunk: Chunk) -> Chunk:
    """Move the lists of clips that conversations have in `audio` to `audios`. A row has only one `audio`."""
    if "audio" not in chunk.columns or not conversations.may_hold_conversation(chunk.columns):
        return chunk
    audio = listed(chunk.columns["audio"])
    if "audios" in chunk.columns or not any(isinstance(cell, list) for cell in audio):
        return chunk
    lists = [cell if isinstance(cell, list) else None for cell in audio]
    return chunk.with_columns({"audio": [None if isinstance(cell, list) else cell for cell in audio], "audios": lists})


def _relative_files(chunk: Chunk, batch: pa.RecordBatch) -> Iterator[str]:
    """Yield the relative paths of the audio files of the first rows."""
    locations = batch["audio"][:_SAMPLED_ROWS]
    of_rows = locations.filter(pc.invert(pc.match_substring_regex(locations, _ABSOLUTE_LOCATION))).to_pylist()
    of_tracks = (
        path for cell in listed(chunk.columns.get(TRACKS, [])[:_SAMPLED_ROWS]) for path in paths_in_tracks(cell)
    )
    for location in chain(of_rows, of_tracks, _paths_in_conversations(chunk)):
        location = as_pipe(without_root_variable(location))
        pipe = parse_pipe(location) if is_command(location) else None
        file = pipe.file if pipe else location
        if is_relative(file):
            yield parse(file).file
