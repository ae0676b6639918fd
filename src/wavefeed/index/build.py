"""Writing a manifest's rows as one Arrow file, in memory that does not grow with the manifest."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from wavefeed.errors import Error
from wavefeed.index.fields import SCHEMA, BadRows, Fields
from wavefeed.index.sealing import Sealer
from wavefeed.index.values import CommonType, converted, to_array
from wavefeed.manifests import conversations as messages
from wavefeed.manifests.chunk import GROUP, NAME, Chunk, listed
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roles import Roles, usual_form
from wavefeed.storage.addresses import is_command, is_relative, parse
from wavefeed.storage.pipes import understood

VERSION = 5  # part of every index's name: raise it whenever a manifest would be indexed differently
_SAMPLE_PATHS = 32
_SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True)
class Summary:
    """What an index says about itself."""

    columns: list[str]
    aliases: dict[str, str]
    """The manifest's names for the columns that have a role, and plain spellings of the others."""
    relative_paths: list[str]
    """Some audio paths, by which to find the root."""
    root: str
    """The folder that the manifest names for its audio, or ""."""
    notes: list[str]
    skips: bool
    """Whether bad rows are left out."""
    skipped: int
    faults: list[tuple[int, str]]
    """The line and the message for the first of the rows that were skipped."""
    title: str
    """What the rows' line numbers count in, if that is not the manifest."""
    group_bytes: list[int]
    """For each group of rows in a shard, the bytes that are read whole for any of them."""
    sealed: list[str]
    """The columns that hold secrets."""
    urls: bool
    prepared: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, table: pa.Table) -> "Summary":
        return cls(**json.loads(table.schema.metadata[b"wavefeed"]))


def read_index(path: Path) -> pa.Table:
    try:
        with pa.memory_map(str(path)) as mapping:  # the pages outlive it, and take up no file descriptor
            return pa.ipc.open_file(mapping).read_all()
    except (OSError, pa.ArrowInvalid) as error:
        raise Error(f"{path}: the index cannot be read ({error}). Delete it, and open the corpus again.") from None


def write_index(out: BinaryIO, manifest: Manifest, chunks: Iterable[Chunk], sealer: Sealer, scratch: Path) -> None:
    """A column may appear or change type in any chunk, so chunks wait in a file in `scratch` until all are seen."""
    roles, paths = Roles(manifest.name, manifest.choices), list[str]()
    types = defaultdict[str, CommonType](CommonType)
    with tempfile.TemporaryFile(dir=scratch) as spill:
        ends = [0]
        for chunk in _read_ahead(iter(chunks)):
            if (batch := _batch(manifest, chunk, roles)) is None:
                continue
            arrays = {name: sealer.column(name, batch[name]) for name in batch.schema.names}
            for name, array in arrays.items():
                types[name].include(array)
            if len(paths) < _SAMPLE_PATHS:
                paths += islice(_relative_files(chunk, batch), _SAMPLE_PATHS)
            with pa.ipc.new_stream(spill, batch.schema) as writer:
                writer.write_batch(pa.record_batch(arrays))
            ends.append(spill.tell())
        if not types and manifest.faults:
            raise Error(
                f"{min(manifest.faults, key=lambda fault: fault.place.line)}\nAll {manifest.skipped:,} rows are bad, so none is left."
            )
        if not types:
            raise Error(f"{manifest.path}: the manifest has no rows.")
        roles.check_choices()

        aliases = {name: role for role, names in roles.names.items() for name in names if role in SCHEMA.names}
        others = [name for name in types if name not in (*SCHEMA.names, GROUP)]
        aliases = {usual_form(name): name for name in others if usual_form(name) not in types} | aliases
        columns = [role for role in SCHEMA.names if role in ("id", "duration") or roles.names.get(role)]
        summary = Summary(
            columns + others,
            aliases,
            paths,
            sealer.text("", manifest.root),
            manifest.notes,
            manifest.skip,
            manifest.skipped,
            sorted((fault.place.line, str(fault)) for fault in manifest.faults),
            manifest.title,
            manifest.group_bytes,
            sorted(sealer.sealed),
            sealer.found_urls,
            manifest.prepared,
        )
        schema = pa.schema({name: kind.type for name, kind in types.items()}, {"wavefeed": json.dumps(asdict(summary))})
        spill.seek(0)
        with pa.ipc.new_file(out, schema) as writer:
            for start, end in pairwise(ends):
                writer.write_batch(_widened(pa.ipc.open_stream(spill.read(end - start)).read_next_batch(), schema))
    pa.default_memory_pool().release_unused()


def _read_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Parse each chunk while the one before it is checked and written. Arrow does both without the GIL."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = thread.submit(next, chunks, None)
            yield chunk


def _batch(manifest: Manifest, chunk: Chunk, roles: Roles) -> pa.RecordBatch | None:
    """The chunk's good rows, if it has any."""
    roles.update(chunk)
    while chunk.lines:
        try:
            return _whole_batch(manifest, chunk, roles)
        except BadRows as bad:
            for row in bad.rows:
                manifest.fault(chunk.lines[row], bad.message(row))
            chunk = chunk.only(sorted(set(range(len(chunk.lines))) - set(bad.rows)))
    return None


def _whole_batch(manifest: Manifest, chunk: Chunk, roles: Roles) -> pa.RecordBatch:
    taken = {name for role, names in roles.names.items() for name in names if role in SCHEMA.names}
    try:
        arrays = Fields(chunk, roles).arrays()
        for name, column in chunk.columns.items():
            if name not in taken and name != NAME:
                arrays[f"original_{name}" if name in SCHEMA.names else name] = to_array(column)
        return pa.record_batch(arrays)
    except UnicodeEncodeError:
        cells = zip(*map(listed, chunk.columns.values()), strict=True)
        found = (_SURROGATE.search(json.dumps(values, ensure_ascii=False, default=str)) for values in cells)
        if not (halves := {row: half[0] for row, half in enumerate(found) if half}):
            raise Error(f"{manifest.name}: a column's name is not {manifest.encoding} text. Pass encoding=.") from None
        raise BadRows(list(halves), lambda row: _not_text(manifest, halves[row])) from None


def _not_text(manifest: Manifest, half: str) -> str:
    if manifest.skip and "\udc80" <= half <= "\udcff":
        return f"the byte {ord(half) - 0xDC00:#x} is not {manifest.encoding} text. Mend it, or pass encoding=."
    return f"{half!a} is half of a character. Mend or remove it."


def _relative_files(chunk: Chunk, batch: pa.RecordBatch) -> Iterator[str]:
    clips = (
        path for turns in listed(chunk.columns.get(messages.COLUMN, [])[:1000]) for path in messages.clip_paths(turns)
    )
    locations = chain((location.as_py() for location in batch["audio"][:1000].drop_null()), clips)
    files = (
        pipe.file if is_command(location) and (pipe := understood(location)) else location for location in locations
    )
    return (parse(file).file for file in files if is_relative(file))


def _widened(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    have = dict(zip(batch.schema.names, batch.columns, strict=True))
    return pa.record_batch(
        [converted(have[f.name], f.type) if f.name in have else pa.nulls(len(batch), f.type) for f in schema], schema
    )
