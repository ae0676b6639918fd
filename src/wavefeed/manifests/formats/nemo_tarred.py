"""NeMo's tarred sets: JSON Lines whose `shard_id` says which audio_N.tar holds the member `audio_filepath`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from wavefeed.manifests.chunk import GROUP, Chunk, listed
from wavefeed.manifests.format import Format
from wavefeed.manifests.formats import jsonl
from wavefeed.manifests.manifest import Manifest, cached_per_manifest
from wavefeed.manifests.readers.members import members_of
from wavefeed.storage.addresses import AUDIO_SUFFIXES, is_web
from wavefeed.storage.paths import AnyPath, RemotePath, address_of, files_under, location_of, path_of

_SHARD = re.compile(r"audio_0*(\d+)\.tar")  # the group is the shard's number, without leading zeros
_SHARD_ID = re.compile(r'"shard_id":\s*(\d+)')  # the same number in a line of the manifest
_SEGMENT = re.compile(r"-sub\d+(?=\.\w+$|$)")  # the -sub1 of a-sub1.wav marks a further row of the member a.wav
_OPEN_SHARDS = 4096

_Members = dict[str, tuple[str, int]]
"""The location and the group of each member of a shard, by member name."""


@cached_per_manifest
def _shards(manifest: Manifest) -> dict[str, AnyPath]:
    """Return the shards by number.

    They are in the root, in the manifest's folder, or in its parent, as for a manifest in sharded_manifests/.
    """
    if isinstance(manifest.given_root, str):
        folders = [path_of(manifest.given_root, manifest.access)]
    else:
        folders = [manifest.home, manifest.home / ".."]
    for folder in folders:
        is_on_web = isinstance(folder, RemotePath) and is_web(address_of(folder))
        shards = _shards_on_web(manifest, folder) if is_on_web else _shards_in(folder)
        if shards:
            return shards
    return {}


def _shards_in(folder: AnyPath) -> dict[str, AnyPath]:
    shards = {}
    for name, path in files_under(folder, deep=False).items():
        if match := _SHARD.fullmatch(name):
            shards[match[1]] = path
    return shards


def _shards_on_web(manifest: Manifest, folder: AnyPath) -> dict[str, AnyPath]:
    """Return the shards that the manifest names, if the first is in `folder`. A web folder cannot be listed."""
    named = {number for _, line in manifest.lines() for number in _SHARD_ID.findall(line)}
    numbers = sorted(named, key=int)
    shards = {number: folder / f"audio_{number}.tar" for number in numbers}
    if not numbers or not shards[numbers[0]].is_file():
        return {}
    return shards


def _recognises(manifest: Manifest) -> bool:
    return '"shard_id"' in manifest.first_line and '"audio_filepath"' in manifest.first_line and bool(_shards(manifest))


def _sources(manifest: Manifest) -> list[AnyPath]:
    return [manifest.path, *_shards(manifest).values()]


def _read(manifest: Manifest) -> Iterator[Chunk]:
    shards = _shards(manifest)

    @lru_cache(_OPEN_SHARDS)
    def members_in(shard: str) -> _Members:
        return _members(manifest, shards[shard]) if shard in shards else {}

    for chunk in jsonl.read(manifest):
        blank = [None] * len(chunk.lines)
        names = listed(chunk.columns.get("audio_filepath", blank))
        shard_ids = listed(chunk.columns.get("shard_id", blank))
        kept_rows = []
        locations = []
        groups = []
        for row, (name, shard) in enumerate(zip(map(str, names), map(str, shard_ids), strict=True)):
            members = members_in(shard)
            member = (
                members.get(name) or members.get(_SEGMENT.sub("", name)) or members.get(_stem(_SEGMENT.sub("", name)))
            )
            if member is None:
                if shard in shards:
                    cause = f"audio_{shard}.tar has no such member. Create the tarred dataset again."
                else:
                    cause = f"there is no audio_{shard}.tar. Put it beside the other shards."
                manifest.report_bad_row(chunk.lines[row], cause, row_id=name)
                continue
            location, group = member
            kept_rows.append(row)
            locations.append(location)
            groups.append(group)
        kept = chunk.only(kept_rows)
        default_ids = [names[row] for row in kept_rows]
        yield replace(kept, columns={"id": default_ids, **kept.columns, "audio": locations, GROUP: groups})


def _members(manifest: Manifest, shard: AnyPath) -> _Members:
    members, _ = members_of(location_of(shard, manifest.access))
    groups = manifest.shard_groups()
    by_name = {member.name: (member.location, next(groups)) for member in members}
    # With --force_codec, the manifest keeps the suffix that the audio had before.
    by_stem = {_stem(name): member for name, member in by_name.items() if name.lower().endswith(AUDIO_SUFFIXES)}
    return by_stem | by_name


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name


FORMAT = Format(_read, _recognises, _sources)
