"""Finding a manifest's index in the cache, and building it once if it is not there."""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from wavefeed.errors import Error
from wavefeed.storage.cache import key_of, locked, replacing

_CLOCK_SECONDS = 2.0  # on the coarsest file systems, a file can change again within this time and keep its times
_KEEP_SECONDS = 7 * 24 * 3600  # an outdated index may still serve a run that began with it


def cached_index(folder: Path, sources: list[Path], write: Callable[[BinaryIO], None]) -> Path:
    """The index in `folder` for the present content of `sources`, made by `write` if need be.

    An index is named after a hash of the content. A stamp saves hashing again while sizes and times stay the same.
    """
    signature = _signature(sources)
    stamp = folder / "stamp"
    if index := _stamped(stamp, signature):
        return index
    with locked(folder / "lock"):
        if index := _stamped(stamp, signature):  # another process got here first
            return index
        settled = all(time.time() - source.stat().st_ctime > _CLOCK_SECONDS for source in sources)
        content = _content(sources)
        index = folder / f"{content}.arrow"
        if not index.exists():
            with replacing(index) as file:
                write(file)
                if _signature(sources) != signature or not (settled or _content(sources) == content):
                    raise Error(f"{sources[0]}: the manifest changed while it was read. Open it once it is complete.")
            _remove_outdated(folder, content)
        if settled and _signature(sources) == signature:
            with replacing(stamp) as file:
                file.write(f"{signature} {index.name}".encode())
        index.touch()
    return index


def _signature(sources: list[Path]) -> str:
    stats = [(source.name, source.stat()) for source in sources]
    return key_of([(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats])


def _content(sources: list[Path]) -> str:
    digests = []
    for source in sources:
        try:
            with source.open("rb") as file:
                digests.append((source.name, hashlib.file_digest(file, "sha256").hexdigest()))
        except OSError as error:
            raise Error(f"{source}: cannot be read: {error.strerror}.") from None
    return key_of(digests)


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
