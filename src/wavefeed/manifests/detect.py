"""Detection turns the paths that `wavefeed.open` is given into manifests, each with its format."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from wavefeed.errors import Error, SettingError
from wavefeed.faults import error_at
from wavefeed.manifests.formats import FORMATS
from wavefeed.manifests.manifest import Manifest
from wavefeed.storage.access import Access
from wavefeed.storage.addresses import is_web, shown
from wavefeed.storage.paths import AnyPath, RemotePath, expanded, files_under

Given = str | os.PathLike[str]
_MANIFEST_SUFFIXES = {".jsonl", ".tsv", ".csv", ".scp", ".list"}
_SPLITS = ("train", "test", "valid", "dev")
_SHOWN_NAMES = 6


def find_manifests(
    given: Sequence[Given], format: str | None, access: Access, make: Callable[[AnyPath], Manifest]
) -> Iterator[tuple[Manifest, str]]:
    """Each manifest that these paths and patterns stand for, with the name of its format.

    Shards or audio files that follow each other are one manifest, so that thousands need only one index.
    """
    paths = [path for pattern in given for path in expanded(pattern, access)]
    for joint_format, run in groupby(paths, lambda path: _joint_format(path, format)):
        parts = list(run)
        if joint_format is None:
            for path in parts:
                yield _manifest_at(path, format, make)
            continue
        manifest = make(parts[0])
        manifest.parts = parts
        if len(parts) > 1:
            manifest.title = _title_of(given, parts)
        yield manifest, joint_format


def _joint_format(path: AnyPath, format: str | None) -> str | None:
    """The format that takes many files like this one as the parts of one manifest, if there is one."""
    if isinstance(path, Path) and not path.is_file():
        return None
    for name, kind in FORMATS.items():
        if format in (None, name) and path.suffix.lower() in kind.suffixes:
            return name
    return None


def _title_of(given: Sequence[Given], parts: list[AnyPath]) -> str:
    if len(given) == 1:
        return shown(os.fspath(given[0]))
    return f"{parts[0]} and {len(parts) - 1:,} more"


def _manifest_at(path: AnyPath, format: str | None, make: Callable[[AnyPath], Manifest]) -> tuple[Manifest, str]:
    if _is_web_folder(path) or path.is_dir():
        return _manifest_in_folder(path, format, make)
    if not path.exists():
        raise SettingError(f"{path}: no such file or folder.")
    if not path.is_file():
        raise Error(f"{path}: a manifest must be a file, not a pipe or a device. Save it to a file first.")
    manifest = make(path)
    return manifest, format or _recognised_format(manifest)


def _is_web_folder(path: AnyPath) -> bool:
    return isinstance(path, RemotePath) and is_web(path.url) and path.url.partition("?")[0].endswith("/")


def _recognised_format(manifest: Manifest) -> str:
    for name, kind in FORMATS.items():
        if kind.recognises(manifest):
            return name
    if not manifest.head:
        raise Error(f"{manifest.path}: the manifest is empty.")
    number, _ = manifest.head[0]
    cause = (
        "no known kind of manifest begins so. A table needs a header such as audio,text, or its names given with "
        f"columns=. Otherwise pass format= as one of {', '.join(map(repr, FORMATS))}."
    )
    raise error_at(manifest.path, number, cause)


def _manifest_in_folder(
    folder: AnyPath, format: str | None, make: Callable[[AnyPath], Manifest]
) -> tuple[Manifest, str]:
    """The manifest file that a folder holds, or else the folder itself as a manifest of its shards or audio."""
    if format not in ("folder", "librispeech"):
        file = _manifest_file_in(folder, format)
        if file is not None:
            return _manifest_at(file, format, make)
    manifest = make(folder)
    manifest.files = files_under(folder)
    if format == "librispeech" or (format is None and any(name.endswith(".trans.txt") for name in manifest.files)):
        return manifest, "librispeech"
    for name, kind in FORMATS.items():
        manifest.parts = [path for path in manifest.files.values() if path.suffix.lower() in kind.suffixes]
        if manifest.parts and format in (None, name):
            if name != "folder" and len(_splits_among(manifest.files)) > 1:
                raise Error(
                    f"{folder}: this folder holds several splits. Give a glob for one, such as {folder}/**/train*."
                )
            return manifest, name
    raise Error(f"{folder}: this folder holds no wav.scp, metadata table, shards or audio. Give the manifest's path.")


def _manifest_file_in(folder: AnyPath, format: str | None) -> AnyPath | None:
    """The file that has a format's usual name, or the only Lhotse manifest. Any other manifest must be named."""
    for name, kind in FORMATS.items():
        if format in (None, name):
            for usual_name in kind.names_in_folder:
                if (folder / usual_name).is_file():
                    return folder / usual_name
    files = files_under(folder, deep=False)
    lhotse_names = [name for name in files if "supervisions" in name or "cuts" in name]
    if len(lhotse_names) == 1 and ".json" in lhotse_names[0]:
        return files[lhotse_names[0]]
    candidates = [name for name, path in files.items() if _may_be_manifest(name, path)]
    if candidates:
        raise Error(
            f"{folder}: this folder holds {', '.join(candidates[:_SHOWN_NAMES])}. Give the path of the manifest that "
            "you mean, or pass format='folder' for the audio files alone."
        )
    return None


def _may_be_manifest(name: str, path: AnyPath) -> bool:
    last_suffixes = path.suffixes[-2:]  # the very last may be .gz
    return not _MANIFEST_SUFFIXES.isdisjoint(last_suffixes) or "manifest" in name


def _splits_among(relative_paths: Iterable[str]) -> set[str]:
    """The splits with which the name of any of these files, or of a folder above one, begins."""
    names = {name for path in relative_paths for name in path.split("/")}
    return {split for split in _SPLITS if any(name.startswith(split) for name in names)}
