"""Finding a table's header and delimiter, even below title rows."""

import re
from typing import NamedTuple

from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roles import role_of
from wavefeed.storage.addresses import AUDIO_SUFFIXES

_MAX_TITLE_ROWS = 30
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')  # in quotes, with every quote inside it doubled


class TableHeader(NamedTuple):
    """The line that names a table's columns."""

    line: int
    delimiter: str
    titles: int
    """The number of lines above the header that are neither blank nor comments."""
    names: tuple[str, ...] = ()
    """The column names of a known table that has no header. `line` is then the first row."""


def find_header(manifest: Manifest, delimiters: str = "\t,;|") -> TableHeader | None:
    """Return the line near the top that names the most roles, unless the lines above it look like rows."""
    top = [(number, line) for number, line in manifest.head[:_MAX_TITLE_ROWS] if line.strip(',;|\t" ')]
    for number, line in top:
        if known := _known_header(manifest, number, line, delimiters):
            return known
        if not line.startswith("#"):
            break
    lines = [line for _, line in top]
    best = None
    best_score = (0, 0)
    for position, (number, line) in enumerate(top):
        for delimiter in delimiters:
            score = _score_as_header(manifest, lines, position, delimiter)
            if score is not None and score > best_score:
                best = TableHeader(
                    number, delimiter, titles=sum(not above.startswith("#") for above in lines[:position])
                )
                best_score = score
        roles_named, _ = best_score
        rows_have_begun = best is not None and any(suffix in line.lower() for suffix in AUDIO_SUFFIXES)
        if roles_named > 1 or rows_have_begun:
            break
    return best


def _known_header(manifest: Manifest, number: int, line: str, delimiters: str) -> TableHeader | None:
    for names, first_line in manifest.known_headers:
        if first_line and "\t" in delimiters and re.fullmatch(first_line, line):
            return TableHeader(number, "\t", 0, names)
        for delimiter in delimiters:
            if len(names) > 1 and set(names) <= set(_non_empty_fields(line, delimiter)):
                return TableHeader(number, delimiter, 0)
    return None


def _score_as_header(manifest: Manifest, lines: list[str], position: int, delimiter: str) -> tuple[int, int] | None:
    """Return how many roles and columns the line at `position` names, or None if it cannot be the header."""
    names = _non_empty_fields(lines[position], delimiter)
    roles = _roles_named(manifest, names)
    if lines[position].startswith("#") and len(roles) < 2:
        return None
    if roles.isdisjoint(("id", "audio", "text")) or any(name.lower().endswith(AUDIO_SUFFIXES) for name in names):
        return None
    if len(names) == 1 and any("\t" in below for below in lines[position + 1 :]):
        return None  # fairseq's root folder may be called wav
    if len(roles) == 1:
        # One name alone may be a transcript's only word.
        role_comes_first = role_of(names[0]) is not None or names[0] in manifest.choices.values()
        if delimiter == "|" and not role_comes_first and not _is_above_paths(lines, position, names):
            return None
        if position > 0 and not _are_titles(lines[:position], delimiter, len(names)):
            return None
    return len(roles), len(names)


def _is_above_paths(lines: list[str], position: int, names: list[str]) -> bool:
    """Return whether the names are simple words, and the next line names an audio file."""
    below = _non_empty_fields(lines[position + 1], "|") if position + 1 < len(lines) else []
    return all(map(str.isidentifier, names)) and any(field.lower().endswith(AUDIO_SUFFIXES) for field in below)


def _roles_named(manifest: Manifest, names: list[str]) -> set[str]:
    usual = {role for role in map(role_of, names) if role is not None}
    chosen = {role for role, name in manifest.choices.items() if name in names}
    return usual | chosen


def _are_titles(lines: list[str], delimiter: str, width: int) -> bool:
    """Return whether these lines are all too short to be rows of a table with `width` columns."""
    return width > 1 and all(len(_non_empty_fields(line, delimiter)) < width for line in lines)


def _non_empty_fields(line: str, delimiter: str) -> list[str]:
    """Return the fields that are not empty, without their quotes."""
    fields = (field.strip().strip('"').strip() for field in line.lstrip("#").split(delimiter))
    return [field for field in fields if field]


def without_comment_mark(manifest: Manifest, names: list[str]) -> list[str]:
    """Return the names in a header that may be written as a comment, as AudioSet's is."""
    first = names[0].lstrip("# ")
    is_known = role_of(first) or any(first in header.names for header in manifest.known_headers)
    return [first, *names[1:]] if is_known else names


def note_titles(manifest: Manifest, header: TableHeader) -> None:
    """Log that the lines above the header are skipped, unless the file begins with Excel's `sep=` line."""
    if header.titles and not manifest.first_line.lower().startswith("sep="):
        manifest.notes.append(
            f"{manifest.path}: the header is line {header.line}, and the lines above it are left out."
        )


def quotes_commas(manifest: Manifest) -> bool:
    """Return whether a TSV file may be from Excel, which quotes exactly the fields that hold a comma or a quote."""
    fields = [field for _, line in manifest.head if line.count('"') % 2 == 0 for field in line.split("\t")]
    for field in fields:
        inner = field[1:-1] if _QUOTED.fullmatch(field) else None
        if ("," in field or '"' in field) and (inner is None or not ("," in inner or '"' in inner)):
            return False
    return "client_id" not in manifest.first_line


def unquoted_fields(line: str, delimiter: str, *, commas_are_quoted: bool = False) -> list[str]:
    """Split a line in which no quote spans a delimiter, and remove the quotes that a CSV writer added.

    A transcript may itself begin and end with a quote. But only a CSV writer doubles the inner quotes, quotes across
    lines, or quotes an id.
    """
    fields = [field.strip() for field in line.split(delimiter)]
    if '"' not in line:
        return fields
    all_quoted = all(map(_QUOTED.fullmatch, fields))
    for position, field in enumerate(fields):
        has_reason = '""' in field or "\n" in field or (commas_are_quoted and "," in field)
        if all_quoted or (has_reason and _QUOTED.fullmatch(field)):
            fields[position] = field[1:-1].replace('""', '"')
    return fields
