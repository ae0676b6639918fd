"""NeMo's tarred sets: JSON Lines whose `shard_id` says which audio_N.tar holds the member `audio_filepath`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from wavefeed.manifests.chunk import GROUP, Chunk, listed
from wavefeed.manifests.format import Format
from wavefeed.manifests.formats import jsonl
from wavefeed.manifests.manifest import Manifest, found_once
from wavefeed.manifests.readers.members import members_of
from wavefeed.storage.addresses import is_web
from wavefeed.storage.paths import AnyPath, RemotePath, address_of, files_under, location_of, path_of

_SHARD = re.compile(r"audio_0*(\d+)\.tar")
_SEGMENT = re.compile(r"-sub\d+(?=\.\w+$|$)")  # marks a further row of the same member
_OPEN_SHARDS = 4096


@found_once
def _shards(manifest: Manifest) -> dict[str, AnyPath]:
    """In the root, beside the manifest, or above it, as they are for one in sharded_manifests/."""
    root, shards = manifest.given_root, dict[str, AnyPath]()
    for folder in [path_of(root, manifest.access)] if isinstance(root, str) else [manifest.home, manifest.home / ".."]:
        if isinstance(folder, RemotePath) and is_web(address_of(folder)):  # which cannot be listed
            numbers = {found for _, line in manifest.lines() for found in re.findall(r'"shard_id":\s*(\d+)', line)}
            shards = {number: folder / f"audio_{number}.tar" for number in sorted(numbers, key=int)}
            shards = shards if shards and next(iter(shards.values())).is_file() else {}
        else:
            shards = {
                found[1]: path
                for name, path in files_under(folder, deep=False).items()
                if (found := _SHARD.fullmatch(name))
            }
        if shards:
            return shards
    return {}


def _recognises(manifest: Manifest) -> bool:
    return '"shard_id"' in manifest.first_line and '"audio_filepath"' in manifest.first_line and bool(_shards(manifest))


def _read(manifest: Manifest) -> Iterator[Chunk]:
    shards = _shards(manifest)

    @lru_cache(_OPEN_SHARDS)
    def members(shard: str) -> dict[str, tuple[str, int]]:
        found = (
            members_of(location_of(shards[shard], manifest.access), lambda name: False)[0] if shard in shards else []
        )
        return {
            member.name: (member.location, group) for member, group in zip(found, manifest.shard_groups(), strict=False)
        }

    for chunk in jsonl.FORMAT.read(manifest):
        blank = [None] * len(chunk.lines)
        names, numbers = (listed(chunk.columns.get(name, blank)) for name in ("audio_filepath", "shard_id"))
        found = {}
        for row, (name, shard) in enumerate(zip(map(str, names), map(str, numbers), strict=True)):
            stem = _SEGMENT.sub("", name)
            if member := members(shard).get(name) or members(shard).get(stem):
                found[row] = member
            else:
                cause = f"audio_{shard}.tar has no such member" if shard in shards else f"there is no audio_{shard}.tar"
                manifest.fault(
                    chunk.lines[row], f"row {name!r}: {cause}. Tar the set again, or give its folder as root=."
                )
        chunk = chunk.only(list(found))
        added = {"audio": [place for place, _ in found.values()], GROUP: [group for _, group in found.values()]}
        yield replace(chunk, columns={"id": [names[row] for row in found]} | chunk.columns | added)


FORMAT = Format(_read, _recognises, lambda manifest: [manifest.path, *_shards(manifest).values()])
