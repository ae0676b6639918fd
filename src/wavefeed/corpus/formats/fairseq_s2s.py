"""The speech-to-speech table of ArTST and SpeechT5: a root folder, then five fields a line, between tabs."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wavefeed.corpus.manifest import Chunk, Format, Manifest, in_chunks
from wavefeed.errors import Error

_COLUMNS = ("audio", "source_samples", "target_audio", "target_samples", "speaker_embedding")
_COUNT = re.compile(r"\d+(\.0)?|\d(\.\d+)?[eE]\+?\d+")  # as tools write it; 16.000 may mean sixteen thousand


def _recognises(path: Path, first_line: str) -> bool:
    return not any(mark in first_line for mark in "\t|{") and (
        ".tsv" in path.suffixes or Path(first_line).is_absolute()
    )


def _read(manifest: Manifest) -> Iterator[Chunk]:
    lines = manifest.lines()
    number, root = next(lines, (1, ""))
    if "\t" in root:
        raise Error(
            f"{manifest.path}:{number}: the first line must be the audio's root folder. Add it, if only as '.'."
        )
    manifest.root = _unquoted(root)
    for numbers, texts in in_chunks(lines):
        rows = [_fields(manifest.path, number, text) for number, text in zip(numbers, texts, strict=True)]
        yield Chunk(numbers, dict(zip(_COLUMNS, map(list, zip(*rows, strict=True)), strict=True)))


def _fields(path: Path, number: int, line: str) -> list[Any]:
    fields: list[Any] = list(map(_unquoted, line.split("\t")))
    place = f"{path}:{number}: row {fields[0]!r}"
    if len(fields) != len(_COLUMNS) or not all(fields):
        raise Error(
            f"{place}: a line must have five fields between tabs, none empty: source audio, its count of samples, "
            "target audio, its count of samples, and a speaker vector's file."
        )
    for column in (1, 3):
        if not _COUNT.fullmatch(fields[column]) or not float(fields[column]).is_integer():
            raise Error(f"{place}: {_COLUMNS[column]} must be a whole number, not {fields[column]!r}. Correct it.")
        fields[column] = int(float(fields[column]))
    return fields


def _unquoted(field: str) -> str:
    return field.strip().strip('"')


FORMAT = Format(_recognises, _read)
