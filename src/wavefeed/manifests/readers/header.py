"""Finding a table's header and delimiter, also under title rows."""

import re
from typing import NamedTuple

from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roles import role_of
from wavefeed.storage.addresses import AUDIO_SUFFIXES

_MOST_TITLE_ROWS = 30
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


class Header(NamedTuple):
    line: int
    delimiter: str
    titles: int
    """The lines above it that hold anything."""


def find_header(manifest: Manifest, delimiters: str = "\t,;|") -> Header | None:
    """The line near the top that names the most roles, unless what is above it looks like rows."""
    lines = [line for line in manifest.head[:_MOST_TITLE_ROWS] if line[1].strip(',;|\t" ')]
    best, most = None, (0, 0)
    for place, (number, line) in enumerate(lines):
        for delimiter in delimiters:
            names = _filled(line, delimiter)
            roles = {role_of(name) for name in names} | {r for r, name in manifest.choices.items() if name in names}
            roles.discard(None)
            if any(name.lower().endswith(AUDIO_SUFFIXES) for name in names) or not roles & {"id", "audio", "text"}:
                continue
            if len(names) == 1 and any("\t" in below for _, below in lines[place + 1 :]):
                continue  # fairseq's root folder may be called wav
            # One name alone may be a transcript's only word.
            leads = role_of(names[0]) or names[0] in manifest.choices.values() or delimiter != "|"
            short_above = place == 0 or (
                len(names) > 1 and all(len(_filled(above, delimiter)) < len(names) for _, above in lines[:place])
            )
            if (len(roles) > 1 or (leads and short_above)) and (len(roles), len(names)) > most:
                best, most = Header(number, delimiter, place), (len(roles), len(names))
        if most[0] > 1 or (best and any(suffix in line.lower() for suffix in AUDIO_SUFFIXES)):
            break
    return best


def note_titles(manifest: Manifest, header: Header) -> None:
    if header.titles and not manifest.first_line.lower().startswith("sep="):
        manifest.notes.append(
            f"{manifest.path}: the header is line {header.line}, and the lines above it are left out."
        )


def unquoted_fields(line: str, delimiter: str) -> list[str]:
    """A transcript may well begin and end with a quote. But only a CSV writer doubles those within, or quotes an id."""
    fields = [field.strip() for field in line.split(delimiter)]
    if '"' not in line:
        return fields
    all_quoted = all(map(_QUOTED.fullmatch, fields))
    return [
        field[1:-1].replace('""', '"') if _QUOTED.fullmatch(field) and (all_quoted or '""' in field) else field
        for field in fields
    ]


def _filled(line: str, delimiter: str) -> list[str]:
    return [name for field in line.split(delimiter) if (name := field.strip().strip('"').strip())]
