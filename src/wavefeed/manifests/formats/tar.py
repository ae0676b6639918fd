"""Tar shards, as WebDataset and WeNet write them. They are given directly, or in a file with one path on each line."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from wavefeed.errors import Error
from wavefeed.manifests.annotations.beside import AnnotationFile, is_wanted, may_be_annotation, with_annotations
from wavefeed.manifests.annotations.files import TEXTS
from wavefeed.manifests.chunk import GROUP, Chunk, chunks_of_rows
from wavefeed.manifests.format import Format
from wavefeed.manifests.formats.output import check_finished
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.file_lists import listed_files
from wavefeed.manifests.readers.members import COMPRESSED_SUFFIXES, Member, members_of
from wavefeed.manifests.readers.sidecars import BadSidecar, columns_from
from wavefeed.storage.addresses import AUDIO_SUFFIXES, shown
from wavefeed.storage.paths import AnyPath, location_of
from wavefeed.text_decoding import NotText, decoded
from wavefeed.workers.threads import in_threads

_SIDECAR_SUFFIXES = tuple(f".{suffix}" for suffix in (*TEXTS, "json", "cls"))
_FIELD = re.compile(r"(\.[^\W\d][^./]*)+$")  # the last dotted parts that begin with a letter, such as .speaker
_SHARDS_AT_ONCE = 8
_VALUE_BYTES = 1 << 16
_BINARY = (
    *AUDIO_SUFFIXES,
    ".npy",
    ".npz",
    ".pt",
    ".pth",
    ".pkl",
    ".pyd",
    ".safetensors",
    ".bin",
    ".png",
    ".jpg",
    ".jpeg",
)
_ABOUT_THE_SHARD = re.compile(
    r"(^|/)(readme|licen[sc]e|copying|changelog|notice|metadata|manifest|info)[^/]*$", re.IGNORECASE
)


def _recognises(manifest: Manifest) -> bool:
    if manifest.path.name.lower().endswith(COMPRESSED_SUFFIXES):
        manifest.parts = [manifest.path]  # so that reading it raises an error that names the file
        return True
    without_query = manifest.first_line.partition("?")[0]
    return without_query.endswith(".tar") and "\t" not in manifest.first_line


def _shards(manifest: Manifest) -> list[AnyPath]:
    """Return the shards that were given, or else those that the manifest lists, which then become its `parts`."""
    if not manifest.parts and "\0" not in manifest.first_line:
        manifest.parts = listed_files(manifest)
    return manifest.parts


def _sources(manifest: Manifest) -> list[AnyPath]:
    is_list = not manifest.parts
    shards = _shards(manifest)
    check_finished(shards)
    return [manifest.path, *shards] if is_list else list(shards)


def _read(manifest: Manifest) -> Iterator[Chunk]:
    return chunks_of_rows(_rows(manifest))


def _rows(manifest: Manifest) -> Iterator[tuple[int, dict[str, Any]]]:
    shards = [location_of(shard, manifest.access) for shard in _shards(manifest)]
    listings = in_threads(partial(members_of, is_small=_should_read), shards, _SHARDS_AT_ONCE)
    number = 0
    for shard, (members, links) in zip(shards, listings, strict=True):
        groups = manifest.shard_groups()
        manifest.drop_or_raise("links in place of audio", [f"{name!r} in {shown(shard)}" for name in links])
        by_key = _by_key(members, manifest.choices.get("audio") or "")
        if shard is shards[0] and "audio" not in manifest.choices:
            _check_no_pairs(manifest, by_key)
        manifest.drop_or_raise(
            "samples without audio", [f"{name!r} in {shown(shard)}" for name in _without_audio(by_key)]
        )
        for key, row_members in by_key.items():
            clips = [member for member in row_members if _is_audio(member)]
            if not clips:
                continue
            number += 1
            try:
                row = _row(manifest, key, row_members, clips)
            except BadSidecar as cause:
                manifest.report_bad_row(number, f"in {shown(shard)}, {cause}", row_id=key)
                continue
            with_timelines = with_annotations(manifest, row, key, _annotations(manifest, shard, key, row_members))
            if with_timelines is not None:
                yield number, with_timelines | {GROUP: next(groups)}


def _without_audio(by_key: dict[str, list[Member]]) -> list[str]:
    """Return one member name for each sample that has no audio. A README or an unrelated file is not a sample."""
    if not (lacking := [key for key, members in by_key.items() if not any(map(_is_audio, members))]):
        return []
    fields = {member.name[len(key) :] for key in by_key.keys() - lacking for member in by_key[key]}
    of_samples = ([member.name for member in by_key[key] if member.name[len(key) :] in fields] for key in lacking)
    return [names[0] for names in of_samples if names and not _ABOUT_THE_SHARD.search(names[0])]


def _row(manifest: Manifest, key: str, members: list[Member], clips: list[Member]) -> dict[str, Any]:
    """Return the row for the members with one key. A small text gives its content, and any other its location."""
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
        if member.content is not None and _is_value(manifest, field, member.content):
            contents[field] = member.content
        elif member is not audio or field == chosen_field:
            locations[field] = member.location
    return locations | columns_from(manifest, contents) | {"id": key, "audio": audio.location}


def _is_value(manifest: Manifest, field: str, content: bytes) -> bool:
    if f".{field}".lower().endswith(_SIDECAR_SUFFIXES):
        return True
    try:
        return not may_be_annotation(field) and "".join(decoded(content, manifest.encoding).split()).isprintable()
    except NotText:
        return False


def _annotations(manifest: Manifest, shard: str, key: str, members: list[Member]) -> dict[str, AnnotationFile]:
    files = {}
    for name, _, content in members:
        ending = name[len(key) + 1 :]
        if content is not None and may_be_annotation(ending) and is_wanted(manifest, ending):
            files[ending] = AnnotationFile(f"{shown(shard)}/{name}", content)
    return files


def _check_no_pairs(manifest: Manifest, by_key: dict[str, list[Member]]) -> None:
    """Raise an error if the rows look like the sides of pairs. Only the user can say which side is the audio."""
    fields = defaultdict[str, set[str]](set)
    for key, members in by_key.items():
        short_key = _FIELD.sub("", key)
        if key != short_key and len(members) == 1:  # a clip that has its own transcript is a whole row
            fields[short_key].update(member.name[len(short_key) + 1 :] for member in members if _is_audio(member))
    kinds = {tuple(sorted(names)) for names in fields.values()}
    if len(fields) < 2 or len(kinds) > 1 or len(sides := kinds.pop()) < 2:
        return
    raise Error(
        f"{manifest.name}: {' and '.join(f'KEY.{side}' for side in sides)} look like the sides of pairs. Pass "
        f"columns={{'audio': {sides[-1]!r}}} with the side that is each row's audio, or columns={{'audio': 'audio'}} "
        "to make each clip a separate row."
    )


def _should_read(name: str, size: int) -> bool:
    name = name.lower()
    return not name.endswith(_BINARY) and (
        size <= _VALUE_BYTES or name.endswith(_SIDECAR_SUFFIXES) or may_be_annotation(name)
    )


def _is_audio(member: Member) -> bool:
    return member.name.lower().endswith(AUDIO_SUFFIXES)


def _by_key(members: list[Member], chosen_field: str) -> dict[str, list[Member]]:
    """Group the members into rows, by the key that their names begin with.

    A key may hold dots, as in rec_1.70_3.97.flac, and so may a field's name, as in a.speaker.txt. A name without its
    last suffix is a key if both an audio file and another file have it, or if no other file could belong to that audio.
    Otherwise the dotted parts that begin with a letter belong to the field. If `chosen_field`, such as noisy.wav, names
    the audio, the text before that field is always the key.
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
        key = next(
            (candidate for candidate in (stem, stem.rpartition(".")[0], short_keys[stem]) if candidate in chosen_keys),
            key,
        )
        by_key[key].append(member)
    return by_key


FORMAT = Format(_read, _recognises, _sources, suffixes=(".tar",))
