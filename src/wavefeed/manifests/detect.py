"""From what `wavefeed.open` is given to manifests, each with its format."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from wavefeed.errors import Error, SettingError
from wavefeed.manifests.formats import FORMATS
from wavefeed.manifests.manifest import Manifest
from wavefeed.storage.access import Access
from wavefeed.storage.addresses import is_web, shown
from wavefeed.storage.paths import AnyPath, RemotePath, expanded, files_under

Given = str | os.PathLike[str]
_MANIFEST_SUFFIXES = {".jsonl", ".tsv", ".csv", ".scp", ".list"}
_SHOWN_NAMES = 6


def find_manifests(
    given: Sequence[Given], format: str | None, access: Access, make: Callable[[AnyPath], Manifest]
) -> Iterator[tuple[Manifest, str]]:
    """Shards or audio files that follow each other are one manifest, so that thousands need only one index."""
    paths = [path for pattern in given for path in expanded(pattern, access)]
    for kind, run in groupby(paths, lambda path: _joint_format(path, format)):
        own = list(run)
        if kind is None:
            yield from (_one(path, format, make) for path in own)
            continue
        manifest = make(own[0])
        manifest.parts = own
        if len(own) > 1:
            manifest.title = shown(os.fspath(given[0])) if len(given) == 1 else f"{own[0]} and {len(own) - 1:,} more"
        yield manifest, kind


def _joint_format(path: AnyPath, format: str | None) -> str | None:
    names = (name for name, kind in FORMATS.items() if path.suffix.lower() in kind.suffixes and format in (None, name))
    return None if isinstance(path, Path) and not path.is_file() else next(names, None)


def _one(path: AnyPath, format: str | None, make: Callable[[AnyPath], Manifest]) -> tuple[Manifest, str]:
    web_folder = isinstance(path, RemotePath) and is_web(path.url) and path.url.partition("?")[0].endswith("/")
    if web_folder or path.is_dir():
        return _in_folder(path, format, make)
    if not path.exists():
        raise SettingError(f"{path}: no such file or folder.")
    if not path.is_file():
        raise Error(f"{path}: a manifest must be a file, not a pipe or a device. Save it to a file first.")
    manifest = make(path)
    return manifest, format or _recognised(manifest)


def _recognised(manifest: Manifest) -> str:
    for name, kind in FORMATS.items():
        if kind.recognises(manifest):
            return name
    if not manifest.head:
        raise Error(f"{manifest.path}: the manifest is empty.")
    raise Error(
        f"{manifest.path}:{manifest.head[0][0]}: no known kind of manifest begins so. A table needs a header such as "
        f"audio,text, or its names given with columns=. Otherwise pass format= as one "
        f"of {', '.join(map(repr, FORMATS))}."
    )


def _in_folder(folder: AnyPath, format: str | None, make: Callable[[AnyPath], Manifest]) -> tuple[Manifest, str]:
    if format not in ("folder", "librispeech"):
        names = (name for key, kind in FORMATS.items() if format in (None, key) for name in kind.names_in_folder)
        if found := next((folder / name for name in names if (folder / name).is_file()), None):
            return _one(found, format, make)
        top = files_under(folder, deep=False)
        if len(cuts := [name for name in top if "supervisions" in name or "cuts" in name]) == 1 and ".json" in cuts[0]:
            return _one(top[cuts[0]], format, make)
        if others := [
            name for name, path in top.items() if {*path.suffixes[-2:]} & _MANIFEST_SUFFIXES or "manifest" in name
        ]:
            raise Error(
                f"{folder}: this folder holds {', '.join(others[:_SHOWN_NAMES])}. Give the path of the manifest that "
                "you mean, or pass format='folder' for the audio files alone."
            )
    manifest, files = make(folder), files_under(folder)
    manifest.files = files
    if format == "librispeech" or (format is None and any(name.endswith(".trans.txt") for name in files)):
        return manifest, "librispeech"
    for name, kind in FORMATS.items():
        manifest.parts = [path for path in files.values() if path.suffix.lower() in kind.suffixes]
        if manifest.parts and format in (None, name):
            splits = {
                split
                for key in files
                for split in ("train", "test", "valid", "dev")
                if any(part.startswith(split) for part in key.split("/"))
            }
            if name != "folder" and len(splits) > 1:
                raise Error(
                    f"{folder}: this folder holds several splits. Give a glob for one, such as {folder}/**/train*."
                )
            return manifest, name
    raise Error(f"{folder}: this folder holds no wav.scp, metadata table, shards or audio. Give the manifest's path.")
