"""Reading JSON Lines with Arrow, where the result is certain to equal that of Python's parser."""

import json
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from wavefeed.manifests.manifest import Manifest
from wavefeed.storage.paths import AnyPath

_EXACT_INTEGERS = 2**53
_THREADS = 2
_LINES_FOR_TYPES = 200
_Result = TypeVar("_Result")


def nested_passages(
    manifest: Manifest, file: AnyPath, convert: Callable[[pa.Table], _Result | None] | None
) -> Iterator[tuple[int, str, _Result | None]]:
    """Yield (first line number, passage, result). The result is `convert` of the passage's Arrow table, or None.

    The types for Arrow come from Python's parser, which reads some lines of each passage that had no result. The first
    passage never has a result.
    """
    schema = None
    waiting: deque[tuple[int, str, Future[_Result | None]]] = deque()

    def attempt(passage: str, schema: pa.Schema | None) -> _Result | None:
        table = parsed_by_arrow(passage, schema) if schema and convert else None
        return convert(table) if convert and table is not None else None

    def oldest() -> tuple[int, str, _Result | None]:
        nonlocal schema
        first, passage, future = waiting.popleft()
        if future.result() is None and convert:
            schema = _with_types_in(passage, schema)
        return first, passage, future.result()

    with ThreadPoolExecutor(_THREADS) as threads:
        for first, passage in manifest.passages(file):
            waiting.append((first, passage, threads.submit(attempt, passage, schema)))
            if schema is None or len(waiting) > _THREADS:
                yield oldest()
        while waiting:
            yield oldest()


def _with_types_in(passage: str, schema: pa.Schema | None) -> pa.Schema | None:
    """Return the schema, widened to fit a sample of the passage's lines if that is possible."""
    lines = passage.split("\n")
    with suppress(ValueError, TypeError, OverflowError, RecursionError, pa.ArrowException):
        rows = [json.loads(line) for line in lines[:: max(1, len(lines) // _LINES_FOR_TYPES)] if line.strip()]
        found = pa.schema(pa.array(rows).type)
        return pa.unify_schemas([schema or found, found], promote_options="permissive")
    return schema


def parsed_by_arrow(passage: str, schema: pa.Schema) -> pa.Table | None:
    """Return a table with a row for each line, or None if Python's parser might give another result."""
    if not passage.endswith("\n"):
        passage += "\n"
    try:
        data = passage.encode()
        line_count = _count_lines_in_braces(data)
        if line_count is None:
            return None
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        table.validate(full=True)
    except (pa.ArrowException, UnicodeError, OverflowError):
        return None
    if len(table) != line_count or any(map(_may_be_rounded, table.columns)):
        return None
    return table


def _count_lines_in_braces(data: bytes) -> int | None:
    """Return the number of lines if each begins with "{" and ends with "}", so that no object spans lines."""
    octets = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(octets == ord("\n"))
    starts = np.append(0, ends[:-1] + 1)
    in_braces = (octets[starts] == ord("{")).all() and (octets[ends - 1] == ord("}")).all()
    return len(ends) if in_braces else None


def _may_be_rounded(column: pa.ChunkedArray) -> bool:
    """Return whether a column of floats holds NaN, or a number so large that an integer would have lost digits."""
    if column.type != pa.float64():
        return False
    is_exact = pc.less(pc.abs(column), _EXACT_INTEGERS)
    return bool(pc.any(pc.invert(is_exact)).as_py())
