"""A folder of the cache that holds at most so many bytes, shared by all processes. The least recently used go first."""

import io
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from wavefeed.storage.cache import cache_folder, locked, replacing
from wavefeed.storage.seals import with_checksum, without_checksum

_LEFT_AFTER_CLEARING = 0.8
_ABANDONED_SECONDS = 3600  # by a writer that was killed
_BLOCK_BYTES = 4096  # the least that a file takes up


class BoundedCache:
    """The folder `name` of the cache, with one file for each key. `private` entries are each user's own."""

    def __init__(self, name: str, most_bytes: float, *, private: bool = True) -> None:
        self._private = private
        self._folder = cache_folder() / name
        self._most = most_bytes

    def opened(self, key: str, write: Callable[[BinaryIO], object]) -> io.FileIO:
        """The entry, which one process makes with `write` if it is missing. Once open, it outlives being cleared."""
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
        self._count(_room(os.fstat(file.fileno()).st_size))
        return file

    def checked(self, key: str, make: Callable[[], bytes]) -> bytes:
        """The bytes of a small entry, which `make` gives if it is missing or damaged."""
        for _ in range(2):
            with self.opened(key, lambda file: file.write(with_checksum(make()))) as file:
                data = without_checksum(file.readall())
            if data is not None:
                return data
            self.remove(key)
        return make()

    def remove(self, key: str) -> None:
        """Drop the entry, if there is one and it can be dropped."""
        with suppress(OSError):
            self._path_of(key).unlink()

    def _path_of(self, key: str) -> Path:
        return self._folder / key[:2] / (f"{key}-{os.getuid()}" if self._private else key)

    def _count(self, added: int) -> None:
        """Add to the recorded total, and clear entries if that is too large or is not known."""
        with locked(self._folder / "total.lock"):
            record = self._folder / "total"
            text = record.read_text(errors="replace") if record.exists() else ""
            total = int(text) + added if text.isdecimal() else None
            if total is None or total > self._most:
                total = self._cleared()
            record.write_text(str(total))

    def _cleared(self) -> int:
        """Remove abandoned files, and the oldest entries if there are too many. Return the bytes that are left."""
        entries = []
        for path in self._folder.glob("??/*"):
            with suppress(FileNotFoundError):
                stat = path.stat()
                if not path.suffix:
                    entries.append((stat.st_mtime_ns, _room(stat.st_size), path))
                elif path.suffix == ".partial" and time.time() - stat.st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
        total = sum(size for _, size, _ in entries)
        if total <= self._most:
            return total
        for _, size, path in sorted(entries):
            if total <= _LEFT_AFTER_CLEARING * self._most:
                break
            path.unlink(missing_ok=True)
            total -= size
        return total


def _room(size: int) -> int:
    return max(size, _BLOCK_BYTES)


def _opened(path: os.PathLike[str]) -> io.FileIO | None:
    """The entry at `path`, marked as just used, or None if it is missing."""
    try:
        file = io.FileIO(path)
    except OSError:
        return None
    with suppress(OSError):
        os.utime(file.fileno())
    return file
