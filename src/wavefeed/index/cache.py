"""Finding a manifest's index in the cache, and building it once if it is not there."""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from wavefeed.errors import Error
from wavefeed.storage.cache import key_of, locked, replacing
from wavefeed.storage.paths import AnyPath, RemotePath, address_of, version_of
from wavefeed.workers.threads import in_threads

_CLOCK_SECONDS = 2.0  # on the coarsest file systems, a file can change again within this time and keep its times
_KEEP_SECONDS = 7 * 24 * 3600  # an outdated index may still serve a run that began with it
_BULKY = (".tar", ".parquet", ".arrow")  # far too large to hash, so they are known by their sizes and times


class Sources(NamedTuple):
    """All that shapes an index."""

    files: Sequence[AnyPath]
    listing: str = ""
    """Stands for the names of any others."""


def cached_index(folder: Path, sources: Sources, write: Callable[[BinaryIO], None]) -> Path:
    """The index in `folder` for the present content of `sources`, made by `write` if need be.

    An index is named after a hash of the content. A stamp saves hashing again while sizes and times stay the same.
    """
    signature, settled = _signature(sources)
    stamp = folder / "stamp"
    if index := _stamped(stamp, signature):
        return index
    with locked(folder / "lock"):
        if index := _stamped(stamp, signature):  # another process got here first
            return index
        content = key_of(_content(sources))
        index = folder / f"{content}.arrow"
        if not index.exists():
            with replacing(index) as file:
                write(file)
                if _signature(sources)[0] != signature or not (settled or key_of(_content(sources)) == content):
                    raise Error(
                        f"{sources.files[0]}: the manifest changed while it was read. Open it once it is complete."
                    )
            _remove_outdated(folder, content)
        if settled and _signature(sources)[0] == signature:
            with replacing(stamp) as file:
                file.write(f"{signature} {index.name}".encode())
        index.touch()
    return index


def sealing_key(sources: Sources) -> bytes:
    """It cannot be found from the index's name, or from anything else in the cache."""
    return hashlib.sha256(ascii(("sealed", _content(sources))).encode()).digest()


def _signature(sources: Sources) -> tuple[str, bool]:
    """A hash of the files' versions, and whether they are sure to change with the content."""
    remote = any(isinstance(file, RemotePath) for file in sources.files)
    versions = list((in_threads if remote else map)(version_of, sources.files))
    changed = max(
        (int(str(v).split()[-1]) for v, f in zip(versions, sources.files, strict=True) if isinstance(f, Path)),
        default=0,
    )
    settled = None not in versions and time.time() - changed / 1e9 > _CLOCK_SECONDS
    return key_of(list(map(address_of, sources.files)), versions, sources.listing), settled


def _content(sources: Sources) -> list[object]:
    return [sources.listing, *in_threads(_digest, sources.files)]


def _digest(file: AnyPath) -> tuple[str, object]:
    if file.suffix.lower() in _BULKY:
        return address_of(file), version_of(file) or (isinstance(file, RemotePath) and (file.facts or {}).get("size"))
    try:
        with file.open("rb") as opened:
            return file.name, hashlib.file_digest(opened, "sha256").hexdigest()  # type: ignore[call-overload]
    except OSError as error:
        raise Error(f"{file}: cannot be read: {error.strerror}.") from None


def _stamped(stamp: Path, signature: str) -> Path | None:
    with suppress(OSError):
        stamped, _, name = stamp.read_text().partition(" ")
        if stamped == signature and (index := stamp.with_name(name)).exists():
            with suppress(OSError):  # a read-only cache serves too
                os.utime(index)
            return index
    return None


def _remove_outdated(folder: Path, current: str) -> None:
    for index in folder.glob("*.arrow"):
        if index.stem != current and time.time() - index.stat().st_mtime > _KEEP_SECONDS:
            for file in folder.glob(f"{index.stem}*"):
                file.unlink(missing_ok=True)
