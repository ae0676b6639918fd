"""`wavefeed.open`: from a path or a dataset to a corpus."""

import hashlib
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wavefeed.corpus import index
from wavefeed.corpus.cached import cached_index
from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.formats import FORMATS, find_manifest, huggingface, recognise
from wavefeed.corpus.manifest import Manifest
from wavefeed.corpus.roles import checked_choices
from wavefeed.corpus.stack import Stack
from wavefeed.corpus.table import SOURCE, Table
from wavefeed.errors import SettingError, one_of
from wavefeed.storage.cache import cache_folder, key_of, made_once

Folder = str | os.PathLike[str]
_SHOWN_FAULTS = 5


def open(
    path: Folder | Any,
    *,
    root: Folder | Mapping[str, Folder] | None = None,
    columns: Mapping[str, str | None] | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
    on_error: str = "raise",
) -> Corpus:
    """Open a manifest as a corpus. It is indexed the first time, and again after it changes. No audio is read.

    Args:
        path: The manifest; the folder of a Kaldi, LJSpeech or saved Hugging Face corpus; or a Hugging Face `Dataset`
            or Arrow table whose rows name their audio.
        root: The folder that relative paths start from. By default the manifest's folder, or the working folder if
            that is where the audio is. A dict gives a folder for each value of the `source` column, "*" for the rest.
        columns: The manifest's own name for "id", "audio", "text", "duration", "start", "end" or "channel", where
            it is not a usual one. None for a name says that no column has that role.
        format: "jsonl", "json", "kaldi", "ljspeech", "fairseq-s2s" or "huggingface". By default it is recognised.
        encoding: The manifest's text encoding.
        on_error: With "skip", bad lines are left out and counted in a warning. So are rows whose audio cannot be
            read, when a filter needs their durations.
    """
    if format is not None:
        one_of("format", format, FORMATS)
    one_of("on_error", on_error, ("raise", "skip"))
    choices, skip = checked_choices(columns), on_error == "skip"
    if isinstance(path, str | os.PathLike):
        manifest = Manifest(find_manifest(Path(path).expanduser(), format), encoding, skip)
        file, written = _index_file(manifest, format or recognise(manifest), choices), manifest.path.stat().st_mtime_ns
    else:
        manifest = Manifest(Path("dataset"), encoding, skip)
        file, written = _index_dataset(manifest, path, choices), 0

    summary = index.Summary.of(index.read_index(file))
    for note in summary.notes:
        warnings.warn(note, stacklevel=2)
    if summary.skipped:
        first = "".join(f"\n  {cause}" for _, cause in summary.faults[:_SHOWN_FAULTS])
        warnings.warn(f"{manifest.path}: bad rows left out: {summary.skipped:,}. The first:{first}", stacklevel=2)
    roots = _given_roots(root, summary) if root is not None else _found_root(manifest.path.absolute().parent, summary)
    durations = file.with_name(f"{file.stem}-{key_of(roots, written)}.npy")
    return Corpus(Stack([Table(str(manifest.path), file, durations, roots)]))


def _index_file(manifest: Manifest, format: str, choices: dict[str, str | None]) -> Path:
    kind = FORMATS[format]
    folder = cache_folder() / key_of(
        index.VERSION, os.path.abspath(manifest.path), format, manifest.encoding, manifest.skip, choices
    )
    return cached_index(
        folder,
        [manifest.path, *kind.companions(manifest.path)],
        lambda out: index.write_index(out, manifest, kind.read(manifest), choices, folder),
    )


def _index_dataset(manifest: Manifest, dataset: Any, choices: dict[str, str | None]) -> Path:
    digest = hashlib.sha256()
    for batch in huggingface.batches_of(dataset):
        digest.update(batch.schema.serialize())
        digest.update(batch.serialize())
    folder = cache_folder() / key_of(index.VERSION, digest.hexdigest(), manifest.skip, choices)
    chunks = huggingface.chunks_of(huggingface.batches_of(dataset))
    return made_once(folder / "dataset.arrow", lambda out: index.write_index(out, manifest, chunks, choices, folder))


def _found_root(home: Path, summary: index.Summary) -> str:
    roots = [home / summary.root, Path.cwd() / summary.root]
    holders = (root for root in roots if any(os.path.exists(root / path) for path in summary.relative_paths))
    return str(next(holders, roots[0]))


def _given_roots(root: Folder | Mapping[str, Folder], summary: index.Summary) -> str | dict[str, str]:
    if not isinstance(root, Mapping):
        return _folder(root)
    if SOURCE not in summary.columns:
        raise SettingError(f"root= is a dict of folders by source, but the corpus has no {SOURCE!r} column.")
    return {str(source): _folder(folder) for source, folder in root.items()}


def _folder(root: Folder) -> str:
    if not isinstance(root, str | os.PathLike) or not Path(root).expanduser().is_dir():
        raise SettingError(f"root={str(root)!r} is not a folder.")
    return str(Path(root).expanduser().absolute())
