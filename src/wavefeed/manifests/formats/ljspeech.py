"""The LJSpeech table: `id|text|normalised text`, or any `|` table under a header. No quote spans fields."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from wavefeed.errors import Error
from wavefeed.manifests.chunk import Chunk, in_chunks
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.header import find_header, note_titles, unquoted_fields
from wavefeed.manifests.roles import role_of
from wavefeed.storage.addresses import AUDIO_SUFFIXES
from wavefeed.storage.paths import AnyPath


def _recognises(manifest: Manifest) -> bool:
    return any("|" in line for _, line in manifest.head[:3]) or find_header(manifest, "|") is not None


def _read(manifest: Manifest) -> Iterator[Chunk]:
    if header := find_header(manifest, "|"):
        note_titles(manifest, header)
    headed, top = header is not None, header.line if header else 0
    lines = (line for line in manifest.lines() if line[0] >= top and line[1].strip("| \t"))  # an empty row may be "||"
    first = next(lines, None)
    if first is None:
        return
    names = unquoted_fields(first[1], "|")
    if headed and len(set(names)) < len(names):
        raise Error(f"{manifest.path}:{first[0]}: the header names a column twice. Give each its own name.")
    if not headed and len(names) not in (2, 3):
        raise Error(
            f"{manifest.path}:{first[0]}: without a header, a line has 2 or 3 fields, not {len(names)}. "
            "Remove any title, or put a header such as audio|text|speaker above the rows."
        )

    def whole(number: int, row: list[str]) -> bool:
        if len(row) != len(names):
            manifest.fault(
                number,
                f"row {row[0]!r}: {len(row)} fields, where line {first[0]} has "
                f"{len(names)}. A field cannot hold '|' or a line break.",
            )
        return len(row) == len(names)

    split = ((number, unquoted_fields(text, "|")) for number, text in (lines if headed else chain([first], lines)))
    for numbers, rows in in_chunks(row for row in split if whole(*row)):
        fields = [list(values) for values in zip(*rows, strict=True)]
        yield Chunk(numbers, _named(names, fields) if headed else _unnamed(manifest.path, fields))


def _named(names: list[str], fields: list[list[str]]) -> dict[str, list[Any]]:
    columns = dict(zip(names, fields, strict=True))
    if role_of(names[0]) == "id" and not any(role_of(name) == "audio" for name in names):
        columns["audio"] = _locations(fields[0])
    return columns


def _unnamed(path: AnyPath, fields: list[list[str]]) -> dict[str, list[Any]]:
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
    return [key if key.lower().endswith(AUDIO_SUFFIXES) else f"wavs/{key}.wav" for key in ids]


FORMAT = Format(_read, _recognises, names_in_folder=("metadata.csv",))
