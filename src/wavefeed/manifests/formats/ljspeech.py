"""The LJSpeech table: `id|text|normalised text`, or any `|` table under a header. No quote spans fields."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from wavefeed.errors import Error
from wavefeed.faults import error_at
from wavefeed.manifests.chunk import Chunk, in_chunks
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.header import find_header, note_titles, unquoted_fields
from wavefeed.manifests.roles import role_of
from wavefeed.storage.addresses import AUDIO_SUFFIXES
from wavefeed.storage.paths import AnyPath

_TEXTS_PER_SPEAKER = 4  # a third field with this many transcripts for each of its values is taken for a speaker
_Lines = Iterator[tuple[int, str]]


def _recognises(manifest: Manifest) -> bool:
    return any("|" in line for _, line in manifest.head[:3]) or find_header(manifest, "|") is not None


def _read(manifest: Manifest) -> Iterator[Chunk]:
    header = find_header(manifest, "|")
    if header is not None:
        note_titles(manifest, header)
    lines = _filled_lines(manifest, start=header.line if header else 0)
    first = next(lines, None)
    if first is None:
        return
    first_number, first_text = first
    first_fields = unquoted_fields(first_text, "|")
    width = len(first_fields)
    if header is None:
        if width not in (2, 3):
            cause = (
                f"without a header, a line has 2 or 3 fields, not {width}. "
                "Remove any title, or put a header such as audio|text|speaker above the rows."
            )
            raise error_at(manifest.path, first_number, cause)
        lines = chain([first], lines)
    elif len(set(first_fields)) < width:
        raise error_at(manifest.path, first_number, "the header names a column twice. Give each its own name.")
    for numbers, rows in in_chunks(_whole_rows(manifest, lines, width, first_number)):
        fields = [list(values) for values in zip(*rows, strict=True)]
        if header is None:
            yield Chunk(numbers, _columns_by_position(manifest.path, fields))
        else:
            yield Chunk(numbers, _columns_by_name(first_fields, fields))


def _filled_lines(manifest: Manifest, start: int) -> _Lines:
    for number, line in manifest.lines():
        if number >= start and line.strip("| \t"):  # an empty row may be "||"
            yield number, line


def _whole_rows(manifest: Manifest, lines: _Lines, width: int, first_number: int) -> Iterator[tuple[int, list[str]]]:
    """The fields of each line that has as many as the first line."""
    for number, line in lines:
        row = unquoted_fields(line, "|")
        if len(row) == width:
            yield number, row
        else:
            cause = (
                f"{len(row)} fields, where line {first_number} has {width}. A field cannot hold '|' or a line break."
            )
            manifest.fault(number, cause, row_id=row[0])


def _columns_by_name(names: list[str], fields: list[list[str]]) -> dict[str, list[Any]]:
    columns = dict(zip(names, fields, strict=True))
    if role_of(names[0]) == "id" and not any(role_of(name) == "audio" for name in names):
        columns["audio"] = _locations(fields[0])
    return columns


def _columns_by_position(path: AnyPath, fields: list[list[str]]) -> dict[str, list[Any]]:
    ids = fields[0]
    raw_texts = fields[1]
    if len(fields) == 2:
        return {"id": ids, "audio": _locations(ids), "text": raw_texts}
    texts = [normalised or raw for raw, normalised in zip(raw_texts, fields[2], strict=True)]
    if _TEXTS_PER_SPEAKER * len(set(texts)) <= len(set(raw_texts)):
        raise Error(
            f"{path}: the third field should be the normalised transcript, but it repeats as a speaker's name "
            "would. Begin the file with a header such as id|text|speaker."
        )
    return {"id": ids, "audio": _locations(ids), "text": texts, "raw_text": raw_texts}


def _locations(ids: Sequence[str]) -> list[str]:
    """Each row's audio, which is wavs/ID.wav unless the id is itself an audio file's path."""
    return [key if key.lower().endswith(AUDIO_SUFFIXES) else f"wavs/{key}.wav" for key in ids]


FORMAT = Format(_read, _recognises, names_in_folder=("metadata.csv",))
