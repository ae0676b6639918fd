"""`wavefeed.open`: from a path to a corpus."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path

from wavefeed.corpus import index
from wavefeed.corpus.cached import cached_index
from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.formats import FORMATS, find_manifest, recognise
from wavefeed.corpus.manifest import Manifest
from wavefeed.corpus.roles import checked_choices
from wavefeed.corpus.table import Table
from wavefeed.errors import SettingError, one_of
from wavefeed.storage.cache import cache_folder, key_of


def open(
    path: str | os.PathLike[str],
    *,
    root: str | os.PathLike[str] | None = None,
    columns: Mapping[str, str | None] | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
) -> Corpus:
    """Open a manifest as a corpus. It is indexed the first time, and again after it changes. No audio is read.

    Args:
        path: The manifest, or the folder of a Kaldi or LJSpeech corpus.
        root: The folder that relative audio paths start from. By default the manifest's folder, or the working
            folder if that is where the audio is.
        columns: The manifest's own name for "id", "audio", "text", "duration", "start", "end" or "channel", where
            it is not a usual one. None for a name says that no column has that role.
        format: "jsonl", "kaldi" or "ljspeech". By default it is recognised.
        encoding: The manifest's text encoding.
    """
    if not isinstance(path, str | os.PathLike):
        raise SettingError(f"wavefeed.open takes the path of a manifest, not {type(path).__name__}.")
    if format is not None:
        one_of("format", format, FORMATS)
    choices = checked_choices(columns)
    manifest = Manifest(find_manifest(Path(path).expanduser(), format), encoding)
    format = format or recognise(manifest)
    kind, absolute = FORMATS[format], manifest.path.absolute()

    folder = cache_folder() / key_of(index.VERSION, os.path.abspath(absolute), format, encoding, choices)
    file = cached_index(
        folder,
        [manifest.path, *kind.companions(manifest.path)],
        lambda out: index.write_index(out, manifest, kind.read(manifest), choices, folder),
    )
    summary = index.Summary.of(index.read_index(file))
    for note in summary.notes:
        warnings.warn(note, stacklevel=2)
    base = _root(root, absolute.parent, summary.relative_paths)
    durations = file.with_name(f"{file.stem}-{key_of(base, absolute.stat().st_mtime_ns)}.npy")
    return Corpus(Table(str(manifest.path), file, durations, base))


def _root(given: str | os.PathLike[str] | None, home: Path, paths: list[str]) -> str:
    if given is None:
        holders = (root for root in (home, Path.cwd()) if any(os.path.exists(root / path) for path in paths))
        return str(next(holders, home))
    if not (root := Path(given).expanduser()).is_dir():
        raise SettingError(f"root={os.fspath(given)!r} is not a folder.")
    return str(root.absolute())
