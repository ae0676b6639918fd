"""Detection of slow local files, as on NFS or Lustre, and a blob that keeps the bytes read ahead from them."""

import time
from collections.abc import Callable

from wavefeed.storage.blobs import Blob

_SLOW_SECONDS = 0.001  # of waiting for one file
_SLOW_SCORE = 3
_FAST_FILE_SCORE = 0.125  # so that a disk counts as slow once more than one file in nine is
_MIN_SLOW_PERIOD_SECONDS = 5.0
_MAX_SLOW_PERIOD_SECONDS = 300.0
_SLOW_PERIOD_PER_WAIT = 300
_KEPT_BYTES = 1 << 24


class _Waits:
    """The recent waits of this process for local files.

    Files that are read ahead are not timed, because their threads also wait for each other. So a disk counts as slow
    for a limited period, and then the next files are timed again. That costs about 1% of the time.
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
                    max(_SLOW_PERIOD_PER_WAIT * seconds, _MIN_SLOW_PERIOD_SECONDS), _MAX_SLOW_PERIOD_SECONDS
                )


disk_waits = _Waits()


def disk_is_slow() -> bool:
    """Return whether this process has recently waited for local files."""
    return disk_waits.are_long()


class KeptBlob(Blob):
    """A local blob that keeps the bytes that were read from it, and reopens its file only for other bytes.

    So a batch that has been read ahead holds no file descriptors. `open_again` must open the same version of the file.
    """

    def __init__(self, file: Blob, open_again: Callable[[], Blob]) -> None:
        self.name = file.name
        self.size = file.size
        self.open_ended = file.open_ended
        self._identity = file.identity()
        self._file: Blob | None = file
        self._open_again = open_again
        self._spans: list[tuple[int, bytes]] = []
        self._free_bytes = _KEPT_BYTES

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
        if len(data) <= self._free_bytes:
            self._spans.append((offset, data))
            self._free_bytes -= len(data)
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
