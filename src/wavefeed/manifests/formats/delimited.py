"""Tables under a header: CSV with commas or semicolons, and TSV, in which a quote never spans fields or lines."""

import re
from collections.abc import Iterator
from typing import Any

from wavefeed.errors import Error
from wavefeed.limits import LINE_CHARACTERS
from wavefeed.manifests.chunk import Chunk, in_chunks
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.header import Header, find_header, note_titles, unquoted_fields
from wavefeed.manifests.roles import role_of
from wavefeed.storage.addresses import AUDIO_SUFFIXES
from wavefeed.storage.paths import AnyPath

_COMMON_VOICE, _CLIP_DURATIONS = {"client_id", "path", "sentence"}, "clip_durations.tsv"
_Rows = Iterator[tuple[int, list[str]]]


def _recognises(manifest: Manifest) -> bool:
    return (header := find_header(manifest)) is not None and header.delimiter != "|"


def _sources(manifest: Manifest) -> list[AnyPath]:
    return (
        [manifest.path, *manifest.beside(_CLIP_DURATIONS)]
        if "client_id" in manifest.first_line.lower()
        else [manifest.path]
    )


def _read(manifest: Manifest) -> Iterator[Chunk]:
    if (header := find_header(manifest, "\t,;")) is None:
        raise Error(
            f"{manifest.path}: no header names the audio or the text. Add one, or give its names with columns=."
        )
    note_titles(manifest, header)
    rows = _split(manifest, header)
    names = next(rows)[1]
    if len(named := list(filter(None, names))) > len(set(named)):
        raise Error(f"{manifest.path}:{header.line}: the header names a column twice. Give each its own name.")
    usual = {name.lower(): name for name in names}
    durations = _common_voice(manifest) if usual.keys() >= _COMMON_VOICE else {}
    texts = {name for name in names if role_of(name) == "text" or name == manifest.choices.get("text")}
    for numbers, whole in in_chunks(_whole(manifest, header, names, rows)):
        columns: dict[str, Any] = {
            name or f"column_{place}": list(values) if name in texts else [value or None for value in values]
            for place, (name, values) in enumerate(zip(names, zip(*whole, strict=True), strict=True), 1)
            if name or any(values)
        }
        if durations and "duration" not in usual:
            columns["duration"] = [durations.get(clip) for clip in columns[usual["path"]]]
        yield Chunk(numbers, columns, decimal_commas=header.delimiter == ";")


def _whole(manifest: Manifest, header: Header, names: list[str], rows: _Rows) -> _Rows:
    """Blank rows are dropped, and so is the header where files were joined end to end."""
    width = len(names)
    filled = max(place for place, name in enumerate(names, 1) if name)
    roles = {name: role_of(name) for name in names} | {name: role for role, name in manifest.choices.items() if name}
    content = [place for place, name in enumerate(names) if roles[name] in ("audio", "text")]
    for number, row in rows:
        if not any(row) or [row[0].lstrip("\ufeff"), *row[1:]] == names:
            continue
        # Text under a trailing delimiter of the header has more likely spilt over than been left unnamed.
        if len(row) >= filled and not any(row[filled:]):
            row = (row + [""] * width)[:width]
            if any(row[place] for place in content) or not content:
                yield number, row
            else:
                manifest.fault(number, f"row {row[0]!r}: it has neither audio nor text. If it is a total, remove it.")
            continue
        remedy = (
            "cannot hold a tab or a line break"
            if header.delimiter == "\t"
            else f"that holds {header.delimiter!r} must be in quotes"
        )
        manifest.fault(number, f"row {row[0]!r}: {len(row)} fields, where the header has {filled}. A field {remedy}.")


def _split(manifest: Manifest, header: Header) -> _Rows:
    lines = (line for line in manifest.raw_lines() if line[0] >= header.line)
    delimiter = header.delimiter
    if delimiter == "\t":
        yield from ((number, unquoted_fields(line, delimiter)) for number, line in lines)
        return
    field = re.compile(rf'[ \t]*(?:"((?:[^"]++|"")*+)"[ \t]*|(?![ \t]*")([^{delimiter}]*+))({delimiter}|\Z)')
    unclosed = re.compile(r'[ \t]*"(?:[^"]++|"")*+\Z')
    for number, line in lines:
        if '"' not in line:
            yield number, [value.strip() for value in line.split(delimiter)]
            continue
        row, offset = list[str](), 0
        while True:
            if found := field.match(line, offset):
                row.append(found[2].strip() if found[1] is None else found[1].replace('""', '"'))
                offset = found.end()
                if not found[3]:
                    yield number, row
                    break
            elif unclosed.match(line, offset) and (rest := _to_next_quote(manifest, number, lines, delimiter)):
                line += rest
            else:
                cause = (
                    'a quote does not end where its field does. Put the field in quotes, and write each " in it as "".'
                )
                manifest.fault(number, cause)
                break


def _to_next_quote(manifest: Manifest, first: int, lines: Iterator[tuple[int, str]], delimiter: str) -> str:
    """The lines that go on with a quoted field. A stray quote must not swallow rows, so this is never skipped."""
    rest, size = [], 0
    for number, line in lines:
        rest.append(line)
        size += len(line)
        if size > LINE_CHARACTERS or any(
            v.strip(' "').lower().endswith(AUDIO_SUFFIXES) for v in line.partition('"')[0].split(delimiter)
        ):
            raise Error(
                f"{manifest.path}:{first}: a quote opens here, and is still open at line {number}. Close or double it."
            )
        if '"' in line:
            return "\n" + "\n".join(rest)
    raise Error(f"{manifest.path}:{first}: a quote opens here, and is never closed. Close or double it.")


def _common_voice(manifest: Manifest) -> dict[str, float]:
    """Its paths are bare names under clips/, and a table beside it may give their durations."""
    manifest.root = "clips"
    lines = (line.split("\t") for file in manifest.beside(_CLIP_DURATIONS) for _, line in manifest.lines(file))
    return {fields[0]: int(fields[-1]) / 1000 for fields in lines if fields[-1].isdecimal()}


FORMAT = Format(_read, _recognises, _sources, ("metadata.tsv",))
