"""Tar shards, as WebDataset and WeNet write them, given directly or in a list with one on each line."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from wavefeed.manifests.chunk import GROUP, Chunk, chunks_of_rows
from wavefeed.manifests.format import Format
from wavefeed.manifests.formats.output import refuse_unfinished
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.members import Member, members_of
from wavefeed.manifests.readers.sidecars import TEXTS, BadSidecar, columns_from
from wavefeed.manifests.roots import found_root
from wavefeed.storage.addresses import AUDIO_SUFFIXES, is_relative, joined, shown
from wavefeed.storage.paths import AnyPath, expanded, location_of
from wavefeed.workers.threads import in_threads

_SMALL = tuple(f".{suffix}" for suffix in (*TEXTS, "json", "cls"))
_FIELD = re.compile(r"(\.[^\W\d][^./]*)+$")
_SHARDS_AT_ONCE = 8


def _recognises(manifest: Manifest) -> bool:
    if manifest.path.name.lower().endswith((".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")):
        manifest.parts = [manifest.path]  # to be refused by name
        return True
    return manifest.first_line.partition("?")[0].endswith(".tar") and "\t" not in manifest.first_line


def _shards(manifest: Manifest) -> list[AnyPath]:
    if not manifest.parts and not manifest.first_line.count("\0"):
        lines = [line for _, line in manifest.lines()]
        root = (
            manifest.given_root if isinstance(manifest.given_root, str) else found_root(manifest.home, "", lines[:32])
        )
        manifest.parts = [
            shard
            for line in lines
            for shard in expanded(joined(root, line) if is_relative(line) else line, manifest.access)
        ]
    return manifest.parts


def _sources(manifest: Manifest) -> list[AnyPath]:
    files = [*([] if manifest.parts else [manifest.path]), *_shards(manifest)]
    refuse_unfinished(manifest.parts)
    return files


def _read(manifest: Manifest) -> Iterator[Chunk]:
    return chunks_of_rows(_rows(manifest))


def _rows(manifest: Manifest) -> Iterator[tuple[int, dict[str, Any]]]:
    shards = [location_of(shard, manifest.access) for shard in _shards(manifest)]
    listings = in_threads(
        partial(members_of, is_small=lambda name: name.lower().endswith(_SMALL)), shards, _SHARDS_AT_ONCE
    )
    number, unused, example = 0, 0, ""
    for shard, (members, others) in zip(shards, listings, strict=True):
        unused, groups = unused + others, manifest.shard_groups()
        example = example or (f"a link in {shown(shard)}" if others else "")
        for key, own in _by_key(members).items():
            if not (clips := [member for member in own if _is_audio(member)]):
                unused, example = unused + len(own), example or f"{own[0].name!r} in {shown(shard)}"
                continue
            number += 1
            fields = {member.name[len(key) + 1 :]: member for member in own}
            try:
                if len(fields) < len(own):
                    raise BadSidecar("two members have the same name. Give each sample its own key.")
                row = columns_from(manifest, {name: m.content for name, m in fields.items() if m.content is not None})
            except BadSidecar as cause:
                manifest.fault(number, f"row {key!r} of {shown(shard)}: {cause}")
                continue
            chosen = fields.get(manifest.choices.get("audio") or "") or min(
                clips, key=lambda clip: clip.name.count(".")
            )
            files = {
                name: m.location
                for name, m in fields.items()
                if m.content is None and (m is not chosen or name == manifest.choices.get("audio"))
            }
            yield number, files | row | {"id": key, "audio": chosen.location, GROUP: next(groups)}
    if unused:
        manifest.notes.append(
            f"{manifest.name}: members that belong to no audio are left out: {unused:,}, such as {example}."
        )


def _is_audio(member: Member) -> bool:
    return member.name.lower().endswith(AUDIO_SUFFIXES)


def _by_key(members: list[Member]) -> dict[str, list[Member]]:
    """A key may hold dots, as in rec_1.70_3.97.flac, and so may a field's name, as in a.speaker.txt.

    So a name without its last suffix is a key if both audio and something else have it, or if nothing else could go
    with that audio. Otherwise the parts that begin with a letter belong to the field.
    """
    stems = [member.name.rpartition(".")[0] or member.name for member in members]
    heard = {stem for stem, member in zip(stems, members, strict=True) if _is_audio(member)}
    labelled = {stem for stem, member in zip(stems, members, strict=True) if not _is_audio(member)}
    short = {stem: _FIELD.sub("", stem) for stem in stems}
    shared = {short[stem] for stem in labelled if stem not in heard or stem == short[stem]}
    samples = defaultdict(list)
    for stem, member in zip(stems, members, strict=True):
        own = stem in heard and (stem in labelled or short[stem] not in shared)
        samples[stem if own else short[stem]].append(member)
    return samples


FORMAT = Format(_read, _recognises, _sources, suffixes=(".tar",))
