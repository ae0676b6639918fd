"""A size-limited folder in the cache, shared by all processes. The least recently used entries are evicted first."""

import io
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from wavefeed.storage.cache import cache_folder, locked, replacing
from wavefeed.storage.checksums import with_checksum, without_checksum

_FRACTION_AFTER_EVICTION = 0.8
_ABANDONED_SECONDS = 3600  # after this, a partial file's writer is assumed to have been killed
_BLOCK_BYTES = 4096  # the minimum disk space of a file


class BoundedCache:
    """The folder `name` in the cache, with one file for each key. With `private`, each user has separate entries."""

    def __init__(self, name: str, max_bytes: float, *, private: bool = True) -> None:
        self._private = private
        self._folder = cache_folder() / name
        self._max_bytes = max_bytes

    def opened(self, key: str, write: Callable[[BinaryIO], object]) -> io.FileIO:
        """Open an entry. If it is missing, one process creates it with `write`. An open file survives eviction."""
        path = self._path_of(key)
        file = _opened(path)
        if file:
            return file
        with locked(path.with_name(f"{key[2]}.lock")):
            file = _opened(path)  # another process may have made it meanwhile
            if file:
                return file
            with replacing(path, private=self._private) as out:
                write(out)
                file = io.FileIO(out.name)
        self._count(_disk_bytes(os.fstat(file.fileno()).st_size))
        return file

    def checked(self, key: str, make: Callable[[], bytes]) -> bytes:
        """Return the bytes of a small entry. If the entry is missing or damaged, call `make` and store the result."""
        for _ in range(2):
            with self.opened(key, lambda file: file.write(with_checksum(make()))) as file:
                data = without_checksum(file.readall())
            if data is not None:
                return data
            self.remove(key)
        return make()

    def remove(self, key: str) -> None:
        """Remove the entry, if it exists and can be removed."""
        with suppress(OSError):
            self._path_of(key).unlink()

    def _path_of(self, key: str) -> Path:
        return self._folder / key[:2] / (f"{key}-{os.getuid()}" if self._private else key)

    def _count(self, added: int) -> None:
        """Add to the recorded total size, and evict entries if the total is too large or unknown."""
        with locked(self._folder / "total.lock"):
            record = self._folder / "total"
            text = record.read_text(errors="replace") if record.exists() else ""
            total = int(text) + added if text.isdecimal() else None
            if total is None or total > self._max_bytes:
                total = self._evict()
            record.write_text(str(total))

    def _evict(self) -> int:
        """Remove abandoned files, and the oldest entries if there are too many. Return the bytes that are left."""
        entries = []
        for path in self._folder.glob("??/*"):
            with suppress(FileNotFoundError):
                stat = path.stat()
                if not path.suffix:
                    entries.append((stat.st_mtime_ns, _disk_bytes(stat.st_size), path))
                elif path.suffix == ".partial" and time.time() - stat.st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
        total = sum(size for _, size, _ in entries)
        if total <= self._max_bytes:
            return total
        for _, size, path in sorted(entries):
            if total <= _FRACTION_AFTER_EVICTION * self._max_bytes:
                break
            path.unlink(missing_ok=True)
            total -= size
        return total


def _disk_bytes(size: int) -> int:
    return max(size, _BLOCK_BYTES)


def _opened(path: os.PathLike[str]) -> io.FileIO | None:
    """Open the entry at `path` and mark it as just used. Return None if it is missing."""
    try:
        file = io.FileIO(path)
    except OSError:
        return None
    with suppress(OSError):
        os.utime(file.fileno())
    return file
