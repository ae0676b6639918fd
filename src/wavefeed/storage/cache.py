"""The user's cache folder. Entries are written atomically, and by one process at a time."""

import ctypes
import hashlib
import json
import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs
import pyarrow as pa
from filelock import FileLock

from wavefeed.errors import RunError, as_list_or_dict
from wavefeed.storage.checksums import checksum_matches, write_checksum
from wavefeed.storage.readers import EVERYONE, Readers


class Unwritable(RunError):
    """The cache cannot be written to."""


def cache_folder() -> Path:
    return Path(os.environ.get("WAVEFEED_CACHE") or platformdirs.user_cache_dir("wavefeed")).expanduser().absolute()


def key_of(*parts: object) -> str:
    """Return a hash of `parts` for use as a file name. The parts must be JSON-serialisable."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=as_list_or_dict).encode()).hexdigest()[:24]


@contextmanager
def locked(lock: Path) -> Iterator[None]:
    """Hold `lock` against all other processes. The system releases it if this one is killed."""
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock):
            yield
    except OSError as error:
        raise Unwritable(
            f"cannot write to the cache in {lock.parent}: {error.strerror or error}. "
            "Set WAVEFEED_CACHE to a writable folder with free space."
        ) from error


@contextmanager
def replacing(path: Path, *, private: bool = False, readers: Readers = EVERYONE) -> Iterator[BinaryIO]:
    """Write a file that replaces `path` only once it is complete. The caller must hold a lock.

    Only its owner can read a `private` file, from its creation until it is passed to `make_readable`. Only `readers`
    can read the finished file.
    """
    partial = path.with_name(path.name + ".partial")  # a fixed name, so that killed writers leave only one file
    mode = 0o600 if private else 0o666 & readers.mode
    try:
        partial.unlink(missing_ok=True)
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            readers.restrict(file.fileno())
            yield file
            readers.restrict(file.fileno())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def make_readable(file: BinaryIO) -> None:
    """Let whoever can read its folder read a private file, once the file is known to hold no secret."""
    os.fchmod(file.fileno(), Path(file.name).parent.stat().st_mode & 0o666)


def made_once(
    path: Path, write: Callable[[BinaryIO], object], *, private: bool = False, readers: Readers = EVERYONE
) -> Path:
    """Return `path`. If the file is missing or damaged, the first process to notice creates it with `write`."""
    if not checksum_matches(path):
        with locked(path.with_suffix(".lock")):
            if not checksum_matches(path):
                with replacing(path, private=private, readers=readers) as file:
                    write(file)
                write_checksum(path)
    return path


def mapped(path: Path) -> pa.Buffer:
    """Memory-map a file, so that all processes share its pages. Unlike `mmap`, this keeps no descriptor open."""
    with pa.memory_map(str(path)) as mapping:
        return mapping.read_buffer()


def release_pages(whole_file: pa.Buffer) -> None:
    """Release this process's pages of a mapped file. They stay in the page cache, and come back when read.

    Otherwise a pass over a column would count the whole column as memory in use.
    """
    ctypes.CDLL(None).madvise(ctypes.c_void_p(whole_file.address), ctypes.c_size_t(whole_file.size), mmap.MADV_DONTNEED)


def is_another_users(path: Path) -> bool:
    """Return whether `path` is a private file or folder of another user of a shared cache."""
    return os.path.exists(path) and not os.access(path, os.R_OK)
