"""Writing a manifest's rows as one Arrow file, in memory that does not grow with the manifest."""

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
from wavefeed.index.fields import Fields
from wavefeed.index.role_values import BadValues
from wavefeed.index.schema import SCHEMA, Summary
from wavefeed.index.values import CommonType, to_array
from wavefeed.limits import COLUMNS
from wavefeed.manifests import conversations
from wavefeed.manifests.chunk import HIDDEN_PREFIX, NAME, Chunk, listed
from wavefeed.manifests.manifest import Findings, Manifest
from wavefeed.manifests.roles import Roles, usual_form, with_original_names
from wavefeed.manifests.tracks import TRACKS, paths_in_tracks
from wavefeed.storage.addresses import is_command, is_relative, parse, without_root_variable
from wavefeed.storage.cache import share
from wavefeed.storage.pipes import as_pipe, understood

_BATCH_BYTES = 1 << 24
_MOST_ORIGINS = 16
_SAMPLE_PATHS = 32
_SAMPLED_ROWS = 1000
_PLAINLY_ABSOLUTE = r"^(/|\w+://)[^|]*$"  # and no pipe, whose file may be relative
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def write_index(out: BinaryIO, manifest: Manifest, chunks: Iterable[Chunk]) -> None:
    """Write the index into `out`, a private file. That is shared unless a URL in it has a login or a query.

    A column may appear or change type in any chunk, so chunks wait in a scratch file until all are seen.
    """
    survey = _Survey(manifest)
    with closing(Scratch(out)) as scratch:
        for chunk in _read_ahead(map(_with_lists_of_clips_apart, chunks)):
            batch = _good_rows(manifest, chunk, survey.roles)
            if batch is not None:
                survey.include(chunk, batch)
                scratch.add(batch)

        schema = survey.schema()
        if not survey.has_secrets():
            share(out)
        with pa.ipc.new_file(out, schema) as writer:
            for table in _joined(widened(batch, schema, id=survey.namesakes.told_apart(batch)) for batch in scratch):
                writer.write_table(table)


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """The same rows in fewer batches. Each costs every process that opens the index some memory and time."""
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


class _Survey:
    """What is learnt about a manifest as its chunks go by."""

    def __init__(self, manifest: Manifest) -> None:
        self.roles = Roles(manifest.name, manifest.choices)
        self.namesakes = urls.Namesakes()
        self._manifest = manifest
        self._types = defaultdict[str, CommonType](CommonType)
        self._relative_paths: list[str] = []
        self._urls = False
        self._secrets = False
        self._origins: set[str] = set()

    def include(self, chunk: Chunk, batch: pa.RecordBatch) -> None:
        self.namesakes.include(batch)
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            if name != urls.QUERY:
                self._types[name].include(array)
            if urls.has_urls(array):
                self._urls = True
                self._secrets = self._secrets or urls.has_secrets(array)
                if name == "audio" and len(self._origins) < _MOST_ORIGINS:
                    self._origins |= urls.origins_in(array)
        if len(self._types) > COLUMNS:
            raise Error(
                f"{self._manifest.name}: it is past the limit of {COLUMNS:,} columns. Keep such values in one object."
            )
        if len(self._relative_paths) < _SAMPLE_PATHS:
            self._relative_paths += islice(_relative_files(chunk, batch), _SAMPLE_PATHS)

    def has_secrets(self) -> bool:
        return self._secrets or redacted(self._manifest.root) != self._manifest.root

    def schema(self) -> pa.Schema:
        """The index's columns and its summary, once all chunks have been included."""
        manifest = self._manifest
        manifest.faults.sort(key=lambda fault: fault.place.line)
        if not self._types and manifest.faults:
            first = manifest.faults[0]
            cause = f"{first.cause}\nAll {manifest.skipped:,} rows are bad, so none is left."
            raise replace(first, cause=cause).as_error()
        if not self._types:
            raise Error("\n".join([f"{manifest.path}: the manifest has no rows.", *_left_out(manifest)]))
        self.roles.check_choices()
        return pa.schema({name: kind.type for name, kind in self._types.items()}, self._summary().as_metadata())

    def _summary(self) -> Summary:
        manifest = self._manifest
        roles = self.roles.names
        with_roles = [role for role in SCHEMA.names if role in ("id", "duration") or roles.get(role)]
        others = [name for name in self._types if name not in SCHEMA.names and not name.startswith(HIDDEN_PREFIX)]
        spellings = {usual_form(name): name for name in others if usual_form(name) not in self._types}
        findings = {field.name: vars(manifest)[field.name] for field in fields(Findings)}
        return replace(
            Summary(**findings),
            columns=with_roles + others,
            roles=roles,
            aliases=spellings | _names_with_roles(self.roles),
            relative_paths=self._relative_paths,
            declared=list(manifest.choices),
            left_out_notes=list(_left_out(manifest)),
            skips=manifest.skip,
            urls=self._urls,
            origins=sorted(self._origins)[:_MOST_ORIGINS],
        )


def _left_out(manifest: Manifest) -> Iterator[str]:
    for what, (count, first) in manifest.left_out.items():
        plain = " With layouts=False, it is read as it stands." if manifest.known_as else ""
        yield f"{manifest.name}: {what} are left out: {count:,}, such as {redacted(first)}.{plain}"


def _read_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Parse each chunk while the one before it is checked and written. Arrow does both without the GIL."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = thread.submit(next, chunks, None)
            yield chunk


def _good_rows(manifest: Manifest, chunk: Chunk, roles: Roles) -> pa.RecordBatch | None:
    """The chunk's good rows, if it has any. The others are reported to the manifest."""
    roles.update(chunk)
    while chunk.lines:
        with_roles = Fields(chunk, roles, manifest.time_rate)
        try:
            return pa.record_batch(with_roles.arrays() | _other_arrays(chunk, roles) | with_roles.ends_in_seconds())
        except BadValues as bad:
            faulty = bad.rows
            for row in faulty:
                manifest.fault(chunk.lines[row], with_roles.cause(row, bad), row_id=with_roles.label(row))
        except UnicodeEncodeError:
            faulty = _report_broken_text(manifest, chunk)
        chunk = manifest.without_rows(chunk, faulty)
    return None


def _names_with_roles(roles: Roles) -> dict[str, str]:
    """The manifest's names that the index holds under a role's name. An end stays an ordinary column too."""
    return {name: role for role, names in roles.names.items() for name in names if role in SCHEMA.names}


def _other_arrays(chunk: Chunk, roles: Roles) -> dict[str, pa.Array]:
    taken = {NAME, *_names_with_roles(roles)}
    others = {name: to_array(column) for name, column in chunk.columns.items() if name not in taken}
    return with_original_names(others, SCHEMA.names.__contains__)


def _report_broken_text(manifest: Manifest, chunk: Chunk) -> list[int]:
    """Report the rows that hold a stray byte or half of a character, and return them."""
    faulty = []
    for row, values in enumerate(zip(*map(listed, chunk.columns.values()), strict=True)):
        found = _SURROGATE.search(json.dumps(values, ensure_ascii=False, default=str))
        if not found:
            continue
        half = found[0]
        if manifest.skip and "\udc80" <= half <= "\udcff":
            cause = f"the byte {ord(half) - 0xDC00:#x} is not {manifest.encoding} text. Mend it, or pass encoding=."
        else:
            cause = f"{half!a} is half of a character. Mend or remove it."
        manifest.fault(chunk.lines[row], cause)
        faulty.append(row)
    if not faulty:
        raise Error(f"{manifest.name}: a column's name is not {manifest.encoding} text. Pass encoding=.") from None
    return faulty


def _paths_in_conversations(chunk: Chunk) -> Iterator[str]:
    if conversations.may_be_among(chunk.columns):
        for column in (*conversations.TURN_COLUMNS, *conversations.PART_COLUMNS, "audios", "sound"):
            for cell in listed(chunk.columns.get(column, [])[:_SAMPLED_ROWS]):
                if isinstance(cell, str) and column in conversations.PART_COLUMNS:
                    cell = [{"role": "user", "content": cell}]
                yield from conversations.clip_paths([cell] if isinstance(cell, str) and "." in cell else cell)


def _with_lists_of_clips_apart(chunk: Chunk) -> Chunk:
    """A row has one `audio`. Where a conversation lists its clips under that name, they become its `audios`."""
    if "audio" not in chunk.columns or not conversations.may_be_among(chunk.columns):
        return chunk
    audio = listed(chunk.columns["audio"])
    if "audios" in chunk.columns or not any(isinstance(own, list) for own in audio):
        return chunk
    lists = [own if isinstance(own, list) else None for own in audio]
    return chunk.with_columns({"audio": [None if isinstance(own, list) else own for own in audio], "audios": lists})


def _relative_files(chunk: Chunk, batch: pa.RecordBatch) -> Iterator[str]:
    """The relative paths of the files that the first rows' audio lies in."""
    locations = batch["audio"][:_SAMPLED_ROWS]
    of_rows = locations.filter(pc.invert(pc.match_substring_regex(locations, _PLAINLY_ABSOLUTE))).to_pylist()
    of_tracks = (
        path for cell in listed(chunk.columns.get(TRACKS, [])[:_SAMPLED_ROWS]) for path in paths_in_tracks(cell)
    )
    for location in chain(of_rows, of_tracks, _paths_in_conversations(chunk)):
        location = as_pipe(without_root_variable(location))
        pipe = understood(location) if is_command(location) else None
        file = pipe.file if pipe else location
        if is_relative(file):
            yield parse(file).file
