"""Tables separated by `|`: LJSpeech's `id|text|normalised text`, its variants with a speaker, or any with a header."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from wavefeed.errors import Error
from wavefeed.manifests.chunk import Chunk, in_chunks
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.header import find_header, note_titles, unquoted_fields
from wavefeed.manifests.roles import role_of
from wavefeed.problems import error_at
from wavefeed.storage.addresses import AUDIO_SUFFIXES
from wavefeed.storage.paths import AnyPath

_TEXTS_PER_SPEAKER = 4  # a third field with this many transcripts for each of its values is taken for a speaker
_LANGUAGE = re.compile(r"[A-Za-z]{2,3}([-_]\w+)?")
_TAG = re.compile(r"[\w.-]{1,64}", re.ASCII)
_IN_QUOTES = re.compile(r'"(?:[^"]|""){1,100000}+"')
_LINES_TO_SEE_PADDING = 8
_MAX_NAME_LENGTH = 40
_Lines = Iterator[tuple[int, str]]


def _recognises(manifest: Manifest) -> bool:
    has_bars = any("|" in line and line.count("\t") <= 1 for _, line in manifest.head[:3])
    return has_bars or find_header(manifest, "|") is not None


def _read(manifest: Manifest) -> Iterator[Chunk]:
    header = find_header(manifest, "|")
    if header is not None:
        note_titles(manifest, header)
    lines = _non_empty_lines(manifest, start=header.line if header else 0)
    first = next(lines, None)
    if first is None:
        return
    first_number, first_text = first
    first_fields = unquoted_fields(first_text, "|")
    width = len(first_fields)
    if header is None:
        if width not in (2, 3) and not (width == 4 and _LANGUAGE.fullmatch(first_fields[2])):
            cause = (
                f"without a header, a line has 2 or 3 fields, not {width}. "
                "Remove any title, or put a header such as audio|text|speaker above the rows."
            )
            raise error_at(manifest.path, first_number, cause)
        lines = chain([first], lines)
    elif len(set(first_fields)) < width:
        raise error_at(manifest.path, first_number, "the header names a column twice. Give each its own name.")
    else:  # a file that was joined from several repeats its header
        lines = ((number, line) for number, line in lines if line.lstrip("\ufeff") != first_text)
    names = None
    for numbers, rows in in_chunks(_whole_rows(manifest, lines, width, first_number)):
        fields = [list(values) for values in zip(*rows, strict=True)]
        if header is None:
            names = names or _names_by_content(manifest, fields)
            yield Chunk(numbers, _columns_by_position(manifest.path, names, fields))
        else:
            yield Chunk(numbers, _columns_by_name(first_fields, fields))


def _non_empty_lines(manifest: Manifest, start: int) -> _Lines:
    is_padded = _is_padded_with_commas([line for _, line in manifest.head])
    for number, line in manifest.lines():
        if is_padded or (line.startswith('"') and _IN_QUOTES.fullmatch(line)):  # Excel has saved it as CSV
            line = ",".join(next(csv.reader([line]))).rstrip("," if is_padded else "")
        if number >= start and line.strip("| \t"):  # an empty row may be "||"
            yield number, line


def _is_padded_with_commas(lines: list[str]) -> bool:
    """Return whether a spreadsheet has split the lines at their commas, and padded all to the same number of cells."""
    ending = "," if len(lines) >= _LINES_TO_SEE_PADDING else ",,"
    if not any(line.endswith(ending) for line in lines) or all(line.endswith(",") for line in lines):
        return False
    return len({len(next(csv.reader([line[: csv.field_size_limit()]]))) for line in lines}) == 1


def _whole_rows(manifest: Manifest, lines: _Lines, width: int, first_number: int) -> Iterator[tuple[int, list[str]]]:
    """Yield the fields of each line that has as many fields as the first line. Report the other lines."""
    for number, line in lines:
        row = unquoted_fields(line, "|")
        if len(row) == width:
            yield number, row
        else:
            cause = (
                f"{len(row)} fields, where line {first_number} has {width}. A field cannot hold '|' or a line break."
            )
            manifest.report_bad_row(number, cause, row_id=row[0])


def _columns_by_name(names: list[str], fields: list[list[str]]) -> dict[str, list[Any]]:
    columns = dict(zip(names, fields, strict=True))
    if role_of(names[0]) == "id" and not any(role_of(name) == "audio" for name in names):
        columns["audio"] = _locations(fields[0])
    return columns


def _names_by_content(manifest: Manifest, fields: list[list[str]]) -> tuple[str, ...]:
    """Return the column names for the fields after the first, in a table without a header."""
    if len(fields) == 4:
        return ("speaker", "language", "text")  # GPT-SoVITS
    if len(fields) == 2:
        return ("text",)
    ids, second, third = fields
    if manifest.layouts and (_are_speakers(third, beside=second) or _are_names(third, beside=second)):
        manifest.known_as.append("Mellotron")
        return ("text", "speaker")
    are_tags = _are_speakers(second, beside=third) and ids[0].lower().endswith(AUDIO_SUFFIXES)
    if manifest.layouts and (are_tags or _are_names(second, beside=third)):
        manifest.known_as.append("VITS")
        return ("speaker", "text")
    return ("raw_text", "text")


def _are_speakers(values: list[str], beside: list[str]) -> bool:
    """Return whether `values` are numbers or tags such as p225, and `beside` holds the transcripts."""
    numbers = sum(value.isdecimal() and not other.isdecimal() for value, other in zip(values, beside, strict=True))
    if 2 * numbers >= len(values):
        return True
    if not all(map(_TAG.fullmatch, values)):
        return False
    is_other_form = any(value.lower() in other.lower() for value, other in zip(values, beside, strict=True))
    has_digits = all(any(map(str.isdecimal, value)) for value in values)
    is_beside_prose = 2 * sum(_TAG.fullmatch(other) is None for other in beside) > len(beside)
    return is_beside_prose and (len(set(values)) < len(set(beside)) or (has_digits and not is_other_form))


def _are_names(values: list[str], beside: list[str]) -> bool:
    """Return whether short values repeat next to different texts, and are not just other spellings of the texts."""
    if 2 * len(set(values)) > len(set(beside)) or not all(0 < len(value) <= _MAX_NAME_LENGTH for value in values):
        return False
    letters = [["".join(filter(str.isalnum, text.lower())) for text in column] for column in (values, beside)]
    return not any(value == other for value, other in zip(*letters, strict=True))


def _columns_by_position(path: AnyPath, names: tuple[str, ...], fields: list[list[str]]) -> dict[str, list[Any]]:
    ids, *others = fields
    columns = dict(zip(names, others, strict=True))
    if "raw_text" not in columns:
        return {"id": ids, "audio": _locations(ids), **columns}
    raw_texts = columns["raw_text"]
    texts = [normalised or raw for raw, normalised in zip(raw_texts, columns["text"], strict=True)]
    if _TEXTS_PER_SPEAKER * len(set(texts)) <= len(set(raw_texts)):
        raise Error(
            f"{path}: the third field should be the normalised transcript, but it repeats as a speaker's name "
            "would. Begin the file with a header such as id|text|speaker."
        )
    return {"id": ids, "audio": _locations(ids), "text": texts, "raw_text": raw_texts}


def _locations(ids: Sequence[str]) -> list[str]:
    """Return each row's audio path: wavs/ID.wav, unless the id is itself the path of an audio file."""
    return [key if key.lower().endswith(AUDIO_SUFFIXES) else f"wavs/{key}.wav" for key in ids]


FORMAT = Format(_read, _recognises, names_in_folder=("metadata.csv",))
