"""JSON Lines: one object a line, as FunASR, NeMo and WeNet write it."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import compress
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from wavefeed.manifests.chunk import Chunk, blocks_of, columns_of
from wavefeed.manifests.format import Format
from wavefeed.manifests.json_values import TOO_DEEP, check_nesting
from wavefeed.manifests.manifest import Manifest
from wavefeed.storage.paths import AnyPath

_PLAIN_TYPES = {
    frozenset(): pa.null(),
    frozenset({str}): pa.string(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}
_EXACT_INTEGERS = 2**53
_decode = json.JSONDecoder().raw_decode


def _recognises(manifest: Manifest) -> bool:
    return manifest.first_line.startswith("{") or not {".jsonl", ".json", ".ndjson"}.isdisjoint(manifest.path.suffixes)


def read(manifest: Manifest, file: AnyPath | None = None) -> Iterator[Chunk]:
    """Python's parser defines the result. Arrow's, which is several times faster, takes each passage that has only the
    plain columns and types that Python has seen so far: left to guess types, it would turn text into dates."""
    seen: dict[str, frozenset[type]] = {}
    schema = None
    for first, passage in manifest.passages(file):
        if schema and (table := _parsed_by_arrow(passage, schema)):
            columns = {name: table[name].combine_chunks() for name in schema.names}
            lines = cache(partial(passage.split, "\n"))
            yield Chunk(range(first, first + len(table)), columns, partial(_as_typed, lines))
            continue
        for numbers, objects in blocks_of(first, passage):
            chunk = chunk_of(manifest, numbers, objects)
            for name, values in chunk.columns.items():
                seen[name] = seen.get(name, frozenset()) | set(map(type, values)) - {NoneType}
            yield chunk
        plain = all(kinds in _PLAIN_TYPES and name.isprintable() for name, kinds in seen.items())
        schema = pa.schema({name: _PLAIN_TYPES[kinds] for name, kinds in seen.items()}) if plain else None


def _parsed_by_arrow(passage: str, schema: pa.Schema) -> pa.Table | None:
    """A row for each line, or None wherever Python's parser might find otherwise."""
    try:
        data = (passage if passage.endswith("\n") else passage + "\n").encode()
        octets = np.frombuffer(data, np.uint8)
        ends = np.flatnonzero(octets == ord("\n"))
        if (octets[ends - 1] != ord("}")).any() or (octets[np.append(0, ends[:-1] + 1)] != ord("{")).any():
            return None  # otherwise no object can span lines
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        table.validate(full=True)
    except (pa.ArrowException, UnicodeError, OverflowError):
        return None
    floats = (column for column in table.columns if column.type == pa.float64())
    rounded = any(pc.any(pc.invert(pc.less(pc.abs(column), _EXACT_INTEGERS))).as_py() for column in floats)
    return None if rounded or len(table) != len(ends) else table


def chunk_of(manifest: Manifest, numbers: Sequence[int], objects: list[str]) -> Chunk:
    """The rows that these JSON objects spell."""
    rows = [parsed(manifest, number, text) for number, text in zip(numbers, objects, strict=True)]
    good = [row is not None for row in rows]
    texts = list(compress(objects, good))
    return Chunk(
        list(compress(numbers, good)),
        columns_of(row for row in rows if row is not None),
        partial(_as_typed, lambda: texts),
    )


def parsed(manifest: Manifest, number: int, text: str, file: AnyPath | None = None) -> dict[str, Any] | None:
    """None for a line that is skipped."""
    try:
        row, end = _decode(text)
        if end < len(text):
            raise json.JSONDecodeError("More follows the first value", text, end)
        if type(row) is not dict:
            raise ValueError("The value is not an object")
        return check_nesting(row, text)
    except (ValueError, RecursionError) as error:
        cause = TOO_DEEP if isinstance(error, RecursionError) else str(error).replace("line 1 ", "")
        manifest.fault(
            number, f"bad JSON line: {cause}. Each line must hold one whole object: mend or remove it.", file
        )
        return None


def _as_typed(lines: Callable[[], list[str]], row: int, column: str) -> str:
    return str(json.loads(lines()[row], parse_float=str, parse_int=str, parse_constant=str)[column])


FORMAT = Format(read, _recognises, names_in_folder=("metadata.jsonl",))
