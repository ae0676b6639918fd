"""JSON Lines: one object a line, as FunASR, NeMo and WeNet write it."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from wavefeed.corpus.manifest import Chunk, Format, Manifest, blocks_of

_PLAIN_TYPES = {
    frozenset(): pa.null(),
    frozenset({str}): pa.string(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}
_EXACT_INTEGERS = 2**53


def _recognises(path: Path, first_line: str) -> bool:
    return first_line.startswith("{") or not {".jsonl", ".json", ".ndjson"}.isdisjoint(path.suffixes)


def _read(manifest: Manifest) -> Iterator[Chunk]:
    """Python's parser defines the result. Arrow's, which is several times faster, takes each passage that has only the
    plain columns and types that Python has seen so far: left to guess types, it would turn text into dates."""
    seen: dict[str, frozenset[type]] = {}
    schema = None
    for first, passage in manifest.passages():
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
    decode, kept, texts, rows = json.JSONDecoder().raw_decode, [], [], list[dict[str, Any]]()
    for number, text in zip(numbers, objects, strict=True):
        try:
            row, end = decode(text)
            if end < len(text):
                raise json.JSONDecodeError("More follows the first value", text, end)
            if type(row) is not dict:
                raise ValueError("The value is not an object")
        except (ValueError, RecursionError) as error:
            manifest.fault(
                number,
                f"bad JSON line: {str(error).replace('line 1 ', '')}. "
                "Each line must hold one whole object: mend or remove it.",
            )
            continue
        kept.append(number)
        texts.append(text)
        rows.append(row)
    names = dict.fromkeys(chain.from_iterable(rows))
    return Chunk(kept, {name: [row.get(name) for row in rows] for name in names}, partial(_as_typed, lambda: texts))


def _as_typed(lines: Callable[[], list[str]], row: int, column: str) -> str:
    return str(json.loads(lines()[row], parse_float=str, parse_int=str, parse_constant=str)[column])


FORMAT = Format(_recognises, _read)
