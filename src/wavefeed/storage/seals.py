"""Telling a damaged file of the cache from a sound one.

A large file has a seal beside it: its checksum, size and time. While the last two stay, it is not read to be checked.
A small entry ends with its checksum.
"""

import uuid
import zlib
from contextlib import suppress
from pathlib import Path

_CHECKSUM_BYTES = 4
_BYTES_AT_ONCE = 1 << 22


def seal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.seal")


def seal(path: Path) -> None:
    """Record that the file is sound as it is now. The caller holds its lock."""
    seal_of(path).unlink(missing_ok=True)  # it may be another user's
    seal_of(path).write_text(f"{_checksum_of(path)} {_stamp(path)}")


def is_sound(path: Path) -> bool:
    """Whether the file is there, and holds what was sealed."""
    with suppress(OSError):
        checksum, _, stamp = seal_of(path).read_text(errors="replace").partition(" ")
        if stamp == (present := _stamp(path)):
            return True
        if checksum == _checksum_of(path):
            _stamp_anew(path, f"{checksum} {present}")
            return True
    return False


def _stamp_anew(path: Path, text: str) -> None:
    """Spare the next process the reading of a file whose time has changed, as it does when a cache is copied."""
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    with suppress(OSError):  # a read-only cache serves too
        partial.write_text(text)
        partial.replace(seal_of(path))


def with_checksum(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)


def without_checksum(entry: bytes) -> bytes | None:
    """What `with_checksum` was given, or None if the entry is damaged."""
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
