"""The file in which a kernel's machine code is kept: beside the package, or else in the cache.

It ends with a checksum, because LLVM would crash on a damaged file, or run it. Nothing here raises for a folder that
cannot be used: a kernel that cannot be kept is compiled in each process.
"""

import fcntl
import hashlib
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from wavefeed.kernels import machine
from wavefeed.storage.cache import cache_folder, key_of, replacing

_HERE = Path(__file__).parent
_CHECKSUM_BYTES = 32


class Claim(NamedTuple):
    """The right to make an object file. It lasts until each process that has the descriptor `lock` has closed it."""

    path: str
    lock: int


class Claimed(Exception):
    """Another process has the claim."""


class ObjectFile:
    """The file of the kernel `name` for these kinds of arguments, these sources and this machine."""

    def __init__(self, name: str, kinds: tuple[str, ...]) -> None:
        sources = zlib.crc32(b"".join(path.read_bytes() for path in sorted(_HERE.glob("*.py"))))
        key = key_of(sources, kinds, machine.identity())
        self._paths = [folder / f"{name}-{key}.o" for folder in _folders()]

    def read(self) -> bytes | None:
        """The machine code, or None if no folder has a sound copy."""
        for path in self._paths:
            with suppress(OSError):
                content = path.read_bytes()
                code = content[:-_CHECKSUM_BYTES]
                if content[-_CHECKSUM_BYTES:] == _checksum(path, code):
                    return code
        return None

    @contextmanager
    def claimed(self, *, wait: bool) -> Iterator[Claim | None]:
        """A claim in the first folder that can be written to, or None if there is no such folder.

        While another process has the claim, this waits for it, or without `wait` raises `Claimed`.
        """
        claim = self._unlocked_claim()
        if claim is None:
            yield None
            return
        try:
            _lock(claim.lock, wait=wait)
            yield claim
        finally:
            os.close(claim.lock)

    def _unlocked_claim(self) -> Claim | None:
        for path in self._paths:
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                if os.access(path.parent, os.W_OK):
                    lock = os.open(path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o666)
                    return Claim(str(path), lock)
        return None


def keep(code: bytes, claim: Claim) -> None:
    """Write the object file, unless that fails, as on a full disk."""
    path = Path(claim.path)
    with suppress(OSError), replacing(path) as file:
        file.write(code + _checksum(path, code))


def _folders() -> list[Path]:
    """The folders that may hold object files, in the order in which they are tried."""
    folders = []
    if os.access(_HERE, os.R_OK):  # which a package in a zip file is not
        folders.append(_HERE / "__pycache__")
    with suppress(RuntimeError):  # a user without a home has no cache
        folders.append(cache_folder() / "kernels")
    return folders


def _checksum(path: Path, code: bytes) -> bytes:
    """It covers the file's name too, so that one kernel's code never passes for another's."""
    return hashlib.sha256(path.name.encode() + code).digest()


def _lock(descriptor: int, *, wait: bool) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Claimed from None
    except OSError:
        pass  # on a file system without locks several processes compile, and the checksum guards what they write
