"""Finding frames in a FLAC without reading it all, by the numbers that they carry."""

from typing import NamedTuple

from wavefeed.audio.decoders.flac_frames import LONGEST_HEADER, FrameHeader, StreamInfo, frame_header
from wavefeed.storage.blobs import Blob

_FIXED_SIZE_SYNC = b"\xff\xf8"  # how a frame begins where all have one size, which is all that is searched here
_MOST_FRAME_OVERHEAD = 256  # beyond its samples, with room for a tag after it
_SPARE_FRAMES = 6  # that may be read in vain at either end, to save requests
_MOST_PROBES = 24


class Frame(NamedTuple):
    offset: int
    sample: int
    """The number of its first sample."""


def last_frame(blob: Blob, info: StreamInfo) -> Frame | None:
    """The frame with which the file ends, if it ends just at the declared length."""
    start = max(0, blob.size - _largest_frame_bytes(info))
    headers = _headers_in(blob.stretch(start, blob.size))
    if not headers:
        return None
    place, header = headers[-1]
    sample = header.number * info.longest_frame
    return Frame(start + place, sample) if sample + header.samples == info.length else None


def frames_around(blob: Blob, info: StreamInfo, first_offset: int, first: int, stop: int) -> tuple[Frame, Frame] | None:
    """Two frames that closely enclose these samples, or None if the file is not as its header says.

    The end of the file counts as a frame.
    """
    if last_frame(blob, info) is None:
        return None
    search = _Search(blob, info, [Frame(first_offset, 0), Frame(blob.size, info.length)])
    # Two files of one length that were joined end well, but are out of order in the middle.
    for third in (1, 2):
        if not search.probe(first_offset + (blob.size - first_offset) * third // 3):
            return None
    spare = _SPARE_FRAMES * info.longest_frame
    before = search.frame_within(first - spare, first)
    after = search.frame_within(stop, stop + spare)
    return (before, after) if before and after else None


class _Search:
    """The frames that are known so far, in order."""

    def __init__(self, blob: Blob, info: StreamInfo, known: list[Frame]) -> None:
        self._blob = blob
        self._info = info
        self._known = known

    def frame_within(self, least: int, most: int) -> Frame | None:
        """A frame whose first sample lies in this range, which overlaps the file."""
        for attempt in range(_MOST_PROBES):
            for frame in self._known:
                if least <= frame.sample <= most:
                    return frame
            below = max(frame for frame in self._known if frame.sample < least)
            above = min(frame for frame in self._known if frame.sample > most)
            share = ((least + most) / 2 - below.sample) / (above.sample - below.sample)
            if attempt % 3 == 2:  # where silence takes few bytes, guesses by proportion creep
                share = 0.5
            if not self.probe(below.offset + int(share * (above.offset - below.offset))):
                return None
        return None

    def probe(self, offset: int) -> bool:
        """Learn the frames near `offset`, and say whether they fit with those that are known."""
        reach = _largest_frame_bytes(self._info)
        start = max(self._known[0].offset, offset - reach)
        headers = _headers_in(self._blob.stretch(start, 2 * reach))
        numbers = {header.number for _, header in headers}
        found = [
            Frame(start + place, header.number * self._info.longest_frame)
            for place, header in headers
            if header.number + 1 in numbers or header.number - 1 in numbers  # one alone may be chance
        ]
        self._known = sorted({*self._known, *found})
        samples = [frame.sample for frame in self._known]
        return bool(found) and samples == sorted(set(samples))


def _largest_frame_bytes(info: StreamInfo) -> int:
    return info.longest_frame * info.channels * (info.bits + 1) // 8 + _MOST_FRAME_OVERHEAD


def _headers_in(data: bytes) -> list[tuple[int, FrameHeader]]:
    """The place of all that looks like a frame's header in `data`, with the header."""
    headers = []
    place = data.find(_FIXED_SIZE_SYNC)
    while place >= 0:
        header = frame_header(data[place : place + LONGEST_HEADER])
        if header:
            headers.append((place, header))
        place = data.find(_FIXED_SIZE_SYNC, place + 1)
    return headers
