"""Finding frames in a FLAC file by the numbers in their headers, without reading the whole file."""

from typing import NamedTuple

from wavefeed.audio.decoders.flac_frames import MAX_HEADER_BYTES, FrameHeader, StreamInfo, frame_header
from wavefeed.storage.blobs import Blob

_FIXED_SIZE_SYNC = b"\xff\xf8"  # starts each frame if all have the same length; only such streams are searched
_MAX_FRAME_OVERHEAD = 256  # bytes beyond the samples, with room for a tag after the frame
_EXTRA_FRAMES = 6  # unneeded frames that may be read at each end, to save requests
_MAX_PROBES = 24


class FramePosition(NamedTuple):
    offset: int
    sample: int
    """The index of the frame's first sample."""


def last_frame(blob: Blob, info: StreamInfo) -> FramePosition | None:
    """Return the file's last frame, or None unless it ends exactly at the declared length."""
    start = max(0, blob.size - _largest_frame_bytes(info))
    headers = _headers_in(blob.read_range(start, blob.size))
    if not headers:
        return None
    position, header = headers[-1]
    sample = header.number * info.max_frame_samples
    return FramePosition(start + position, sample) if sample + header.samples == info.length else None


def frames_around(
    blob: Blob, info: StreamInfo, first_offset: int, first: int, stop: int
) -> tuple[FramePosition, FramePosition] | None:
    """Return two frames that closely enclose these samples, or None if the file does not match its header.

    The end of the file counts as a frame.
    """
    if last_frame(blob, info) is None:
        return None
    search = _Search(blob, info, [FramePosition(first_offset, 0), FramePosition(blob.size, info.length)])
    # Two concatenated files of equal length have the right last frame, but their numbers restart in the middle.
    for third in (1, 2):
        if not search.probe(first_offset + (blob.size - first_offset) * third // 3):
            return None
    margin_samples = _EXTRA_FRAMES * info.max_frame_samples
    before = search.frame_within(first - margin_samples, first)
    after = search.frame_within(stop, stop + margin_samples)
    return (before, after) if before and after else None


class _Search:
    """An interpolation search, which keeps the frames found so far in order."""

    def __init__(self, blob: Blob, info: StreamInfo, known: list[FramePosition]) -> None:
        self._blob = blob
        self._info = info
        self._known = known

    def frame_within(self, low: int, high: int) -> FramePosition | None:
        """Return a frame whose first sample is from `low` to `high`. That range must overlap the file."""
        for attempt in range(_MAX_PROBES):
            for frame in self._known:
                if low <= frame.sample <= high:
                    return frame
            below = max(frame for frame in self._known if frame.sample < low)
            above = min(frame for frame in self._known if frame.sample > high)
            fraction = ((low + high) / 2 - below.sample) / (above.sample - below.sample)
            if attempt % 3 == 2:  # bisect sometimes: silence takes few bytes, which slows interpolation
                fraction = 0.5
            if not self.probe(below.offset + int(fraction * (above.offset - below.offset))):
                return None
        return None

    def probe(self, offset: int) -> bool:
        """Add the frames near `offset`, and return whether they are in order with the known frames."""
        margin = _largest_frame_bytes(self._info)
        start = max(self._known[0].offset, offset - margin)
        headers = _headers_in(self._blob.read_range(start, 2 * margin))
        numbers = {header.number for _, header in headers}
        found = [
            FramePosition(start + position, header.number * self._info.max_frame_samples)
            for position, header in headers
            if header.number + 1 in numbers or header.number - 1 in numbers  # a single match may be chance
        ]
        self._known = sorted({*self._known, *found})
        samples = [frame.sample for frame in self._known]
        return bool(found) and samples == sorted(set(samples))


def _largest_frame_bytes(info: StreamInfo) -> int:
    return info.max_frame_samples * info.channels * (info.bits + 1) // 8 + _MAX_FRAME_OVERHEAD


def _headers_in(data: bytes) -> list[tuple[int, FrameHeader]]:
    """Return the position and the content of everything in `data` that looks like a frame header."""
    headers = []
    position = data.find(_FIXED_SIZE_SYNC)
    while position >= 0:
        header = frame_header(data[position : position + MAX_HEADER_BYTES])
        if header:
            headers.append((position, header))
        position = data.find(_FIXED_SIZE_SYNC, position + 1)
    return headers
