"""What a codec needs in order to begin at a packet other than the first."""

from typing import Any, NamedTuple


class Codec(NamedTuple):
    """All that makes a decoder for a track's packets without its container."""

    name: str
    rate: int
    layout: str
    warm_up: int | None
    """The samples to decode before those that are wanted, or None if decoding can only begin at the top."""
    is_noisy: bool
    """Whether it fills some bands from a generator of noise, whose state depends on every packet since it began."""

    @property
    def restarts(self) -> bool:
        """Whether a long track gets a new decoder for each group of packets, so that its noise is always the same."""
        return self.is_noisy and self.warm_up == _ONE_PACKET

    def new_decoder(self, extradata: bytes) -> Any:
        import av

        decoder = av.CodecContext.create(self.name, "r")
        decoder.thread_count = 1
        decoder.sample_rate = self.rate
        decoder.layout = self.layout
        if extradata:
            decoder.extradata = extradata
        return decoder


_ONE_PACKET = 1
_WARM_UPS = {
    "pcm": 0,
    "alac": 0,
    "flac": 0,
    "wavpack": 0,
    "aac-lc": _ONE_PACKET,
    "ac3": _ONE_PACKET,
    "eac3": _ONE_PACKET,
    "vorbis": _ONE_PACKET,
    "mp1": 1152,
    "mp2": 1152,
    "mp3": 90 * 576,  # a frame may draw on the 255 bytes before it, and the leanest frames add 3 bytes each
    "opus": 48_000,
    "aac": 96_000,  # HE-AAC has no high band until one of its headers comes, about twice a second
}
_NOISY = ("aac", "aac-lc", "ac3", "eac3")


def codec_of(decoder: Any) -> Codec:
    """The codec of one of PyAV's decoders, which has decoded a frame."""
    family = decoder.name.removesuffix("float").partition("_")[0]
    if family == "aac" and decoder.profile == "LC":
        family = "aac-lc"
    return Codec(decoder.name, decoder.sample_rate, decoder.layout.name, _WARM_UPS.get(family), family in _NOISY)
