"""What each codec needs to start decoding in the middle of a track."""

from typing import Any, NamedTuple


class CodecParameters(NamedTuple):
    """The parameters needed to decode a track's packets without their container."""

    name: str
    rate: int
    layout: str
    warm_up: int | None
    """The number of samples to decode before the wanted ones, or None if decoding must start at the first packet."""
    uses_noise: bool
    """Whether the codec fills some bands from a noise generator, whose state depends on all earlier packets."""

    @property
    def restarts(self) -> bool:
        """Whether a long track gets a new decoder for each group of packets, so that its noise is deterministic."""
        return self.uses_noise and self.warm_up == _ONE_PACKET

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
    "mp3": 90 * 576,  # a frame may use the 255 bytes before it, and the smallest frames add 3 bytes each
    "opus": 48_000,
    "aac": 96_000,  # HE-AAC has no high band until its next header, which comes about twice a second
}
_NOISY = ("aac", "aac-lc", "ac3", "eac3")


def codec_of(decoder: Any) -> CodecParameters:
    """Return the parameters of a PyAV decoder that has already decoded a frame."""
    family = decoder.name.removesuffix("float").partition("_")[0]
    if family == "aac" and decoder.profile == "LC":
        family = "aac-lc"
    return CodecParameters(
        decoder.name, decoder.sample_rate, decoder.layout.name, _WARM_UPS.get(family), family in _NOISY
    )
