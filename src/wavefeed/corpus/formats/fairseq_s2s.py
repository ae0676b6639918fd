"""The speech-to-speech table of ArTST and SpeechT5: a root folder, then five fields a line, between tabs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wavefeed.corpus.manifest import Chunk, Format, Manifest, in_chunks
from wavefeed.errors import Error

_COLUMNS = ("audio", "source_samples", "target_audio", "target_samples", "speaker_embedding")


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
    manifest.root = root
    for numbers, texts in in_chunks(lines):
        rows = [_fields(manifest.path, number, text) for number, text in zip(numbers, texts, strict=True)]
        yield Chunk(numbers, dict(zip(_COLUMNS, map(list, zip(*rows, strict=True)), strict=True)))


def _fields(path: Path, number: int, line: str) -> list[Any]:
    fields: list[Any] = [field.strip() for field in line.split("\t")]
    if len(fields) != len(_COLUMNS) or not (all(fields) and fields[1].isdecimal() and fields[3].isdecimal()):
        raise Error(
            f"{path}:{number}: row {fields[0]!r}: a line must have five fields between tabs: source audio, its count "
            "of samples, target audio, its count of samples, and a speaker vector's file."
        )
    fields[1], fields[3] = int(fields[1]), int(fields[3])
    return fields


FORMAT = Format(_recognises, _read)
