"""Noticing that local files are slow, as on NFS or Lustre, and keeping the bytes that were read ahead from them."""

import time
from collections.abc import Callable

from wavefeed.storage.blobs import Blob

_SLOW_SECONDS = 0.001  # of waiting for one file
_SLOW_SCORE = 3
_FAST_FILE_SCORE = 0.125  # so that a disk counts as slow once more than one file in nine is
_LEAST_SECONDS = 5.0
_MOST_SECONDS = 300.0
_SECONDS_PER_WAIT = 300
_KEPT_BYTES = 1 << 24


class _Waits:
    """The waits for the files that this process has read lately.

    Files that are read ahead are not timed, because their threads also wait for each other. So a disk counts as slow
    for some time, and then the next files are timed again. That costs about 1% of the time.
    """

    def __init__(self) -> None:
        self._score = 0.0
        self._slow_until = 0.0

    def are_long(self) -> bool:
        return time.monotonic() < self._slow_until

    def add(self, seconds: float) -> None:
        """Record how long one file took to open and read, beyond the time for copying its bytes."""
        if seconds < _SLOW_SECONDS:
            self._score = max(0.0, self._score - _FAST_FILE_SCORE)
        elif not self.are_long():
            self._score += 1
            if self._score >= _SLOW_SCORE:
                self._score = 0
                self._slow_until = time.monotonic() + min(
                    max(_SECONDS_PER_WAIT * seconds, _LEAST_SECONDS), _MOST_SECONDS
                )


disk_waits = _Waits()


def disk_is_slow() -> bool:
    """Return whether this process has lately waited for local files."""
    return disk_waits.are_long()


class KeptBlob(Blob):
    """A local blob that keeps the bytes that were read from it. It opens its file again only for other bytes.

    So a batch that has been read ahead holds no descriptors. `open_again` must give the same version of the file.
    """

    def __init__(self, file: Blob, open_again: Callable[[], Blob]) -> None:
        self.name = file.name
        self.size = file.size
        self.open_ended = file.open_ended
        self._identity = file.identity()
        self._file: Blob | None = file
        self._open_again = open_again
        self._spans: list[tuple[int, bytes]] = []
        self._room = _KEPT_BYTES

    def read(self, offset: int, count: int) -> bytes:
        count = self._within(offset, count)
        for start, data in self._spans:
            if start <= offset and offset + count <= start + len(data):
                return data[offset - start : offset - start + count]
        if not count:
            return b""
        if self._file is None:
            self._file = self._open_again()
        data = self._file.read(offset, count)
        if len(data) <= self._room:
            self._spans.append((offset, data))
            self._room -= len(data)
        return data

    def identity(self) -> str | None:
        return self._identity

    def take_bytes_of(self, other: "KeptBlob") -> None:
        """Keep the bytes that were read for another row from the same file."""
        if other._identity == self._identity:
            self._spans += other._spans

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None
