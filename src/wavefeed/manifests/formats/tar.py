"""Tar shards, as WebDataset and WeNet write them, given directly or in a list with one on each line."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from wavefeed.manifests.annotations.beside import AnnotationFile, Beside, is_annotation
from wavefeed.manifests.chunk import GROUP, Chunk, chunks_of_rows
from wavefeed.manifests.format import Format
from wavefeed.manifests.formats.output import refuse_unfinished
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.file_lists import listed_files
from wavefeed.manifests.readers.members import COMPRESSED_SUFFIXES, Member, members_of
from wavefeed.manifests.readers.sidecars import TEXTS, BadSidecar, columns_from
from wavefeed.storage.addresses import AUDIO_SUFFIXES, shown
from wavefeed.storage.paths import AnyPath, location_of
from wavefeed.workers.threads import in_threads

_SIDECAR_SUFFIXES = tuple(f".{suffix}" for suffix in (*TEXTS, "json", "cls"))
_FIELD = re.compile(r"(\.[^\W\d][^./]*)+$")  # the last dotted parts that begin with a letter, such as .speaker
_SHARDS_AT_ONCE = 8


def _recognises(manifest: Manifest) -> bool:
    if manifest.path.name.lower().endswith(COMPRESSED_SUFFIXES):
        manifest.parts = [manifest.path]  # to be refused by name
        return True
    without_query = manifest.first_line.partition("?")[0]
    return without_query.endswith(".tar") and "\t" not in manifest.first_line


def _shards(manifest: Manifest) -> list[AnyPath]:
    """The shards that were given, or else those that the manifest lists, which are then kept as its parts."""
    if not manifest.parts and "\0" not in manifest.first_line:
        manifest.parts = listed_files(manifest)
    return manifest.parts


def _sources(manifest: Manifest) -> list[AnyPath]:
    is_list = not manifest.parts
    shards = _shards(manifest)
    refuse_unfinished(shards)
    return [manifest.path, *shards] if is_list else list(shards)


def _read(manifest: Manifest) -> Iterator[Chunk]:
    return chunks_of_rows(_rows(manifest))


def _rows(manifest: Manifest) -> Iterator[tuple[int, dict[str, Any]]]:
    shards = [location_of(shard, manifest.access) for shard in _shards(manifest)]
    listings = in_threads(partial(members_of, is_small=_is_sidecar), shards, _SHARDS_AT_ONCE)
    beside = Beside(manifest)
    number = 0
    unused = 0
    first_unused = ""
    for shard, (members, links) in zip(shards, listings, strict=True):
        groups = manifest.shard_groups()
        unused += links
        if links and not first_unused:
            first_unused = f"a link in {shown(shard)}"
        by_key = _by_key(members, manifest.choices.get("audio") or "")
        if shard is shards[0] and "audio" not in manifest.choices:
            _note_pairs(manifest, by_key)
        for key, row_members in by_key.items():
            clips = [member for member in row_members if _is_audio(member)]
            if not clips:
                unused += len(row_members)
                if not first_unused:
                    first_unused = f"{row_members[0].name!r} in {shown(shard)}"
                continue
            number += 1
            try:
                row = _row(manifest, key, row_members, clips)
            except BadSidecar as cause:
                manifest.fault(number, f"in {shown(shard)}, {cause}", row_id=key)
                continue
            with_timelines = beside.added_to(row, key, _annotations(beside, shard, key, row_members))
            if with_timelines is not None:
                yield number, with_timelines | {GROUP: next(groups)}
    beside.finish()
    if unused:
        manifest.notes.append(
            f"{manifest.name}: members that belong to no audio are left out: {unused:,}, such as {first_unused}."
        )


def _row(manifest: Manifest, key: str, members: list[Member], clips: list[Member]) -> dict[str, Any]:
    """The row of the members that share a key. Sidecars give their contents, and other members their locations."""
    fields = {member.name[len(key) + 1 :]: member for member in members}
    if len(fields) < len(members):
        raise BadSidecar("two members have the same name. Give each sample its own key.")
    chosen_field = manifest.choices.get("audio")
    audio = fields.get(chosen_field or "")
    if audio is None:
        audio = min(clips, key=lambda clip: clip.name.count("."))  # a.wav, rather than a.noisy.wav
    contents = {}
    locations = {}
    for field, member in fields.items():
        if member.content is not None and not is_annotation(field):
            contents[field] = member.content
        elif member is not audio or field == chosen_field:
            locations[field] = member.location
    return locations | columns_from(manifest, contents) | {"id": key, "audio": audio.location}


def _annotations(beside: Beside, shard: str, key: str, members: list[Member]) -> dict[str, AnnotationFile]:
    files = {}
    for name, _, content in members:
        ending = name[len(key) + 1 :]
        if content is not None and is_annotation(ending) and beside.is_wanted(ending):
            files[ending] = AnnotationFile(f"{shown(shard)}/{name}", content)
    return files


def _note_pairs(manifest: Manifest, by_key: dict[str, list[Member]]) -> None:
    """Warn if the rows look like the sides of pairs. Only the user can tell, and say which side is the audio."""
    fields = defaultdict[str, set[str]](set)
    for key, members in by_key.items():
        short_key = _FIELD.sub("", key)
        if key != short_key:
            fields[short_key].update(member.name[len(short_key) + 1 :] for member in members if _is_audio(member))
    kinds = {tuple(sorted(own)) for own in fields.values()}
    if len(fields) < 2 or len(kinds) > 1 or len(sides := kinds.pop()) < 2:
        return
    manifest.notes.append(
        f"{manifest.name}: {' and '.join(f'KEY.{side}' for side in sides)} are read as rows of their own. If they "
        f"belong together, name the one that is the row's audio, as in columns={{'audio': {sides[-1]!r}}}."
    )


def _is_sidecar(name: str) -> bool:
    return name.lower().endswith(_SIDECAR_SUFFIXES) or is_annotation(name)


def _is_audio(member: Member) -> bool:
    return member.name.lower().endswith(AUDIO_SUFFIXES)


def _by_key(members: list[Member], chosen_field: str) -> dict[str, list[Member]]:
    """The members of each row, by the key that their names begin with.

    A key may hold dots, as in rec_1.70_3.97.flac, and so may a field's name, as in a.speaker.txt. So a name without its
    last suffix is a key if both audio and something else have it, or if nothing else could go with that audio.
    Otherwise the parts that begin with a letter belong to the field. They always do in a key that has the field which
    was chosen as the audio, such as noisy.wav.
    """
    stems = [member.name.rpartition(".")[0] or member.name for member in members]
    audio_stems = {stem for stem, member in zip(stems, members, strict=True) if _is_audio(member)}
    other_stems = {stem for stem, member in zip(stems, members, strict=True) if not _is_audio(member)}
    short_keys = {stem: _FIELD.sub("", stem) for stem in stems}
    # The short keys of the members that are not audio, unless they pair with audio under a longer key.
    claimed_keys = {short_keys[stem] for stem in other_stems if stem not in audio_stems or stem == short_keys[stem]}
    chosen_keys = set()
    if "." in chosen_field:
        ending = f".{chosen_field}"
        chosen_keys = {member.name.removesuffix(ending) for member in members if member.name.endswith(ending)}
    by_key = defaultdict(list)
    for stem, member in zip(stems, members, strict=True):
        stem_is_key = stem in audio_stems and (stem in other_stems or short_keys[stem] not in claimed_keys)
        key = stem if stem_is_key else short_keys[stem]
        key = next((own for own in (stem, stem.rpartition(".")[0], short_keys[stem]) if own in chosen_keys), key)
        by_key[key].append(member)
    return by_key


FORMAT = Format(_read, _recognises, _sources, suffixes=(".tar",))
