"""Finding the manifests, and the format of each, for the paths that `wavefeed.open` is given."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from wavefeed.errors import Error, SettingError
from wavefeed.manifests.annotations.beside import annotation_options
from wavefeed.manifests.annotations.files import format_of, timelines_in
from wavefeed.manifests.annotations.segment import Ambiguous, BadLine
from wavefeed.manifests.formats import FORMATS, shar
from wavefeed.manifests.layouts.finding import audio_for_labels, tables_among, tree_of
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.file_lists import listed_files, lists_manifests
from wavefeed.manifests.readers.members import COMPRESSED_SUFFIXES, compressed_error
from wavefeed.manifests.splits import is_of_split
from wavefeed.problems import error_at
from wavefeed.storage.access import Access
from wavefeed.storage.addresses import AUDIO_SUFFIXES, is_web, shown, without_audio_suffix
from wavefeed.storage.paths import AnyPath, RemotePath, address_of, content_of, expanded, files_under

_GivenPath = str | os.PathLike[str]
_MANIFEST_SUFFIXES = {".jsonl", ".tsv", ".csv", ".scp", ".list"}
_SPLITS = ("train", "test", "valid", "dev")
_SHOWN_NAMES = 6
_PARQUET_AS_TAR = re.compile(r"parquet_\d+\.tar$")
_MakeManifest = Callable[[AnyPath], Manifest]
_Found = list[tuple[Manifest, str]]


def find_manifests(
    given: Sequence[_GivenPath], format: str | None, access: Access, make: _MakeManifest
) -> Iterator[tuple[Manifest, str]]:
    """Yield each manifest that these paths and patterns stand for, with the name of its format.

    Consecutive shards or audio files form one manifest, so that thousands of files need only one index.
    """
    for manifest, name in _found(given, format, access, make):
        is_parquet = name == "tar" and format is None and _has_parquet_shards(manifest)
        yield manifest, "parquet" if is_parquet else name


def _has_parquet_shards(manifest: Manifest) -> bool:
    """Return whether the ".tar" files are really Parquet files, as CosyVoice's are.

    If the manifest is a list of files with CosyVoice's names, the files become its `parts`.
    """
    if not _PARQUET_AS_TAR.search(manifest.parts[0].name if manifest.parts else manifest.first_line):
        return False
    manifest.parts = manifest.parts or listed_files(manifest)
    with manifest.parts[0].open("rb") as file:
        return bool(file.read(4) == b"PAR1")


def _found(
    given: Sequence[_GivenPath], format: str | None, access: Access, make: _MakeManifest
) -> Iterator[tuple[Manifest, str]]:
    paths = [path for pattern in given for path in expanded(pattern, access)]
    _check_not_compressed(given, paths)
    for joint_format, run in groupby(paths, lambda path: _joint_format(path, format)):
        parts = list(run)
        if joint_format is None:
            for path in parts:
                yield from _manifests_at(path, format, make)
            continue
        manifest = make(parts[0])
        manifest.parts = parts
        if len(parts) > 1:
            manifest.title = _title_of(given, parts)
        yield manifest, joint_format


def _check_not_compressed(given: Sequence[_GivenPath], paths: list[AnyPath]) -> None:
    if len(given) == 1 and len(paths) > 1 and paths[0].name.lower().endswith(COMPRESSED_SUFFIXES):
        raise compressed_error(paths[0], shown(os.fspath(given[0])))


def _joint_format(path: AnyPath, format: str | None) -> str | None:
    """Return the format that reads many files like this one as the parts of one manifest, or None."""
    if isinstance(path, Path) and not os.path.isfile(path):
        return None
    for name, candidate in FORMATS.items():
        if format in (None, name) and path.suffix.lower() in candidate.suffixes:
            return name
    return None


def _title_of(given: Sequence[_GivenPath], parts: list[AnyPath]) -> str:
    if len(given) == 1:
        return shown(os.fspath(given[0]))
    return f"{parts[0]} and {len(parts) - 1:,} more"


def _manifests_at(path: AnyPath, format: str | None, make: _MakeManifest) -> _Found:
    if isinstance(path, Path) and not os.path.exists(path):
        raise SettingError(f"{path}: no such file or folder.")
    if _is_web_folder(path) or path.is_dir():
        return _manifests_in_folder(path, format, make)
    if not path.exists():
        raise SettingError(f"{path}: no such file or folder.")
    if not path.is_file():
        raise Error(f"{path}: a manifest must be a file, not a pipe or a device. Save it to a file first.")
    manifest = make(path)
    if format is None and lists_manifests(manifest):
        return [found for file in listed_files(manifest) for found in _manifests_at(file, None, make)]
    name = format or next((name for name, candidate in FORMATS.items() if candidate.recognises(manifest)), None)
    if name:
        return [(manifest, name)]
    if folder := audio_for_labels(manifest):
        return [_audio_in(folder, "folder", make)]
    raise _unknown_format(manifest)


def _is_web_folder(path: AnyPath) -> bool:
    return isinstance(path, RemotePath) and is_web(path.url) and path.url.partition("?")[0].endswith("/")


def _unknown_format(manifest: Manifest) -> Error:
    if not manifest.head:
        return Error(f"{manifest.path}: the manifest is empty.")
    number, _ = manifest.head[0]
    cause = (
        "the format of this manifest is not recognised. A table needs a header such as audio,text. If its header "
        f"has other names, map them with columns=. Otherwise pass format= as one of {', '.join(map(repr, FORMATS))}."
    )
    return error_at(manifest.path, number, cause)


def _manifests_in_folder(folder: AnyPath, format: str | None, make: _MakeManifest) -> _Found:
    """Return the manifest files in a folder, or else the folder itself as a manifest of shards or audio files."""
    if format in ("folder", "librispeech"):
        return [_audio_in(folder, format, make)]
    for name, candidate in FORMATS.items():
        for usual_name in candidate.names_in_folder if format in (None, name) else ():
            if (folder / usual_name).is_file():
                return _manifests_at(folder / usual_name, format, make)
    manifest = make(folder)
    files = files_under(folder, deep=False)
    manifest.parts = shar.cuts_among(files, make) if format in (None, "shar") else []
    if manifest.parts:
        manifest.files = files
        return [(manifest, "shar")]
    chosen = _only_lhotse_manifest(files) or tables_among(files, manifest) or _named_as(manifest.split, files)
    if chosen:
        return [found for file in chosen for found in _manifests_at(file, format, make)]
    candidates = [name for name, path in files.items() if _may_be_manifest(name, path)]
    if not candidates or _are_annotations(candidates, files, manifest):
        return [_audio_in(folder, format, make)]
    with suppress(Error):
        manifest, name = _audio_in(folder, format, make)
        if name == "folder" and tree_of(manifest):
            return [(manifest, name)]
    raise Error(
        f"{folder}: this folder holds {', '.join(candidates[:_SHOWN_NAMES])}. Give the path of the manifest that "
        'you want, or pass format="folder" to read only the audio files.'
    )


def _are_annotations(names: list[str], files: dict[str, AnyPath], folder: Manifest) -> bool:
    """Return whether the tables are each named after an audio file and list times and texts, as Whisper's do."""
    audio = [name for name in files if name.lower().endswith(AUDIO_SUFFIXES)]
    if not {*audio, *map(without_audio_suffix, audio)}.issuperset(name.rpartition(".")[0] for name in names):
        return False
    try:
        return timelines_in(content_of(files[names[0]]), format_of(names[0]), annotation_options(folder)) is not None
    except (BadLine, Ambiguous):
        return True


def _audio_in(folder: AnyPath, format: str | None, make: _MakeManifest) -> tuple[Manifest, str]:
    """Return a folder as a manifest of its shards or audio files, with the name of the format."""
    manifest = make(folder)
    manifest.files = files_under(folder)
    if format == "librispeech" or (format is None and any(name.endswith(".trans.txt") for name in manifest.files)):
        return manifest, "librispeech"
    for name, candidate in FORMATS.items():
        shards = {
            relative: path for relative, path in manifest.files.items() if path.suffix.lower() in candidate.suffixes
        }
        if name != "folder" and manifest.split:
            shards = {
                relative: path for relative, path in shards.items() if is_of_split(relative, manifest.split)
            } or shards
        if shards and format in (None, name):
            if name != "folder" and len(_splits_among(shards if manifest.split else manifest.files)) > 1:
                raise Error(
                    f"{folder}: this folder holds several splits. Pass split=, or a glob such as {folder}/**/train*."
                )
            manifest.parts = list(shards.values())
            return manifest, name
    if compressed := [name for name in manifest.files if name.lower().endswith(COMPRESSED_SUFFIXES)]:
        raise compressed_error(manifest.files[compressed[0]], shown(address_of(folder)))
    raise Error(f"{folder}: this folder holds no wav.scp, metadata table, shards or audio. Give the manifest's path.")


def _only_lhotse_manifest(files: dict[str, AnyPath]) -> list[AnyPath]:
    names = [name for name in files if "supervisions" in name or "cuts" in name]
    return [files[names[0]]] if len(names) == 1 and ".json" in names[0] else []


def _named_as(split: str | None, files: dict[str, AnyPath]) -> list[AnyPath]:
    """Return the manifest that is named after the split, if there is exactly one."""
    named = [path for name, path in files.items() if name.partition(".")[0] == split and _may_be_manifest(name, path)]
    return named if len(named) == 1 else []


def _may_be_manifest(name: str, path: AnyPath) -> bool:
    last_suffixes = path.suffixes[-2:]  # the very last may be .gz
    return not _MANIFEST_SUFFIXES.isdisjoint(last_suffixes) or "manifest" in name


def _splits_among(relative_paths: Iterable[str]) -> set[str]:
    """Return each split whose name begins the name of one of these files, or of one of their folders."""
    names = {name for path in relative_paths for name in path.split("/")}
    return {split for split in _SPLITS if any(name.startswith(split) for name in names)}
