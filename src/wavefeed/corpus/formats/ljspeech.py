"""The LJSpeech table: `id|text|normalised text`, or any `|` table under a header. No quote spans fields."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from wavefeed.corpus.manifest import Chunk, Format, Manifest, in_chunks
from wavefeed.corpus.roles import role_of
from wavefeed.errors import Error

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus")


def _recognises(path: Path, first_line: str) -> bool:
    return "|" in first_line


def _read(manifest: Manifest) -> Iterator[Chunk]:
    lines = (line for line in manifest.lines() if line[1].strip("| \t"))  # spreadsheets save empty rows as "||"
    first = next(lines, None)
    if first is None:
        return
    names = _fields(first[1])
    headed = role_of(names[0]) is not None or sum(role_of(name) is not None for name in set(names)) > 1
    if headed and len(set(names)) < len(names):
        raise Error(f"{manifest.path}:{first[0]}: the header names a column twice. Give each its own name.")
    if not headed and len(names) not in (2, 3):
        raise Error(
            f"{manifest.path}:{first[0]}: without a header, a line has 2 or 3 fields, not {len(names)}. "
            "Begin the file with a header such as audio|text|speaker."
        )

    def whole(number: int, row: list[str]) -> bool:
        if len(row) != len(names):
            manifest.fault(
                number,
                f"row {row[0]!r}: {len(row)} fields, where line {first[0]} has "
                f"{len(names)}. A field cannot hold '|' or a line break.",
            )
        return len(row) == len(names)

    split = ((number, _fields(text)) for number, text in (lines if headed else chain([first], lines)))
    for numbers, rows in in_chunks(row for row in split if whole(*row)):
        fields = [list(values) for values in zip(*rows, strict=True)]
        yield Chunk(numbers, _named(names, fields) if headed else _unnamed(manifest.path, fields))


def _fields(line: str) -> list[str]:
    """A transcript may well begin and end with a quote. But only a CSV writer doubles those within, or quotes an id."""
    fields = [field.strip() for field in line.split("|")]
    if '"' not in line:
        return fields
    all_quoted = all(map(_QUOTED.fullmatch, fields))
    return [
        field[1:-1].replace('""', '"') if _QUOTED.fullmatch(field) and (all_quoted or '""' in field) else field
        for field in fields
    ]


def _named(names: list[str], fields: list[list[str]]) -> dict[str, list[Any]]:
    columns = dict(zip(names, fields, strict=True))
    if role_of(names[0]) == "id" and not any(role_of(name) == "audio" for name in names):
        columns["audio"] = _locations(fields[0])
    return columns


def _unnamed(path: Path, fields: list[list[str]]) -> dict[str, list[Any]]:
    ids, *texts = fields
    columns = {"id": ids, "audio": _locations(ids), "text": texts[0]}
    if len(texts) == 2:
        raw, normalised = texts
        columns |= {"text": [last or first for first, last in zip(raw, normalised, strict=True)], "raw_text": raw}
        if 4 * len(set(columns["text"])) <= len(set(raw)):
            raise Error(
                f"{path}: the third field should be the normalised transcript, but it repeats as a speaker's name "
                "would. Begin the file with a header such as id|text|speaker."
            )
    return columns


def _locations(ids: Sequence[str]) -> list[str]:
    return [key if key.lower().endswith(_AUDIO_SUFFIXES) else f"wavs/{key}.wav" for key in ids]


FORMAT = Format(_recognises, _read, name_in_folder="metadata.csv")
