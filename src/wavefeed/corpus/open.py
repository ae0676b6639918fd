"""`wavefeed.open`: from paths, a dataset or rows to a corpus."""

import hashlib
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.labelled import Labelled, all_columns
from wavefeed.corpus.stack import Stack
from wavefeed.corpus.table import SOURCE, Table
from wavefeed.errors import SettingError, one_of
from wavefeed.index import build as index
from wavefeed.index.cache import Sources, cached_index, sealing_key
from wavefeed.index.sealing import Sealer, unsealed
from wavefeed.manifests.detect import find_manifests
from wavefeed.manifests.formats import FORMATS, in_memory
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roles import checked_choices
from wavefeed.manifests.roots import Folder, checked_root, found_root
from wavefeed.storage.access import Access
from wavefeed.storage.cache import cache_folder, key_of, made_once
from wavefeed.storage.paths import AnyPath, address_of

_SHOWN_FAULTS = 5


def open(
    path: Folder | Any,
    *,
    root: Folder | Mapping[str, Folder] | None = None,
    columns: Mapping[str, str | None] | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
    on_error: str = "raise",
    allow_commands: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    timeout: float = Access.timeout,
    retries: int = Access.retries,
    cache_gb: float | None = None,
) -> Corpus:
    """Open a corpus where it lies. It is indexed the first time, and again after it changes. No audio is decoded.

    Args:
        path: The path or URL of a manifest, a shard or a folder; a glob, or a list of any of these; or a Hugging Face
            `Dataset`, an Arrow table, a pandas frame, or rows as dicts.
        root: The folder or URL that relative paths start from. By default the manifest's folder, or wherever else the
            audio is found. A dict gives a folder for each value of the `source` column, "*" for the rest.
        columns: The manifest's own name for "id", "audio", "text", "duration", "start", "end" or "channel", where
            it is not a usual one. None for a name says that no column has that role.
        format: The format's name. By default it is recognised.
        encoding: The manifest's text encoding.
        on_error: With "skip", bad lines are left out and counted in a warning. So are rows whose audio cannot be
            read, when a filter needs their durations.
        allow_commands: Run the manifest's shell commands, where they do more than decode. Only if you trust it.
        storage_options: For fsspec's filesystem, such as keys and an endpoint; or a dict of those by protocol.
        timeout: The seconds that a request may take. It doubles whenever one runs out.
        retries: How often a failed request is made again, with growing pauses.
        cache_gb: Keep up to this much remote audio on the local disk.
    """
    if format is not None:
        one_of("format", format, FORMATS)
    one_of("on_error", on_error, ("raise", "skip"))
    access = Access({} if storage_options is None else storage_options, allow_commands, timeout, retries, cache_gb)
    choices, given_root = checked_choices(columns), checked_root(root)

    def make(place: AnyPath) -> Manifest:
        return Manifest(place, encoding, access, on_error == "skip", choices, given_root)

    given = [path] if isinstance(path, str | os.PathLike) else path
    if isinstance(given, list | tuple) and given and all(isinstance(one, str | os.PathLike) for one in given):
        tables = [_of_files(*found) for found in find_manifests(given, format, access, make)]
    else:
        tables = [_of_object(make(Path("dataset")), given)]

    for table in tables:
        for note in table.summary.notes:
            warnings.warn(note, stacklevel=2)
        if skipped := table.summary.skipped:
            first = "".join(f"\n  {cause}" for _, cause in table.summary.faults[:_SHOWN_FAULTS])
            warnings.warn(f"{table.name}: bad rows left out: {skipped:,}. The first:{first}", stacklevel=2)
    names = all_columns(tables, None)
    return Corpus(
        Stack([table if list(table.columns) == names else Labelled(table, names, None, None) for table in tables])
    )


def _of_files(manifest: Manifest, format: str) -> Table:
    kind = FORMATS[format]
    listing = key_of(list(manifest.files), list(map(address_of, manifest.parts)))
    sources = Sources(kind.sources(manifest), listing)
    folder = _folder(manifest, address_of(manifest.path), format, manifest.encoding)
    sealer = Sealer(partial(sealing_key, sources))
    file = cached_index(
        folder, sources, lambda out: index.write_index(out, manifest, kind.read(manifest), sealer, folder)
    )
    written = (
        manifest.path.stat().st_mtime_ns
        if isinstance(manifest.path, Path)
        else (manifest.path.facts or {}).get("mtime")
    )
    table = _table(manifest, file, lambda: sealer.key, str(written))
    table.sources = tuple(source for source in (manifest.path, *sources.files) if isinstance(source, Path))
    return table


def _of_object(manifest: Manifest, given: Any) -> Table:
    digest, chunks = in_memory.read(given)
    folder, sealer = _folder(manifest, digest), Sealer(hashlib.sha256(digest.encode()).digest)
    file = made_once(
        folder / "dataset.arrow", lambda out: index.write_index(out, manifest, chunks(manifest), sealer, folder)
    )
    return _table(manifest, file, lambda: sealer.key, "")


def _folder(manifest: Manifest, *key: object) -> Path:
    return cache_folder() / key_of(index.VERSION, manifest.skip, manifest.choices, *key)


def _name(manifest: Manifest, summary: index.Summary) -> str:
    """A format may number the rows by the lines of a file beside the manifest."""
    return (
        manifest.name if manifest.parts or not summary.title else str(manifest.path.with_name(Path(summary.title).name))
    )


def _table(manifest: Manifest, file: Path, find_key: Callable[[], bytes], written: str) -> Table:
    summary, root = index.Summary.of(index.read_index(file)), manifest.given_root
    key = find_key() if summary.sealed else b""
    if root is None:
        root = found_root(manifest.home, unsealed(summary.root, key), summary.relative_paths)
    elif isinstance(root, dict) and SOURCE not in summary.columns:
        raise SettingError(f"root= is a dict of folders by source, but the corpus has no {SOURCE!r} column.")
    durations = file.with_name(f"{file.stem}-{key_of(root, written)}.npy")
    return Table(_name(manifest, summary), file, durations, root, replace(manifest.access, edition=durations.stem), key)
