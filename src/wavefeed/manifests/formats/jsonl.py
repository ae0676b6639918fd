"""JSON Lines: one object on each line, as FunASR, NeMo and WeNet write it."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import compress
from types import NoneType
from typing import Any

import pyarrow as pa

from wavefeed.manifests.chunk import Chunk, blocks_of, columns_of
from wavefeed.manifests.format import Format
from wavefeed.manifests.json_values import TOO_DEEP, check_nesting
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.json_lines import parsed_by_arrow
from wavefeed.storage.paths import AnyPath

_SUFFIXES = {".jsonl", ".json", ".ndjson"}
_SCALAR_TYPES = {  # a column's type in Arrow, by the types of its values in Python
    frozenset(): pa.null(),
    frozenset({str}): pa.string(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}
_decode = json.JSONDecoder().raw_decode


def _recognises(manifest: Manifest) -> bool:
    return manifest.first_line.startswith("{") or not _SUFFIXES.isdisjoint(manifest.path.suffixes)


def read(manifest: Manifest, file: AnyPath | None = None) -> Iterator[Chunk]:
    """Yield the rows of the manifest, or of another JSON Lines `file`.

    Python's parser defines the result. Arrow's parser is several times faster, and takes each passage that has only the
    scalar columns and types that Python has seen so far. Arrow must not guess types: it would turn text into dates.
    """
    seen_types: dict[str, frozenset[type]] = {}
    schema = None
    for first, passage in manifest.passages(file):
        table = parsed_by_arrow(passage, schema) if schema else None
        if table is not None:
            yield _chunk_of_table(table, first, passage)
            continue
        for numbers, objects in blocks_of(first, passage):
            chunk = chunk_of(manifest, numbers, objects)
            for name, values in chunk.columns.items():
                types = set(map(type, values)) - {NoneType}
                seen_types[name] = seen_types.get(name, frozenset()) | types
            yield chunk
        schema = _scalar_schema(seen_types)


def _scalar_schema(seen_types: dict[str, frozenset[type]]) -> pa.Schema | None:
    """Return the schema for columns that have held these types, or None unless each column has one scalar type."""
    if not all(types in _SCALAR_TYPES and name.isprintable() for name, types in seen_types.items()):
        return None
    return pa.schema({name: _SCALAR_TYPES[types] for name, types in seen_types.items()})


def _chunk_of_table(table: pa.Table, first: int, passage: str) -> Chunk:
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    lines = cache(partial(passage.split, "\n"))  # the passage is split only if a number is wanted as it was typed
    return Chunk(range(first, first + len(table)), columns, partial(_as_typed, lines))


def chunk_of(manifest: Manifest, numbers: Sequence[int], objects: list[str]) -> Chunk:
    """Parse JSON objects, and return the good ones as a chunk."""
    rows = [parsed(manifest, number, text) for number, text in zip(numbers, objects, strict=True)]
    is_good = [row is not None for row in rows]
    good_numbers = list(compress(numbers, is_good))
    good_texts = list(compress(objects, is_good))
    columns = columns_of(row for row in rows if row is not None)
    return Chunk(good_numbers, columns, partial(_as_typed, lambda: good_texts))


def parsed(manifest: Manifest, number: int, text: str, file: AnyPath | None = None) -> dict[str, Any] | None:
    """Return the object on a line, or None if the line is skipped."""
    try:
        row, end = _decode(text)
        if end < len(text):
            raise json.JSONDecodeError("More follows the first value", text, end)
        if type(row) is not dict:
            raise ValueError("The value is not an object")
        return check_nesting(row, text)
    except (ValueError, RecursionError) as error:
        reason = TOO_DEEP if isinstance(error, RecursionError) else str(error).replace("line 1 ", "")
        cause = f"bad JSON line: {reason}. Each line must hold one whole object. Fix or remove this line."
        manifest.report_bad_row(number, cause, file)
        return None


def _as_typed(lines: Callable[[], list[str]], row: int, column: str) -> str:
    """Return a number as the file spells it, such as "1.50" for an id that Python reads as 1.5."""
    with_numbers_as_text = json.loads(lines()[row], parse_float=str, parse_int=str, parse_constant=str)
    return str(with_numbers_as_text[column])


FORMAT = Format(read, _recognises, names_in_folder=("metadata.jsonl",))
