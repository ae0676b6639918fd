"""The speech-to-speech table of ArTST and SpeechT5: a root folder, then five fields a line, between tabs."""

import re
from collections.abc import Iterator
from typing import Any

from wavefeed.errors import Error
from wavefeed.manifests.chunk import Chunk, in_chunks
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest
from wavefeed.storage.addresses import is_relative

_COLUMNS = ("audio", "source_samples", "target_audio", "target_samples", "speaker_embedding")
_COUNT = re.compile(r"\d+(\.0)?|\d(\.\d+)?[eE]\+?\d+")  # as tools write it; 16.000 may mean sixteen thousand


def _recognises(manifest: Manifest) -> bool:
    first = manifest.first_line
    return not any(mark in first for mark in "\t|{") and (".tsv" in manifest.path.suffixes or not is_relative(first))


def _read(manifest: Manifest) -> Iterator[Chunk]:
    lines = manifest.lines()
    number, root = next(lines, (1, ""))
    if "\t" in root:
        raise Error(
            f"{manifest.path}:{number}: the first line must be the audio's root folder. Add it, if only as '.'."
        )
    manifest.root = _unquoted(root)
    split = ((number, _fields(manifest, number, text)) for number, text in lines)
    for numbers, rows in in_chunks((number, row) for number, row in split if row):
        yield Chunk(numbers, dict(zip(_COLUMNS, map(list, zip(*rows, strict=True)), strict=True)))


def _fields(manifest: Manifest, number: int, line: str) -> list[Any]:
    """Empty for a line that is skipped."""
    fields: list[Any] = list(map(_unquoted, line.split("\t")))
    place = f"row {fields[0]!r}"
    if len(fields) != len(_COLUMNS) or not all(fields):
        manifest.fault(
            number,
            f"{place}: a line must have five fields between tabs, none empty: source audio, its count of samples, "
            "target audio, its count of samples, and a speaker vector's file.",
        )
        return []
    for column in (1, 3):
        if not _COUNT.fullmatch(fields[column]) or not float(fields[column]).is_integer():
            manifest.fault(
                number, f"{place}: {_COLUMNS[column]} must be a whole number, not {fields[column]!r}. Correct it."
            )
            return []
        fields[column] = int(float(fields[column]))
    return fields


def _unquoted(field: str) -> str:
    return field.strip().strip('"')


FORMAT = Format(_read, _recognises)
