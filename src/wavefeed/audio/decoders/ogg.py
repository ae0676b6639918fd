"""Ogg Vorbis and Opus through libsndfile, whose seeks need care."""

from wavefeed.audio.decoders.sndfile import SndfileDecoder
from wavefeed.storage.blobs import Blob

_PAGE = b"OggS\0"
_LARGEST_PAGE = 65_307
_OPUS_WARM_UP_SECONDS = 1


def open_ogg(blob: Blob, head: bytes) -> "OggDecoder | None":
    """A decoder for `blob`, which begins with `head`, or None unless it is an Ogg."""
    return OggDecoder(blob) if head.startswith(_PAGE) else None


class OggDecoder(SndfileDecoder):
    """An Ogg file, in which seeks go only to where libsndfile lands exactly."""

    def _seek_point(self, first: int) -> int:
        if self._stream.subtype == "OPUS":  # the decoder's state takes longer to settle than libsndfile gives it
            return max(0, first - _OPUS_WARM_UP_SECONDS * self.rate)
        # libsndfile 1.2 lands late when it seeks into a Vorbis stream's last page, by what that page trims off its end.
        return min(first, max(0, self._last_page_start() - 1))

    def _last_page_start(self) -> int:
        """The number of the last page's first sample, which the page before it records."""
        tail = self._blob.read(max(0, self._blob.size - 2 * _LARGEST_PAGE), 2 * _LARGEST_PAGE)
        last_page = max(0, tail.rfind(_PAGE))
        page_before = tail.rfind(_PAGE, 0, last_page)
        if page_before < 0:
            return 0
        start = int.from_bytes(tail[page_before + 6 : page_before + 14], "little")
        return start if start < self.length else 0
