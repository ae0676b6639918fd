"""JSON Lines: one object a line, as FunASR, NeMo and WeNet write it."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from wavefeed.corpus.manifest import Chunk, Format, Manifest, in_chunks
from wavefeed.errors import Error


def _recognises(path: Path, first_line: str) -> bool:
    return first_line.startswith("{") or not {".jsonl", ".json", ".ndjson"}.isdisjoint(path.suffixes)


def _read(manifest: Manifest) -> Iterator[Chunk]:
    for numbers, lines in in_chunks(manifest.lines()):
        yield chunk_of(manifest.path, numbers, lines)


def chunk_of(path: Path, numbers: list[int], objects: list[str]) -> Chunk:
    """The rows that these JSON objects spell."""
    rows = _parse(path, numbers, objects)
    names = dict.fromkeys(chain.from_iterable(rows))
    return Chunk(numbers, {name: [row.get(name) for row in rows] for name in names}, partial(_as_typed, objects))


def _parse(path: Path, numbers: list[int], lines: list[str]) -> list[dict[str, Any]]:
    decode, rows = json.JSONDecoder().raw_decode, []
    for number, line in zip(numbers, lines, strict=True):
        try:
            row, end = decode(line)
            if end < len(line):
                raise json.JSONDecodeError("More follows the first value", line, end)
            if type(row) is not dict:
                raise ValueError("The value is not an object")
        except (ValueError, RecursionError) as error:
            cause = str(error).replace("line 1 ", "")
            raise Error(
                f"{path}:{number}: bad JSON line: {cause}. Each line must hold one whole object: mend or remove it."
            ) from None
        rows.append(row)
    return rows


def _as_typed(lines: list[str], row: int, column: str) -> str:
    return str(json.loads(lines[row], parse_float=str, parse_int=str, parse_constant=str)[column])


FORMAT = Format(_recognises, _read)
