"""Tables with a header: CSV with commas or semicolons, and TSV, in which a quote never spans fields."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from wavefeed.errors import Error
from wavefeed.limits import LINE_CHARACTERS
from wavefeed.manifests.chunk import Chunk, Column, in_chunks, listed
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest, cached_per_manifest
from wavefeed.manifests.readers.header import (
    TableHeader,
    find_header,
    note_titles,
    quotes_commas,
    unquoted_fields,
    without_comment_mark,
)
from wavefeed.manifests.readers.passages import Passages
from wavefeed.manifests.readers.simple_table import simple_columns
from wavefeed.manifests.roles import role_of
from wavefeed.problems import error_at
from wavefeed.storage.addresses import AUDIO_SUFFIXES
from wavefeed.storage.paths import AnyPath

_COMMON_VOICE_COLUMNS = {"client_id", "path", "sentence"}
_CLIP_DURATIONS = "clip_durations.tsv"
_UNCLOSED_FIELD = re.compile(r'[ \t]*"(?:[^"]++|"")*+\Z')  # a quote opens, and only doubled ones follow it
_TOTAL = re.compile(r"(grand |sub)?(total|sum)\b:?", re.IGNORECASE)
_CLOSING = re.compile(r'(?:[^"]++|"")*+"')
_MAX_LINES_PER_FIELD = 1000
_Lines = Iterator[tuple[int, str]]
_Rows = Iterator[tuple[int, list[str]]]


def _recognises(manifest: Manifest) -> bool:
    header = find_header(manifest)
    return header is not None and header.delimiter != "|"


def _sources(manifest: Manifest) -> list[AnyPath]:
    if "client_id" in manifest.first_line.lower():
        return [manifest.path, *manifest.beside(_CLIP_DURATIONS)]
    return [manifest.path]


def _read(manifest: Manifest) -> Iterator[Chunk]:
    header = find_header(manifest, "\t,;")
    if header is None:
        raise Error(
            f"{manifest.path}: no header names the audio or the text. Add a header such as audio,text. "
            "If the header has other names, map them with columns=."
        )
    note_titles(manifest, header)
    passages = Passages(manifest, header.line)
    names = list(header.names) or without_comment_mark(manifest, next(_split_lines(manifest, header, passages))[1])
    given_names = [name for name in names if name]
    if len(set(given_names)) < len(given_names):
        raise error_at(manifest.path, header.line, "the header names a column twice. Give each its own name.")
    by_lower_case = {name.lower(): name for name in names}
    durations: dict[str, float] = {}
    if by_lower_case.keys() >= _COMMON_VOICE_COLUMNS:
        manifest.root = "clips"  # Common Voice's paths are bare names under clips/
        durations = _common_voice_durations(manifest)
    text_names = {name for name in names if role_of(name) == "text" or name == manifest.choices.get("text")}
    for numbers, columns in _parts(manifest, header, passages, names, text_names):
        if durations and "duration" not in by_lower_case:
            clips = listed(columns[by_lower_case["path"]])
            columns["duration"] = [durations.get(clip) for clip in clips]
        yield Chunk(numbers, columns, decimal_commas=header.delimiter == ";")


def _parts(
    manifest: Manifest, header: TableHeader, passages: Passages, names: list[str], text_names: set[str]
) -> Iterator[tuple[Sequence[int], dict[str, Column]]]:
    """Yield blocks of rows as line numbers and columns.

    The Python reader defines the result. Arrow's faster reader takes each passage that is simple enough.
    """
    content = [names[position] for position in _audio_and_text_positions(manifest, names)]
    while passages.load():
        first, text = passages.rest()
        columns = simple_columns(text, header.delimiter, names, may_be_empty=text_names, required=content[:1])
        has_writers_quotes = header.delimiter == "\t" and '\t"' in text and _quotes_commas(manifest)
        if columns is not None and not has_writers_quotes and not _TOTAL.match(text.rstrip().rpartition("\n")[2]):
            passages.drop()
            yield range(first, first + len(columns[names[0]])), columns
            continue
        rows = _whole_rows(manifest, header, names, _split_lines(manifest, header, passages))
        for numbers, whole_rows in in_chunks(rows):
            yield numbers, _columns(names, whole_rows, text_names)


def _columns(names: list[str], rows: list[list[str]], text_names: set[str]) -> dict[str, Any]:
    """Return the rows by column. An empty field is a missing value, except that a transcript may be empty."""
    columns: dict[str, Any] = {}
    fields_by_column = zip(*rows, strict=True)
    for position, (name, fields) in enumerate(zip(names, fields_by_column, strict=True), 1):
        if not name and not any(fields):
            continue
        values = list(fields) if name in text_names else [field or None for field in fields]
        columns[name or f"column_{position}"] = values
    return columns


def _whole_rows(manifest: Manifest, header: TableHeader, names: list[str], rows: _Rows) -> _Rows:
    """Yield the rows that fit the header, each with a field for every name.

    Blank rows are dropped. So are repeats of the header, which occur where files were concatenated.
    """
    width = len(names)
    named_width = max(position for position, name in enumerate(names, 1) if name)
    content_positions = _audio_and_text_positions(manifest, names)
    for number, row in rows:
        if not any(row):
            continue
        repeats_header = row[0].lstrip("\ufeff") == names[0] and row[1:] == names[1:]
        if repeats_header:
            continue
        # If the header ends in a delimiter, text in that unnamed column is probably a part of the previous field.
        if len(row) < named_width or any(row[named_width:]):
            cause = f"{len(row)} fields, where the header has {named_width}. {_rule_for_fields(header.delimiter)}"
            manifest.report_bad_row(number, cause, row_id=row[0])
            continue
        padded = (row + [""] * width)[:width]
        if content_positions and not any(
            padded[position] for position in content_positions if position or not _TOTAL.fullmatch(row[0])
        ):
            manifest.report_bad_row(
                number, "it has neither audio nor text. If it is a total, remove it.", row_id=row[0]
            )
            continue
        yield number, padded


def _audio_and_text_positions(manifest: Manifest, names: list[str]) -> list[int]:
    chosen_roles = {name: role for role, name in manifest.choices.items() if name}
    roles = [chosen_roles.get(name, role_of(name)) for name in names]
    return [position for position, role in enumerate(roles) if role in ("audio", "text")]


def _rule_for_fields(delimiter: str) -> str:
    if delimiter == "\t":
        return "A field cannot hold a tab, and one with a line break must be in quotes."
    return f"A field that holds {delimiter!r} must be in quotes."


def _split_lines(manifest: Manifest, header: TableHeader, passages: Passages) -> _Rows:
    """Yield the line number and the fields of each row that begins in this passage."""
    passages.load()
    lines = passages.lines(of_this_passage=True)
    delimiter = header.delimiter
    if delimiter == "\t":
        has_columns = any("\t" in line for _, line in manifest.head)
        commas_are_quoted = _quotes_commas(manifest)
        for number, line in _with_quoted_breaks(lines, passages) if has_columns else lines:
            yield number, unquoted_fields(line, delimiter, commas_are_quoted=commas_are_quoted)
        return
    field_pattern = _field_pattern(delimiter)
    for number, line in lines:
        if '"' not in line:
            yield number, [value.strip() for value in line.split(delimiter)]
            continue
        row: list[str] = []
        offset = 0
        while True:
            if field := field_pattern.match(line, offset):
                quoted, bare, delimiter_after = field.groups()
                row.append(bare.strip() if quoted is None else quoted.replace('""', '"'))
                offset = field.end()
                if not delimiter_after:
                    yield number, row
                    break
            elif _UNCLOSED_FIELD.match(line, offset):
                line += _lines_to_next_quote(manifest, number, passages.lines(), delimiter)
            else:
                cause = (
                    'a quote does not end where its field does. Put the field in quotes, and write each " in it as "".'
                )
                if number == header.line:  # to skip the header would make a row take its place
                    raise error_at(manifest.path, number, cause)
                manifest.report_bad_row(number, cause)
                break


_quotes_commas = cached_per_manifest(quotes_commas)


def _with_quoted_breaks(lines: _Lines, passages: Passages) -> _Lines:
    """Join the lines of each TSV row. A quote spans lines only if it closes before any tab, so it swallows no row."""
    waiting = deque[tuple[int, str]]()
    while first := (waiting.popleft() if waiting else next(lines, None)):
        number, line = first
        while '"' in line and not waiting and _UNCLOSED_FIELD.match(line.rpartition("\t")[2]):
            for following in islice(passages.lines(), _MAX_LINES_PER_FIELD):
                waiting.append(following)
                if "\t" in following[1] or '"' in following[1].replace('""', ""):
                    break
            if not waiting or not _CLOSING.fullmatch(waiting[-1][1].partition("\t")[0]):
                break
            line = "\n".join([line, *(text for _, text in waiting)])
            waiting.clear()
        yield number, line


def _field_pattern(delimiter: str) -> re.Pattern[str]:
    """Return a pattern for one CSV field. Its groups are the quoted text, the unquoted text, and the delimiter."""
    quoted = r'"((?:[^"]++|"")*+)"[ \t]*'  # a quote inside it is doubled
    bare = rf'(?![ \t]*")([^{delimiter}]*+)'  # it may hold a quote, but not begin with one
    end = rf"({delimiter}|\Z)"
    return re.compile(rf"[ \t]*(?:{quoted}|{bare}){end}")


def _lines_to_next_quote(manifest: Manifest, first: int, lines: _Lines, delimiter: str) -> str:
    """Return the lines that continue a quoted field.

    A stray quote must not swallow rows, so an unclosed quote is an error even if bad rows are skipped.
    """
    taken = []
    characters = 0
    for number, line in lines:
        taken.append(line)
        characters += len(line)
        if characters > LINE_CHARACTERS or _looks_like_a_row(line, delimiter):
            cause = f"a quote opens here, and is still open at line {number}. Close or double it."
            raise error_at(manifest.path, first, cause)
        if '"' in line:
            return "\n" + "\n".join(taken)
    raise error_at(manifest.path, first, "a quote opens here, and is never closed. Close or double it.")


def _looks_like_a_row(line: str, delimiter: str) -> bool:
    """Return whether the line names an audio file before its first quote."""
    before_quote = line.partition('"')[0]
    return any(field.strip(' "').lower().endswith(AUDIO_SUFFIXES) for field in before_quote.split(delimiter))


def _common_voice_durations(manifest: Manifest) -> dict[str, float]:
    """Return each clip's seconds, from the table of milliseconds that may be next to a Common Voice manifest."""
    durations = {}
    for file in manifest.beside(_CLIP_DURATIONS):
        for _, line in manifest.lines(file):
            fields = line.split("\t")
            milliseconds = fields[-1]
            if milliseconds.isdecimal():
                durations[fields[0]] = int(milliseconds) / 1000
    return durations


FORMAT = Format(_read, _recognises, _sources, names_in_folder=("metadata.tsv",))
