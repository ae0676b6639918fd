"""The file that caches a kernel's machine code: beside the package, or else in the cache folder.

The file ends with a checksum, because LLVM would crash on a damaged file, or run it. An unusable folder is no error
here: a kernel that cannot be saved is compiled in each process.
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


class CompileClaim(NamedTuple):
    """The right to write an object file. It lasts until every process with the descriptor `lock` has closed it."""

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
        """Return the machine code, or None if no folder has a valid copy."""
        for path in self._paths:
            with suppress(OSError):
                content = path.read_bytes()
                code = content[:-_CHECKSUM_BYTES]
                if content[-_CHECKSUM_BYTES:] == _checksum(path, code):
                    return code
        return None

    @contextmanager
    def claimed(self, *, wait: bool) -> Iterator[CompileClaim | None]:
        """Hold a claim in the first writable folder, as a context manager. It gives None if no folder is writable.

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

    def _unlocked_claim(self) -> CompileClaim | None:
        for path in self._paths:
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                if os.access(path.parent, os.W_OK):
                    lock = os.open(path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o666)
                    return CompileClaim(str(path), lock)
        return None


def keep(code: bytes, claim: CompileClaim) -> None:
    """Write the object file, unless that fails, as on a full disk."""
    path = Path(claim.path)
    with suppress(OSError), replacing(path) as file:
        file.write(code + _checksum(path, code))


def _folders() -> list[Path]:
    """Return the folders that may hold object files, in the order in which they are tried."""
    folders = []
    if os.access(_HERE, os.R_OK):  # false for a package in a zip file
        folders.append(_HERE / "__pycache__")
    with suppress(RuntimeError):  # a user without a home has no cache
        folders.append(cache_folder() / "kernels")
    return folders


def _checksum(path: Path, code: bytes) -> bytes:
    """Return the checksum of the code and the file's name, so that one kernel's code is never taken for another's."""
    return hashlib.sha256(path.name.encode() + code).digest()


def _lock(descriptor: int, *, wait: bool) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Claimed from None
    except OSError:
        pass  # on a file system without locks several processes compile, and the checksum guards what they write
