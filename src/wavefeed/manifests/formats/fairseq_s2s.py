"""The speech-to-speech table of ArTST and SpeechT5: a root folder, then five tab-separated fields on each line."""

import re
from collections.abc import Iterator
from typing import Any

from wavefeed.manifests.chunk import Chunk, in_chunks
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest
from wavefeed.problems import error_at
from wavefeed.storage.addresses import is_relative

_COLUMNS = ("audio", "source_samples", "target_audio", "target_samples", "speaker_embedding")
_COUNT_POSITIONS = (_COLUMNS.index("source_samples"), _COLUMNS.index("target_samples"))
# A count as tools write it: 16000, 16000.0 or 1.6e+04. Not 16.000, which may mean sixteen thousand.
_COUNT = re.compile(r"\d+(\.0)?|\d(\.\d+)?[eE]\+?\d+")


def _recognises(manifest: Manifest) -> bool:
    root = manifest.first_line
    if any(mark in root for mark in "\t|{"):
        return False
    return ".tsv" in manifest.path.suffixes or not is_relative(root)


def _read(manifest: Manifest) -> Iterator[Chunk]:
    lines = manifest.lines()
    number, root = next(lines, (1, ""))
    if "\t" in root:
        raise error_at(
            manifest.path,
            number,
            "the first line must be the audio's root folder. Add that line, with '.' for the manifest's folder.",
        )
    manifest.root = _unquoted(root)
    for numbers, rows in in_chunks(_rows(manifest, lines)):
        columns = [list(values) for values in zip(*rows, strict=True)]
        yield Chunk(numbers, dict(zip(_COLUMNS, columns, strict=True)))


def _rows(manifest: Manifest, lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, list[Any]]]:
    for number, line in lines:
        fields = _fields(manifest, number, line)
        if fields is not None:
            yield number, fields


def _fields(manifest: Manifest, number: int, line: str) -> list[Any] | None:
    """Return a line's five fields, with the counts as numbers, or None if the line is skipped."""
    fields: list[Any] = list(map(_unquoted, line.split("\t")))
    if len(fields) != len(_COLUMNS) or not all(fields):
        cause = (
            "a line must have five fields between tabs, none empty: source audio, its count of samples, "
            "target audio, its count of samples, and a speaker vector's file."
        )
        manifest.report_bad_row(number, cause, row_id=fields[0])
        return None
    for position in _COUNT_POSITIONS:
        count = fields[position]
        if not _COUNT.fullmatch(count) or not float(count).is_integer():
            cause = f"{_COLUMNS[position]} must be a whole number, not {count!r}. Correct it."
            manifest.report_bad_row(number, cause, row_id=fields[0])
            return None
        fields[position] = int(float(count))
    return fields


def _unquoted(field: str) -> str:
    return field.strip().strip('"')


FORMAT = Format(_read, _recognises)
