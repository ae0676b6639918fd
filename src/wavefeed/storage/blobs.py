"""Blobs: bytes that can be read at any offset, from a file or a part of one, local or remote."""

import io
import os
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from wavefeed.errors import Error
from wavefeed.storage.remote import Remote

_FIRST_READ_BYTES = 1 << 14
_MAX_AHEAD_BYTES = 1 << 23
_MAX_REQUEST_BYTES = 1 << 25
_KEPT_BYTES = 1 << 26
_COPIED_BYTES_PER_SECOND = 1e9


class Blob(ABC):
    """A known number of bytes that can be read at any offset."""

    name: str
    """The blob's name in messages."""
    size: int
    path: str | None = None
    """The file's path, if these bytes are a whole local file."""
    open_ended = False
    """Whether other data follows the wanted item, as in an ark."""
    is_remote = False
    """Whether reading the blob needs requests to another machine."""

    @abstractmethod
    def read(self, offset: int, count: int) -> bytes:
        """Return `count` bytes from `offset`, or fewer at the end of the blob."""

    def array(self, offset: int, count: int) -> NDArray[np.uint8]:
        """Return the same bytes as `read`, as a writable array."""
        return np.frombuffer(self.read(offset, count), np.uint8).copy()

    def read_range(self, offset: int, count: int) -> bytes:
        """Return the same bytes as `read`, without reading ahead. Use it if the following bytes are not needed."""
        return self.read(offset, count)

    def identity(self) -> str | None:
        """Return a string that identifies these bytes and changes when they do, or None if there is none."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release the file."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _within(self, offset: int, count: int) -> int:
        """Return how many of the `count` bytes from `offset` exist."""
        return max(0, min(count, self.size - offset))


class MemoryBlob(Blob):
    """Bytes that are in memory."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        self.size = len(data)
        self._data = data

    def read(self, offset: int, count: int) -> bytes:
        return self._data[offset : offset + count]


class BlobPart(Blob):
    """A part of another blob: `size` bytes from `start`, or all bytes from `start`."""

    def __init__(self, whole: Blob, start: int, size: int | None = None) -> None:
        self.name = whole.name
        self.size = whole._within(start, whole.size if size is None else size)
        self.open_ended = whole.open_ended and size is None
        self.is_remote = whole.is_remote
        self._whole: Blob = whole._whole if isinstance(whole, BlobPart) else whole
        self._start: int = start + (whole._start if isinstance(whole, BlobPart) else 0)

    def read(self, offset: int, count: int) -> bytes:
        return self._whole.read(self._start + offset, self._within(offset, count))

    def array(self, offset: int, count: int) -> NDArray[np.uint8]:
        return self._whole.array(self._start + offset, self._within(offset, count))

    def read_range(self, offset: int, count: int) -> bytes:
        return self._whole.read_range(self._start + offset, self._within(offset, count))

    def identity(self) -> str | None:
        whole = self._whole.identity()
        return whole and f"{whole} {self._start} {self.size}"


class FileBlob(Blob):
    """A part of an open local file: `size` bytes from `start`."""

    waited = 0.0
    """The seconds spent opening and reading the file, beyond the time for copying its bytes."""
    on_close: Callable[[float], None] | None = None
    """A function that is called with `waited` when the blob is closed."""

    def __init__(self, name: str, file: io.FileIO, start: int, size: int) -> None:
        self.name = name
        self.size = size
        self._file = file
        self._start = start

    def read(self, offset: int, count: int) -> bytes:
        count = self._within(offset, count)
        began = time.perf_counter()
        data = os.pread(self._file.fileno(), count, self._start + offset)
        self.waited += time.perf_counter() - began - count / _COPIED_BYTES_PER_SECOND
        return data if len(data) == count else self.array(offset, count).tobytes()

    def array(self, offset: int, count: int) -> NDArray[np.uint8]:
        data = np.empty(self._within(offset, count), np.uint8)
        filled = 0
        began = time.perf_counter()
        while filled < len(data):
            got = os.preadv(self._file.fileno(), [data.data[filled:]], self._start + offset + filled)
            if not got:
                break
            filled += got
        self.waited += time.perf_counter() - began - filled / _COPIED_BYTES_PER_SECOND
        return data[:filled]

    def identity(self) -> str:
        stat = os.fstat(self._file.fileno())
        version = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        return f"{os.path.abspath(self._file.name)} {version} {self._start} {self.size}"

    def close(self) -> None:
        self._file.close()
        if self.on_close:
            self.on_close(self.waited)


class RemoteBlob(Blob):
    """A part of a remote file: `size` bytes from `start`.

    The blob keeps recently fetched bytes, and reads further and further ahead while it is read sequentially.
    """

    is_remote = True

    def __init__(self, name: str, remote: Remote, start: int, size: int, *, ahead: bool = True) -> None:
        self.name = name
        self.size = size
        self._remote = remote
        self._start = start
        self._ahead = ahead
        self._spans: deque[tuple[int, bytes]] = deque()

    def read(self, offset: int, count: int) -> bytes:
        return self._read(offset, count, self._ahead)

    def read_range(self, offset: int, count: int) -> bytes:
        return self._read(offset, count, ahead=False)

    def identity(self) -> str | None:
        version = self._remote.version()
        return version and f"{self._remote.url} {version} {self._start} {self.size}"

    def _read(self, offset: int, count: int, ahead: bool) -> bytes:
        stop = offset + self._within(offset, count)
        pieces = []
        while offset < stop:
            start, data = self._span_with(offset, stop - offset, ahead)
            pieces.append(data[offset - start : stop - start])
            offset += len(pieces[-1])
        return b"".join(pieces)

    def _span_with(self, offset: int, wanted: int, ahead: bool) -> tuple[int, bytes]:
        """Return the start and the bytes of a span that contains `offset`. Fetch the span unless it has been kept."""
        spans = list(self._spans)  # other threads may add to it
        for start, data in spans:
            if start <= offset < start + len(data):
                return start, data
        if ahead:
            wanted = max(wanted, _bytes_ahead(spans, offset))
        first = self._start + offset
        count = self._within(offset, min(wanted, _MAX_REQUEST_BYTES))
        span = (offset, self._remote.read(first, first + count))
        if sum(len(data) for _, data in spans) > _KEPT_BYTES:
            self._spans.clear()
        self._spans.append(span)
        return span


def _bytes_ahead(spans: list[tuple[int, bytes]], offset: int) -> int:
    """Return the minimum bytes to fetch at `offset`. This grows while each read starts soon after the last span."""
    if not spans:
        return _FIRST_READ_BYTES
    start, data = spans[-1]
    gap = offset - (start + len(data))
    if not 0 <= gap < _MAX_AHEAD_BYTES // 8:
        return _FIRST_READ_BYTES
    return max(_FIRST_READ_BYTES, min(4 * len(data), _MAX_AHEAD_BYTES))


class BlobFile(io.RawIOBase):
    """A blob as a file object."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = (0, self._position, self._blob.size)  # for SEEK_SET, SEEK_CUR and SEEK_END
        self._position = max(0, origins[whence] + offset)
        return self._position

    def read(self, count: int = -1) -> bytes:
        data = self._blob.read(self._position, self._blob.size if count < 0 else count)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class GuardedFile(BlobFile):
    """A file object that keeps its first error, and then reads as empty. Call `check` after each use.

    This is for C libraries, which would mistake an exception for the end of the file.
    """

    _error: BaseException | None = None

    def read(self, count: int = -1) -> bytes:
        try:
            return b"" if self._error else super().read(count)
        except (Error, OSError, KeyboardInterrupt) as error:
            self._error = error
            return b""

    def check(self) -> None:
        """Raise the error that was kept, if there is one."""
        if self._error:
            raise self._error from None
