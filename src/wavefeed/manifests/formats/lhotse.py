"""Lhotse's manifests: cuts, recordings with their supervisions, and features."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from wavefeed.manifests.chunk import Chunk, Column, blocks_of, chunks_of_rows, listed
from wavefeed.manifests.format import Format
from wavefeed.manifests.formats import json_document
from wavefeed.manifests.formats.jsonl import parsed
from wavefeed.manifests.lhotse import simple_items
from wavefeed.manifests.lhotse.items import (
    LhotseDict,
    RowMaker,
    rows_of_cut,
    rows_of_features,
    rows_of_items,
    rows_of_recording,
    rows_of_supervision,
)
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.json_lines import nested_passages
from wavefeed.manifests.roles import role_of
from wavefeed.storage.paths import AnyPath

_FastReader = Callable[[pa.Table], dict[str, Column] | None]
_KINDS = {  # in the order in which they are tried; an item of a kind has all the keys of one of its sets
    "features": ({"storage_type", "storage_key"},),
    "cuts": ({"type", "supervisions"}, {"type", "tracks"}, {"type", "duration", "feat_value"}),
    "recordings": ({"sources", "sampling_rate"},),
    "supervisions": ({"recording_id", "start", "duration"},),
}
_SUPERVISION = re.compile(r"supervision|(?<![a-z])sup(?=s)")  # in full, or the "sup" of a word that begins "sups"


def _recognises(manifest: Manifest) -> bool:
    return _kind(manifest) is not None


def _kind(manifest: Manifest) -> str | None:
    """Return the kind of Lhotse manifest, judged by its first item, or None if the manifest is not Lhotse's."""
    head = "\n".join(line for _, line in manifest.head)
    try:
        first, _ = json.JSONDecoder().raw_decode(head.removeprefix("[").lstrip())
    except (ValueError, RecursionError):
        return None
    if not isinstance(first, dict):
        return None
    is_ordinary_row = any(role_of(name) == "audio" or name in manifest.choices.values() for name in first)
    if is_ordinary_row:
        return None
    for kind, key_sets in _KINDS.items():
        if any(first.keys() >= keys for keys in key_sets):
            return kind
    return None


def _partner(manifest: Manifest) -> AnyPath | None:
    """Return the file of supervisions for a manifest of recordings, or the reverse. Return None if there is none."""
    name = manifest.path.name
    kind = _kind(manifest)
    if kind == "recordings":
        names = [name.replace("recording", "supervision")]
    elif kind == "supervisions":
        names = [_SUPERVISION.sub("recording", name), re.sub("supervisions?", "audio", name)]
    else:
        return None
    found = manifest.beside(*(other for other in names if other != name))
    return found[0] if found else None


def _sources(manifest: Manifest) -> list[AnyPath]:
    partner = _partner(manifest)
    return [manifest.path] if partner is None else [manifest.path, partner]


def _read(manifest: Manifest) -> Iterator[Chunk]:
    kind = _kind(manifest)
    partner = _partner(manifest)
    if partner is not None:
        if kind == "supervisions":
            return _read_pair(manifest, recordings_file=partner, supervisions_file=manifest.path)
        return _read_pair(manifest, recordings_file=manifest.path, supervisions_file=partner)
    if kind == "supervisions":
        manifest.notes.append(
            f"{manifest.path}: its folder has no matching manifest of recordings, so these rows have no audio."
        )
        return _chunks(manifest, manifest.path, partial(rows_of_supervision, None))
    if kind == "recordings":
        return _chunks(manifest, manifest.path, rows_of_recording)
    if kind == "features":
        return _chunks(manifest, manifest.path, partial(rows_of_features, manifest))
    return _chunks(manifest, manifest.path, partial(rows_of_cut, manifest), simple_items.columns_of_cuts)


def _read_pair(manifest: Manifest, recordings_file: AnyPath, supervisions_file: AnyPath) -> Iterator[Chunk]:
    """Return a row for each supervision, with the audio of its recording."""
    recordings: dict[str, LhotseDict | str] = {}
    for _, columns, items in _parts(manifest, recordings_file, simple_items.columns_of_recordings):
        if columns:
            recordings.update(zip(*map(listed, (columns["recording"], columns["audio"])), strict=True))
        recordings.update((str(item.get("id")), item) for _, item in items)
    manifest.title = str(supervisions_file)
    read_fast = partial(simple_items.columns_of_supervisions, recordings)
    return _chunks(manifest, supervisions_file, partial(rows_of_supervision, recordings), read_fast)


def _chunks(
    manifest: Manifest, file: AnyPath, rows_of: RowMaker, read_fast: _FastReader | None = None
) -> Iterator[Chunk]:
    for first, columns, items in _parts(manifest, file, read_fast):
        if columns:
            yield Chunk(range(first, first + len(columns["id"])), columns)
        yield from chunks_of_rows(rows_of_items(manifest, items, rows_of, file))


def _parts(
    manifest: Manifest, file: AnyPath, read_fast: _FastReader | None
) -> Iterator[tuple[int, dict[str, Column] | None, Iterable[tuple[int, LhotseDict]]]]:
    """Yield the parts of a JSON array or of JSON Lines as (first line number, columns, items).

    A part has columns if `read_fast` could read it, and items otherwise.
    """
    of_file = replace(manifest, path=file)
    if of_file.first_line.startswith("["):
        texts = ((number, text) for number, (_, text) in json_document.objects(of_file))
        yield 1, None, _items(manifest, file, texts)
        return
    for first, passage, columns in nested_passages(manifest, file, read_fast):
        lines = () if columns else (line for block in blocks_of(first, passage) for line in zip(*block, strict=True))
        yield first, columns, _items(manifest, file, lines)


def _items(manifest: Manifest, file: AnyPath, texts: Iterable[tuple[int, str]]) -> Iterator[tuple[int, LhotseDict]]:
    for number, text in texts:
        item = parsed(manifest, number, text, file)
        if item is not None:
            yield number, item


FORMAT = Format(_read, _recognises, _sources)
