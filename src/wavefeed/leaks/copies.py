"""Finding files that are copies of a test set's files: byte for byte, or sample for sample in another lossless format.

Few files are read. A file is compared with a test file only if their durations match, and then their sizes or their
numbers of samples. Lossy re-encodings and excerpts are not found.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cache, cached_property, partial
from typing import TypeVar

import numpy as np

from wavefeed.audio.clip import Clip
from wavefeed.audio.load import TOLERANCE_SECONDS, probe_seconds
from wavefeed.errors import Error, is_run_error
from wavefeed.storage.access import Access, Location
from wavefeed.storage.addresses import is_command, is_relative, parse, protocol_of
from wavefeed.storage.files import open_blob
from wavefeed.storage.pipes import parse_pipe
from wavefeed.tables.column import Seconds
from wavefeed.workers.threads import in_threads_if_slow

_Result = TypeVar("_Result")
_LOSSLESS = (".wav", ".flac", ".aif", ".aiff", ".sph", ".wv", ".au", ".caf", ".w64")
_MIDDLE_BYTES = 1024
_READ_BYTES = 1 << 22


def file_of(location: str) -> str:
    """Return a location in normalised form. For a pipe that only decodes a whole file, return that file."""
    pipe = parse_pipe(location) if is_command(location) else None
    if pipe and not (pipe.start or pipe.seconds or pipe.samples or pipe.channel is not None or is_relative(pipe.file)):
        location = pipe.file
    return location if protocol_of(location) or is_command(location) else os.path.normpath(location)


class Copies:
    """A finder of copies of the test set's `files`. `test_access` is for those files, and `access` for all others."""

    def __init__(self, files: list[str], test_access: Access, access: Access) -> None:
        self._access = access
        self._files = [Location(file, test_access) for file in files]
        self._known = set(files)
        seconds = _each(probe_seconds, self._files)
        self._seconds = dict(zip(self._files, seconds, strict=True))
        self._sorted_seconds = np.sort([length for length in seconds if length is not None])
        self._by_size = _grouped(self._files, _each(_size, self._files))
        self._test_digest = cache(_or_none)

    def among(self, names: list[str], seconds: Seconds) -> dict[int, list[str]]:
        """Return the test files that each of these files is a copy of, by its index. `seconds` are NaN if unknown."""
        if not len(self._sorted_seconds):
            return {}
        fits = self._sorted_seconds.searchsorted(seconds + 2 * TOLERANCE_SECONDS) > self._sorted_seconds.searchsorted(
            seconds - 2 * TOLERANCE_SECONDS
        )
        indexes = [
            index for index in np.flatnonzero(fits | np.isnan(seconds)).tolist() if names[index] not in self._known
        ]
        found = in_threads_if_slow(self._originals, [names[index] for index in indexes])
        return {index: originals for index, originals in zip(indexes, found, strict=True) if originals}

    def _originals(self, name: str) -> list[str]:
        is_local_file = name[0] == "/" and name[-1] not in "0123456789|]"
        if is_local_file:  # a fast path, because nearly all of millions of files take it
            try:
                size: int | None = os.stat(name).st_size
            except OSError:
                return []
        else:
            size = _or_none(_size, Location(name, self._access))
        suffix = name[name.rfind(".") :].lower()
        if size in self._by_size and (found := self._equal(name, self._by_size[size], (_middle_digest, _bytes_digest))):
            return found
        if suffix in _LOSSLESS and self._lossless_suffixes - {suffix}:
            seconds = _or_none(probe_seconds, Location(name, self._access))
            return self._equal(name, self._lossless_by_seconds.get(seconds, []), (_samples_digest,))
        return []

    def _equal(
        self, name: str, candidates: list[Location], digest_functions: tuple[Callable[[str], bytes], ...]
    ) -> list[str]:
        for digest_of in digest_functions:
            digest = _or_none(digest_of, Location(name, self._access)) if candidates else None
            candidates = [file for file in candidates if digest and self._test_digest(digest_of, file) == digest]
        return list(map(str, candidates))

    @cached_property
    def _lossless(self) -> list[Location]:
        return [file for file in self._files if file.lower().endswith(_LOSSLESS)]

    @cached_property
    def _lossless_suffixes(self) -> set[str]:
        return {os.path.splitext(file)[1].lower() for file in self._lossless}

    @cached_property
    def _lossless_by_seconds(self) -> dict[Hashable, list[Location]]:
        return _grouped(self._lossless, [self._seconds[file] for file in self._lossless])


def _grouped(files: list[Location], keys: list[float | None] | list[int | None]) -> dict[Hashable, list[Location]]:
    groups: dict[Hashable, list[Location]] = defaultdict(list)
    for file, key in zip(files, keys, strict=True):
        if key:
            groups[key].append(file)
    return dict(groups)


def _each(function: Callable[[str], _Result], files: list[Location]) -> list[_Result | None]:
    return in_threads_if_slow(partial(_or_none, function), files)


def _or_none(function: Callable[[str], _Result], file: str) -> _Result | None:
    """Return `function(file)`, or None if the file cannot be read. Such a file will not be trained on either."""
    try:
        return None if is_command(file) else function(file)
    except Error as error:
        if is_run_error(error):
            raise
        return None


def _size(file: str) -> int | None:
    address = parse(file)
    if address.size is not None or address.open_ended:
        return address.size
    with open_blob(file, ahead=False) as blob:
        return blob.size


def _middle_digest(file: str) -> bytes:
    with open_blob(file, ahead=False) as blob:
        return hashlib.sha256(blob.read(blob.size // 2, _MIDDLE_BYTES)).digest()


def _bytes_digest(file: str) -> bytes:
    digest = hashlib.sha256()
    with open_blob(file, ahead=False) as blob:
        for offset in range(0, blob.size, _READ_BYTES):
            digest.update(blob.read(offset, _READ_BYTES))
    return digest.digest()


def _samples_digest(file: str) -> bytes:
    return hashlib.sha256(Clip(file).audio(channel="all").tobytes()).digest()
