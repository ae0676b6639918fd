"""Finding a manifest's index in the cache, and building the index once if it is not there."""

import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from wavefeed.errors import Error
from wavefeed.storage.cache import cache_folder, is_another_users, key_of, locked, replacing
from wavefeed.storage.checksums import checksum_matches, checksum_path, write_checksum
from wavefeed.storage.paths import AnyPath, RemotePath, address_of, version_of
from wavefeed.storage.readers import Readers
from wavefeed.workers.threads import in_threads

_CLOCK_SECONDS = 2.0  # on some file systems, two changes within this time get the same timestamp
_KEEP_SECONDS = 7 * 24 * 3600  # a run that began with an outdated index may still be using it
_REFRESHED = "refreshed"
SHARD_SUFFIXES = (".tar", ".parquet", ".arrow")  # too large to hash, so they are identified by size and timestamp


class Sources(NamedTuple):
    """Everything that determines the content of an index."""

    files: Sequence[AnyPath]
    listing: str = ""
    """A hash of all other inputs, such as the names of files that are not read."""


def folder_for(name: str, readers_at: Callable[[Path], Readers]) -> Path:
    """Return the cache folder for an index and the results that are derived from it.

    Only users who can read the manifest's files may enter the folder. If another user has made the folder and this user
    cannot enter it, this user gets a separate folder.
    """
    folder = cache_folder() / name
    if is_another_users(folder):
        folder = folder.with_name(f"{name}-{os.getuid()}")
    readers = readers_at(folder)
    with suppress(OSError):  # whoever writes to it meets the same error
        folder.mkdir(readers.mode, parents=True, exist_ok=True)
    readers.restrict(folder)
    return folder


def cached_index(folder: Path, sources: Sources, write: Callable[[BinaryIO], None]) -> Path:
    """Return the path of the index in `folder` for the current content of `sources`. Build it if it is missing.

    `write` builds the index. It gets a private file, and gives other users access unless the file holds secrets.
    """
    index = _find_or_build(folder, sources, write)
    if is_another_users(index):
        return _find_or_build(folder.with_name(f"{folder.name}-{os.getuid()}"), sources, write)
    return index


def is_indexed(folder: Path, sources: Sources) -> bool:
    """Return whether `cached_index` would find the index without reading the sources."""
    return _stamped(folder / "stamp", _signature(sources).versions) is not None


def refreshed(folder: Path, sources: Sources) -> Sources:
    """Return the sources with a new refresh mark, so that the index and all results derived from it are rebuilt.

    The mark is stored in `folder`, and `as_last_refreshed` applies it in later calls.
    """
    with locked(folder / "lock"), replacing(folder / _REFRESHED) as file:
        file.write(str(time.time_ns()).encode())
    return as_last_refreshed(folder, sources)


def as_last_refreshed(folder: Path, sources: Sources) -> Sources:
    with suppress(OSError):
        return sources._replace(listing=f"{sources.listing} {(folder / _REFRESHED).read_text(errors='replace')}")
    return sources


def _find_or_build(folder: Path, sources: Sources, write: Callable[[BinaryIO], None]) -> Path:
    """Return the path of the index, which is named after a hash of the sources' content.

    A stamp file avoids hashing again while the sizes and timestamps of the sources stay the same.
    """
    signature = _signature(sources)
    stamp = folder / "stamp"
    if index := _stamped(stamp, signature.versions):
        return index
    with locked(folder / "lock"):
        if index := _stamped(stamp, signature.versions):  # another process got here first
            return index
        content = key_of(_content(sources))
        index = folder / f"{content}.arrow"
        if not (checksum_matches(index) or is_another_users(index)):
            with replacing(index, private=True) as file:
                write(file)
                _check_unchanged(sources, signature, content)
            write_checksum(index)
            _remove_outdated(folder, content)
        if signature.is_reliable and _signature(sources).versions == signature.versions:
            with replacing(stamp) as file:
                file.write(f"{signature.versions} {index.name}".encode())
        _mark_as_used(index)
    return index


class _Signature(NamedTuple):
    versions: str
    """A hash of the files' sizes and timestamps."""
    is_reliable: bool
    """Whether any change to the content is certain to change `versions`."""


def _signature(sources: Sources) -> _Signature:
    remote = any(isinstance(file, RemotePath) for file in sources.files)
    versions = list(in_threads(version_of, sources.files) if remote else map(version_of, sources.files))
    changed = max((file.stat().st_ctime for file in sources.files if isinstance(file, Path)), default=0)
    is_reliable = None not in versions and time.time() - changed > _CLOCK_SECONDS
    return _Signature(key_of(list(map(address_of, sources.files)), versions, sources.listing), is_reliable)


def _check_unchanged(sources: Sources, before: _Signature, content: str) -> None:
    same_versions = _signature(sources).versions == before.versions
    if not same_versions or not (before.is_reliable or key_of(_content(sources)) == content):
        raise Error(f"{sources.files[0]}: the manifest changed while it was read. Open it after it is fully written.")


def _content(sources: Sources) -> list[object]:
    return [sources.listing, *in_threads(_digest, sources.files)]


def _digest(file: AnyPath) -> tuple[str, object]:
    if file.suffix.lower() in SHARD_SUFFIXES:
        version: object = version_of(file)
        if version is None and isinstance(file, RemotePath) and file.facts:
            version = file.facts.get("size")
        return address_of(file), version
    try:
        with file.open("rb") as opened:
            return file.name, hashlib.file_digest(opened, "sha256").hexdigest()  # type: ignore[call-overload]
    except OSError as error:
        raise Error(f"{file}: cannot be read: {error.strerror}.") from None


def _stamped(stamp: Path, signature: str) -> Path | None:
    """Return the index that the stamp file names, if the stamp is for this signature."""
    with suppress(OSError, ValueError):
        stamped, _, name = stamp.read_text().partition(" ")
        if stamped == signature and checksum_matches(index := stamp.with_name(name)):
            _mark_as_used(index)
            return index
    return None


def _mark_as_used(index: Path) -> None:
    with suppress(OSError):  # the cache may be read-only
        os.utime(checksum_path(index))


def _remove_outdated(folder: Path, current: str) -> None:
    """Remove each other index that has long been unused, and the results that were derived from it."""
    for index in folder.glob("*.arrow"):
        used = checksum_path(index) if checksum_path(index).exists() else index
        if index.stem == current or time.time() - used.stat().st_mtime <= _KEEP_SECONDS:
            continue
        with suppress(OSError), index.open("r+b") as opened:
            fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)  # fails while any process has the index mapped
            for file in folder.glob(f"{index.stem}*"):
                file.unlink(missing_ok=True)
