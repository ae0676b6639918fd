"""Bytes that can be read at any offset: a file or a part of one, on this machine or another."""

import io
import os
from abc import ABC, abstractmethod
from collections import deque
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from wavefeed.errors import Error
from wavefeed.storage.remote import Remote

_FIRST_READ_BYTES, _MOST_AHEAD_BYTES, _LARGEST_REQUEST_BYTES = 1 << 14, 1 << 23, 1 << 25
_KEPT_BYTES = 1 << 26


class Blob(ABC):
    name: str
    """For messages."""
    size: int
    path: str | None = None
    """Set if these bytes are a whole local file."""
    open_ended = False
    """Whether other things follow the one that is wanted, as in an ark."""

    @abstractmethod
    def read(self, offset: int, count: int) -> bytes:
        """Fewer than `count` bytes come only at the end."""

    def array(self, offset: int, count: int) -> NDArray[np.uint8]:
        """The same, in memory that may be written to."""
        return np.frombuffer(self.read(offset, count), np.uint8).copy()

    def close(self) -> None:  # noqa: B027
        """Release the file."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _within(self, offset: int, count: int) -> int:
        return max(0, min(count, self.size - offset))


class MemoryBlob(Blob):
    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.size, self._data = name, len(data), data

    def read(self, offset: int, count: int) -> bytes:
        return self._data[offset : offset + count]


class FileBlob(Blob):
    def __init__(self, name: str, file: io.FileIO, start: int, size: int) -> None:
        self.name, self.size, self._file, self._start = name, size, file, start

    def read(self, offset: int, count: int) -> bytes:
        data = os.pread(self._file.fileno(), count := self._within(offset, count), self._start + offset)
        return data if len(data) == count else self.array(offset, count).tobytes()

    def array(self, offset: int, count: int) -> NDArray[np.uint8]:
        data, filled = np.empty(self._within(offset, count), np.uint8), 0
        while filled < len(data) and (
            got := os.preadv(self._file.fileno(), [data.data[filled:]], self._start + offset + filled)
        ):
            filled += got
        return data[:filled]

    def close(self) -> None:
        self._file.close()


class RemoteBlob(Blob):
    """It keeps what it has fetched lately, and reads further ahead for as long as it is read in order."""

    def __init__(self, name: str, remote: Remote, start: int, size: int, *, ahead: bool = True) -> None:
        self.name, self.size, self._remote, self._start, self._ahead = name, size, remote, start, ahead
        self._spans: deque[tuple[int, bytes]] = deque()

    def read(self, offset: int, count: int) -> bytes:
        pieces, stop = [], offset + self._within(offset, count)
        while offset < stop:
            start, data = self._span_with(offset, stop - offset)
            pieces.append(data[offset - start : stop - start])
            offset += len(pieces[-1])
        return b"".join(pieces)

    def _span_with(self, offset: int, wanted: int) -> tuple[int, bytes]:
        spans = list(self._spans)  # other threads may add to it
        for start, data in spans:
            if start <= offset < start + len(data):
                return start, data
        if self._ahead:
            near = (len(data) for start, data in spans[-1:] if 0 <= offset - start - len(data) < _MOST_AHEAD_BYTES // 8)
            wanted = max(wanted, min(4 * next(near, 0), _MOST_AHEAD_BYTES), _FIRST_READ_BYTES)
        first = self._start + offset
        span = offset, self._remote.read(first, first + self._within(offset, min(wanted, _LARGEST_REQUEST_BYTES)))
        if sum(len(data) for _, data in spans) > _KEPT_BYTES:
            self._spans.clear()
        self._spans.append(span)
        return span


class BlobFile(io.RawIOBase):
    """A blob as a file object."""

    def __init__(self, blob: Blob) -> None:
        self._blob, self._position = blob, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._blob.size)[whence])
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
    """For libraries in C, which would take an exception for the end of the file. Call `check` after each use."""

    _error: BaseException | None = None

    def read(self, count: int = -1) -> bytes:
        try:
            return b"" if self._error else super().read(count)
        except (Error, OSError, KeyboardInterrupt) as error:
            self._error = error
            return b""

    def check(self) -> None:
        if self._error:
            raise self._error from None
