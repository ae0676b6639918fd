"""Lhotse's Shar: cuts.000000.jsonl.gz, and for each field of the cuts a tar or JSON Lines with the same number."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from wavefeed.manifests.chunk import GROUP, Chunk, chunks_of_rows
from wavefeed.manifests.format import Format
from wavefeed.manifests.formats.jsonl import parsed
from wavefeed.manifests.lhotse.items import LOCATION_STORAGE, LhotseDict, rows_of_cut, rows_of_items
from wavefeed.manifests.lhotse.mixed_cuts import UnsupportedItem
from wavefeed.manifests.manifest import Manifest, cached_per_manifest
from wavefeed.manifests.readers.members import members_of
from wavefeed.storage.addresses import is_web, parse
from wavefeed.storage.lilcom import lilcom_in
from wavefeed.storage.paths import AnyPath, address_of, files_under, location_of
from wavefeed.workers.threads import in_threads

_FILE = re.compile(r"(?P<field>\w+)(?P<number>\.\d+|)\.(?:tar|jsonl|jsonl\.gz)")
_PLACEHOLDER = re.compile(r'type":\s*"shar"')
_SHARDS_AT_ONCE = 8

_Shard = dict[str, AnyPath]
"""The files that have the same number, by field."""
_Values = dict[str, dict[str, Any]]
"""For each field of a shard except the cuts, the location or the value by cut id."""


def _is_cuts(name: str) -> bool:
    found = _FILE.fullmatch(name)
    return found is not None and found["field"] == "cuts"


def _recognises(manifest: Manifest) -> bool:
    return _is_cuts(manifest.path.name) and any(_PLACEHOLDER.search(line) for _, line in manifest.head)


def cuts_among(files: dict[str, AnyPath], make: Callable[[AnyPath], Manifest]) -> list[AnyPath]:
    """Return the files of a folder that hold the cuts of a Shar."""
    cuts = [path for name, path in files.items() if _is_cuts(name) and path.suffix != ".tar"]
    return cuts if cuts and _recognises(make(cuts[0])) else []


@cached_per_manifest
def _shards(manifest: Manifest) -> list[_Shard]:
    cuts = manifest.parts or [manifest.path]
    if is_web(address_of(manifest.path)):  # its folder cannot be listed
        number = manifest.path.name.removeprefix("cuts").partition(".jsonl")[0]
        files = [manifest.path, *manifest.beside(f"recording{number}.tar", f"features{number}.tar")]
    else:
        files = list((manifest.files or files_under(manifest.home, deep=False)).values())
    by_number = defaultdict[str, _Shard](dict)
    for file in files:
        if found := _FILE.fullmatch(file.name):
            by_number[found["number"]][found["field"]] = file
    names = {file.name for file in cuts}
    return [shard for shard in by_number.values() if "cuts" in shard and shard["cuts"].name in names]


def _sources(manifest: Manifest) -> list[AnyPath]:
    return [file for shard in _shards(manifest) for file in shard.values()]


def _read(manifest: Manifest) -> Iterator[Chunk]:
    return chunks_of_rows(_rows(manifest))


def _rows(manifest: Manifest) -> Iterator[tuple[int, LhotseDict]]:
    shards = _shards(manifest)
    number = 0
    for shard, values in zip(shards, in_threads(partial(_values, manifest), shards, _SHARDS_AT_ONCE), strict=True):
        groups = manifest.shard_groups()
        cuts = _items(manifest, shard["cuts"])
        for _, row in rows_of_items(manifest, cuts, partial(_rows_of, manifest, values), shard["cuts"]):
            number += 1
            yield number, row | {GROUP: next(groups)}


def _items(manifest: Manifest, file: AnyPath) -> Iterator[tuple[int, LhotseDict]]:
    items = ((number, parsed(manifest, number, line, file)) for number, line in manifest.lines(file))
    return ((number, item) for number, item in items if item is not None)


def _values(manifest: Manifest, shard: _Shard) -> _Values:
    values: _Values = {}
    for field, file in shard.items():
        if file.suffix == ".tar":
            members, _ = members_of(location_of(file, manifest.access))
            data = (member for member in members if not member.name.endswith((".json", ".nodata", ".nometa")))
            values[field] = {member.name.rpartition(".")[0]: _location(member.name, member.location) for member in data}
        elif field != "cuts":
            values[field] = {item.get("cut_id", ""): item.get(field) for _, item in _items(manifest, file)}
    return values


def _location(name: str, location: str) -> str:
    address = parse(location)
    return lilcom_in(address.file, address.start or 0, [address.size or 0]) if name.endswith(".llc") else location


def _rows_of(manifest: Manifest, values: _Values, cut: LhotseDict) -> list[LhotseDict]:
    """Return the rows of a cut, with locations in place of its placeholders."""
    fields = {field: by_id[cut["id"]] for field, by_id in values.items() if cut["id"] in by_id}
    audio = fields.pop("recording", None)
    features = fields.pop("features", None)
    source = cut["recording"]["sources"][0] if cut.get("recording") else None
    if source and source["type"] == "shar":
        if audio is None:
            raise UnsupportedItem(
                "no recording tar beside it holds its audio. Copy the Shar again, with all its files."
            )
        source |= {"type": "file", "source": audio}
    elif not source and cut.get("features", {}).get("storage_type") == "shar":
        if features is None:
            raise UnsupportedItem(
                "it has no recording, and no tar holds its features. Export the Shar again with one of them."
            )
        address = parse(features)
        path = features if address.lilcom is not None else f"{address.file}:{address.start}"
        cut["features"] |= {"storage_type": LOCATION_STORAGE, "storage_path": path}
    fields = {field: value for field, value in fields.items() if "#lilcom=" not in str(value)}  # no task reads those
    return rows_of_cut(manifest, cut | {"custom": (cut.get("custom") or {}) | fields})


FORMAT = Format(_read, _recognises, _sources)
