"""Compressed tars as a corpus, for `wavefeed pack`.

Each archive is decompressed in one pass into an uncompressed tar, so no member is ever written under its own name. The
members are then opened as if they were in a folder, so that every format and corpus layout can read them.
"""

import bz2
import gzip
import lzma
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import fsspec
import pyarrow as pa

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.open import open as open_corpus
from wavefeed.errors import Error
from wavefeed.limits import check_expansion
from wavefeed.manifests.readers.members import COMPRESSED_SUFFIXES, COMPRESSIONS, members_of
from wavefeed.storage.access import Access, Location
from wavefeed.storage.addresses import AUDIO_SUFFIXES, parse, protocol_of
from wavefeed.storage.cache import cache_folder, key_of, replacing
from wavefeed.storage.files import open_blob
from wavefeed.storage.paths import AnyPath, address_of, content_of, expanded, files_under, version_of

_PROTOCOL = "unpacked"
_COPIED_BYTES = 1 << 22
_OPENERS: dict[str, Any] = {
    "gzip": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zstd": lambda file: pa.CompressedInputStream(file, "zstd"),
}


def archives_at(pattern: str, access: Access) -> list[AnyPath]:
    """Return the compressed tars that a path, a glob or a folder names.

    A folder gives none if it also holds audio, uncompressed tars, Parquet or .scp files.
    """
    paths = expanded(pattern, access)
    if len(paths) == 1 and isinstance(paths[0], Path) and paths[0].is_dir():
        paths = list(files_under(paths[0]).values())
        if any(path.name.lower().endswith((*AUDIO_SUFFIXES, ".tar", ".parquet", ".scp")) for path in paths):
            return []
    return [path for path in paths if path.name.lower().endswith(COMPRESSED_SUFFIXES)]


@contextmanager
def unpacked(archives: list[AnyPath], out: str, options: dict[str, Any]) -> Iterator[Corpus]:
    """Open the archives as a corpus. The unpacked tars stay beside `out` until the block succeeds."""
    staging = (
        cache_folder() / "unpacked" / key_of(out) if protocol_of(out) else Path(f"{os.path.abspath(out)}.unpacked")
    )
    tars = [_decompressed(archive, staging) for archive in archives]
    members = _members(archives, tars, staging)
    fsspec.register_implementation(_PROTOCOL, _MemberFileSystem, clobber=True)
    _MemberFileSystem.set_members(members)
    try:
        yield _corpus_of(members, tars, options)
    finally:
        _MemberFileSystem.set_members({})
    shutil.rmtree(staging)


def _decompressed(archive: AnyPath, staging: Path) -> Path:
    """Decompress an archive, and return the tar. Its time is fixed, so that a resumed job sees it as unchanged."""
    tar = staging / f"{key_of(address_of(archive), version_of(archive))}.tar"
    if tar.exists():
        return tar
    try:
        staging.mkdir(0o700, parents=True, exist_ok=True)
        with archive.open("rb") as file, replacing(tar) as out:
            head = file.read(8)
            file.seek(0)
            kind = next((name for mark, name in COMPRESSIONS.items() if head.startswith(mark)), None)
            content = _OPENERS[kind](file) if kind else file
            while data := content.read(_COPIED_BYTES):
                out.write(data)
                check_expansion(archive, file.tell(), out.tell())
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        fix = f"Free some disk space in {staging.parent}" if getattr(error, "errno", None) else "Copy it again"
        raise Error(f"{archive} cannot be decompressed: {error}. {fix}.") from None
    os.utime(tar, (0, 0))
    return tar


def _members(archives: list[AnyPath], tars: list[Path], staging: Path) -> dict[str, str]:
    """Return each member's location by path: the archive's last two folders, its stem, and the member's name."""
    members: dict[str, str] = {}
    for archive, tar in zip(archives, tars, strict=True):
        stem = archive.name.partition(".t")[0]
        *_, top, folder, _ = f"_/_/{address_of(archive).partition('?')[0]}".split("/")
        listed, _ = members_of(Location(str(tar)))
        for member in listed:
            parts = (part for part in member.name.split("/") if part.strip("."))
            members["/".join([top or "_", folder or "_", stem, *parts])] = member.location
        texts = archive.parent / ".." / "text" / f"{stem}.json"  # where YODAS2 keeps an archive's transcripts
        if texts.is_file():
            copy = staging / f"{tar.stem}.json"
            copy.write_bytes(content_of(texts))
            members[f"{top}/text/{texts.name}"] = f"{copy}#bytes=0+{copy.stat().st_size}"
    return members


def _corpus_of(members: dict[str, str], tars: list[Path], options: dict[str, Any]) -> Corpus:
    audio = [name for name in members if name.lower().endswith(AUDIO_SUFFIXES)]
    tables = [name for name in members if name.endswith((".tsv", ".csv", ".jsonl", "metadata.parquet"))]
    folder = os.path.commonpath([os.path.dirname(name) for name in [*audio, *tables] or members] or [""])
    corpus = open_corpus(f"{_PROTOCOL}://{folder}", **options)
    table = corpus.view.tables[0]
    is_librispeech = any(name.endswith(".trans.txt") for name in members)
    if table.origin.name.endswith(folder) and not (table.origin.summary.known_as or is_librispeech):
        # Nothing but audio and sidecars: these are shards, whose other members are columns too.
        return open_corpus(tars, **options)
    prefix = f"{_PROTOCOL}://"
    return corpus.with_columns(
        audio=lambda row: members.get(name := row.path("audio").removeprefix(prefix), f"/{name}")
    )


class _MemberFileSystem(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """An fsspec filesystem of the archives' members. It works only in this process."""

    protocol = _PROTOCOL
    cachable = False
    _entries: ClassVar[dict[str, dict[str, str | None]]] = {}
    """For each folder: the location of each file in it, or None for a subfolder."""

    @classmethod
    def set_members(cls, members: dict[str, str]) -> None:
        cls._entries = {}
        for path, location in members.items():
            entry: str | None = location
            while path and path not in cls._entries.setdefault(os.path.dirname(path), {}):
                cls._entries[os.path.dirname(path)][path] = entry
                path = os.path.dirname(path)
                entry = None

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        if path in self._entries:
            return {"name": path, "type": "directory", "size": 0}
        location = self._entries.get(os.path.dirname(path), {}).get(path)
        if location is None:
            raise FileNotFoundError(path)
        return {"name": path, "type": "file", "size": parse(location).size, "etag": location}

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        names = list(self._entries.get(self._strip_protocol(path), ()))
        return list(map(self.info, names)) if detail else names

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **options: Any) -> bytes:
        with open_blob(self.info(path)["etag"]) as blob:
            return blob.read(start or 0, (blob.size if end is None else end) - (start or 0))
