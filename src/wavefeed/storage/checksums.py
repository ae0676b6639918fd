"""Checksums that detect damaged files in the cache.

A large file has a `.seal` file beside it, which holds its checksum and a stamp: its size and modification time. While
the stamp matches, the large file is not read for checking. A small entry ends with its checksum.
"""

import uuid
import zlib
from contextlib import suppress
from pathlib import Path

_CHECKSUM_BYTES = 4
_BYTES_AT_ONCE = 1 << 22


def checksum_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.seal")


def write_checksum(path: Path) -> None:
    """Record the file's current checksum and stamp. The caller must hold the file's lock."""
    checksum_path(path).unlink(missing_ok=True)  # it may be another user's
    checksum_path(path).write_text(f"{_checksum_of(path)} {_stamp(path)}")


def checksum_matches(path: Path) -> bool:
    """Return whether the file exists and matches its recorded checksum."""
    with suppress(OSError):
        checksum, _, stamp = checksum_path(path).read_text(errors="replace").partition(" ")
        if stamp == (present := _stamp(path)):
            return True
        if checksum == _checksum_of(path):
            _update_stamp(path, f"{checksum} {present}")
            return True
    return False


def _update_stamp(path: Path, text: str) -> None:
    """Record a new stamp, as after a cache was copied, so that the next process need not read the whole file."""
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    with suppress(OSError):  # the cache may be read-only
        partial.write_text(text)
        partial.replace(checksum_path(path))


def with_checksum(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)


def without_checksum(entry: bytes) -> bytes | None:
    """Return the data that was given to `with_checksum`, or None if the entry is damaged."""
    data = entry[:-_CHECKSUM_BYTES]
    return data if data and zlib.crc32(data).to_bytes(_CHECKSUM_BYTES) == entry[-_CHECKSUM_BYTES:] else None


def _stamp(path: Path) -> str:
    stat = path.stat()
    return f"{stat.st_size} {stat.st_mtime_ns}"


def _checksum_of(path: Path) -> str:
    checksum = 0
    with path.open("rb") as file:
        while data := file.read(_BYTES_AT_ONCE):
            checksum = zlib.crc32(data, checksum)
    return str(checksum)
