"""Audio files in a folder or from a glob. Each may have a transcript, JSON or annotations of the same name."""

from collections import defaultdict
from collections.abc import Iterator
from os.path import commonprefix
from typing import Any, NamedTuple

from wavefeed.manifests.annotations.beside import AnnotationFile, is_wanted, may_be_annotation, with_annotations
from wavefeed.manifests.annotations.files import TEXTS, stems_and_endings
from wavefeed.manifests.chunk import Chunk, chunks_of_rows
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest, cached_per_manifest
from wavefeed.manifests.readers.sidecars import BadSidecar, columns_from
from wavefeed.storage.addresses import AUDIO_SUFFIXES, VIDEO_SUFFIXES, is_web
from wavefeed.storage.paths import AnyPath, address_of, content_of, files_under
from wavefeed.workers.threads import in_threads

_SIDECAR_SUFFIXES = (*TEXTS, "json")


class _AudioFile(NamedTuple):
    """An audio file, and the small files that belong to it."""

    id: str
    location: str
    sidecars: dict[str, AnyPath]
    """The transcript and JSON files, by suffix."""
    annotations: dict[str, AnyPath]
    """The subtitles and other annotation files, by ending."""


@cached_per_manifest
def _clips(manifest: Manifest) -> list[_AudioFile]:
    if manifest.files:
        files = manifest.files
        names = [name for name in files if name.lower().endswith(AUDIO_SUFFIXES)]
        extracted = {_stem(name) for name in names if not name.lower().endswith(VIDEO_SUFFIXES)}
        ids = {name: name for name in names if not (name.lower().endswith(VIDEO_SUFFIXES) and _stem(name) in extracted)}
    else:  # given one by one
        files = _files_beside(manifest.parts)
        ids = _ids_by_address(manifest.parts)
    annotations = _annotations_by_stem(manifest, files, {_stem(location) for location in ids} | ids.keys())
    clips = []
    for location, clip_id in ids.items():
        clip_annotations = annotations.get(location, {}) | annotations.get(_stem(location), {})
        clips.append(_AudioFile(clip_id, location, _sidecars(location, files), clip_annotations))
    return clips


def _stem(location: str) -> str:
    return location.rpartition(".")[0]


def _annotations_by_stem(
    manifest: Manifest, files: dict[str, AnyPath], stems: set[str]
) -> dict[str, dict[str, AnyPath]]:
    """Return the annotation files by stem and then by ending. Each file goes to the longest of `stems` that matches."""
    found = defaultdict[str, dict[str, AnyPath]](dict)
    for name in filter(may_be_annotation, files):
        stem, ending = next((split for split in stems_and_endings(name) if split[0] in stems), ("", ""))
        if stem and is_wanted(manifest, ending):
            found[stem][ending] = files[name]
    return found


def _files_beside(paths: list[AnyPath]) -> dict[str, AnyPath]:
    """Return every file in the folders of `paths`, by address. A folder on a web server cannot be listed."""
    folders = {address_of(path.parent): path.parent for path in paths if not is_web(address_of(path))}
    files = {}
    for folder in folders.values():
        for file in files_under(folder, deep=False).values():
            files[address_of(file)] = file
    return files


def _ids_by_address(paths: list[AnyPath]) -> dict[str, str]:
    """Return each file's id: its path below the deepest folder that holds all the files."""
    addresses = [address_of(path) for path in paths]
    without_queries = [address.partition("?")[0] if is_web(address) else address for address in addresses]
    shared_start = commonprefix(without_queries)  # noqa: RUF071  # commonpath would break the // of a URL
    folder_length = shared_start.rfind("/") + 1
    return {address: name[folder_length:] for address, name in zip(addresses, without_queries, strict=True)}


def _sidecars(location: str, files: dict[str, AnyPath]) -> dict[str, AnyPath]:
    """Return the sidecars of a file by suffix. For a.wav, a.txt is preferred to a.wav.txt."""
    stem = _stem(location)
    sidecars = {}
    for suffix in _SIDECAR_SUFFIXES:
        file = (
            files.get(f"{stem}.{suffix}") or files.get(f"{location}.{suffix}") or files.get(f"{stem}.{suffix.upper()}")
        )
        if file is not None:
            sidecars[suffix] = file
    return sidecars


def _read(manifest: Manifest) -> Iterator[Chunk]:
    return chunks_of_rows(_rows(manifest))


def _rows(manifest: Manifest) -> Iterator[tuple[int, dict[str, Any]]]:
    clips = _clips(manifest)
    all_contents = in_threads(_contents, clips)
    for number, (clip, (sidecars, annotations)) in enumerate(zip(clips, all_contents, strict=True), 1):
        try:
            columns = columns_from(manifest, sidecars)
        except BadSidecar as cause:
            manifest.report_bad_row(number, str(cause), row_id=clip.id)
            continue
        with_timelines = with_annotations(manifest, columns, clip.id, annotations)
        if with_timelines is not None:
            yield number, with_timelines | {"id": clip.id, "audio": clip.location}


def _contents(clip: _AudioFile) -> tuple[dict[str, bytes], dict[str, AnnotationFile]]:
    sidecars = {suffix: content_of(file) for suffix, file in clip.sidecars.items()}
    return sidecars, {ending: AnnotationFile(str(file), content_of(file)) for ending, file in clip.annotations.items()}


def _sources(manifest: Manifest) -> list[AnyPath]:
    return [file for clip in _clips(manifest) for file in (*clip.sidecars.values(), *clip.annotations.values())]


FORMAT = Format(_read, sources=_sources, suffixes=AUDIO_SUFFIXES)
