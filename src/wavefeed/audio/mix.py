"""A clip that is the sum of other clips, each placed in time with a gain or a signal-to-noise ratio."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wavefeed.audio.clip import Clip
from wavefeed.audio.decoders.decoder import check_size
from wavefeed.audio.load import (
    ALL_CHANNELS,
    TOLERANCE_SECONDS,
    Channel,
    Excerpt,
    Inspection,
    Span,
    checked_channel,
    to_mono,
)
from wavefeed.audio.samples import Samples
from wavefeed.errors import Error, whole_number
from wavefeed.timing import count_audio, uncounted

_NAME = "the sum of its tracks"
_RATE_OF_SILENCE = 16_000
_MARGIN_SECONDS = 0.01  # ensures that a part of a track is at least one sample of its file
_FADE_SECONDS = 0.5


class Track(NamedTuple):
    clip: Clip | None
    """None for silence."""
    silent_seconds: float = 0.0
    at: float = 0.0
    gain: float = 1.0
    snr: float | None = None
    """How many decibels the track's power is below the power of the reference track."""
    is_reference: bool = False
    is_mute: bool = False
    loops: bool = False
    """Whether the track is repeated or shortened to end together with the other tracks."""

    @property
    def seconds(self) -> float:
        return self.clip.duration if self.clip else self.silent_seconds


class Mix(Clip):
    """A clip whose "file" is the sum of its tracks. The span and the channel select from that sum, as in any clip."""

    __slots__ = ("tracks",)

    def __init__(self, tracks: Sequence[Track], span: Span, channel: int | None) -> None:
        self.tracks = tuple(tracks)
        self._location, self._span, self._channel, self._probed = _NAME, span, channel, None

    def over(self, span: Span, channel: int | None) -> "Mix":
        return Mix(self.tracks, span, channel)

    def identity(self) -> tuple[object, ...]:
        tracks = tuple((track.clip and track.clip.identity(), *track[1:]) for track in self.tracks)
        return tracks, self._span.start, self._span.seconds, self._channel

    def file_seconds(self) -> float:
        ends = (track.at + track.seconds for track in self.tracks if not (track.is_mute or track.loops))
        return round(max(ends, default=0), 9)

    def probed_duration(self) -> float:
        return self.over(Span(self.start), None)._checked_seconds()

    def files(self, *, backgrounds: bool = True) -> Iterator[Clip]:
        for track in self.tracks:
            if track.clip is None or (not backgrounds and (track.snr is not None or track.loops or track.is_mute)):
                continue
            clip = track.clip
            if self.start is not None and not track.loops:
                first = max(0, self.start - track.at)
                seconds = min(track.seconds, self.start + self.duration - track.at) - first
                if round(seconds, 6) <= 0:
                    continue
                clip = clip.part(first, seconds)
            yield from clip.files(backgrounds=backgrounds)

    def stored_features(self) -> None:
        return None

    def inspected(self) -> Inspection:
        headers = [track.clip.inspected() for track in self.tracks if track.clip]
        settings = [track[1:] for track in self.tracks], self.start, self.stated_duration, self._channel
        return Inspection(
            self._checked_seconds(),
            max((header.rate for header in headers), default=_RATE_OF_SILENCE),
            max((header.channels for header in headers), default=1),
            b"".join([ascii(settings).encode(), *(header.sketch for header in headers)]),
        )

    def decoded(
        self, rate: int | None = None, channel: Channel = None, excerpt: Excerpt | None = None
    ) -> tuple[Samples, int]:
        placed = self.placed(rate, channel, excerpt)
        total = np.zeros((placed.channels, placed.length), np.float32)
        for first, samples in placed.tracks:
            total[:, first : first + samples.shape[1]] += samples
        return total if channel == ALL_CHANNELS else total[0], placed.rate

    def apart(self, rate: int | None, channel: Channel) -> Samples:
        """Return the tracks separately, for `Row.tracks`."""
        placed = self.placed(rate, channel)
        separate = np.zeros((len(self.tracks), placed.channels, placed.length), np.float32)
        for track, (first, samples) in zip(separate, placed.tracks, strict=True):
            track[:, first : first + samples.shape[1]] = samples
        return separate if channel == ALL_CHANNELS else separate[:, 0]

    def placed(self, rate: int | None, channel: Channel, excerpt: Excerpt | None = None) -> "PlacedTracks":
        """Return what each track adds to this clip."""
        rate = self.inspected().rate if rate is None else whole_number("rate", rate, minimum=1)
        channel = self._channel if channel is None else checked_channel(channel)
        first, count = _samples_in(self.start or 0, rate), _samples_in(self._checked_seconds(), rate)
        if excerpt:
            excess = max(0, count - math.ceil(excerpt.seconds * rate))
            first, count = first + int(excerpt.position * (excess + 1)), count - excess
        check_size(_NAME, count * len(self.tracks))
        reader = _TrackReader(self, rate, None if channel is None else "all")
        with uncounted():
            tracks = [reader.part(track, first, first + count) for track in self.tracks]
        count_audio(count / rate)
        counts = {1, *(len(samples) for _, samples in tracks)}
        if channel is not None:  # count all tracks, so that the result is the same for every span
            counts |= {_channels_of(track.clip) for track in self.tracks if track.clip and not track.is_mute}
        if len(counts) > 2:
            raise Error(f"its tracks have {sorted(counts)[1]} and {max(counts)} channels. Give each a `channel`.")
        if not isinstance(channel, int):
            return PlacedTracks(tracks, rate, max(counts), count)
        if channel >= max(counts):
            raise Error(
                f"there is no channel {channel} in its tracks, which have {max(counts)}. Channels count from 0.",
                kind="segment_out_of_range",
            )
        return PlacedTracks([(at, samples[channel % len(samples)][None]) for at, samples in tracks], rate, 1, count)

    def _checked_seconds(self) -> float:
        start, seconds, whole = self.start, self.stated_duration, self.file_seconds()
        if start is None and seconds is not None and abs(seconds - whole) > TOLERANCE_SECONDS:
            raise Error(
                f"the duration is {seconds:g} s, but its tracks end at {whole:.2f} s. Correct or remove it. For a part "
                "of their sum, give the row a start.",
                kind="wrong_duration",
            )
        if (start or 0) >= whole or (start or 0) + (seconds or 0) > whole + TOLERANCE_SECONDS:
            raise Error(
                f"it extends past the end of its tracks, at {whole:.2f} s. Correct its times.",
                kind="segment_out_of_range",
            )
        return round(whole - (start or 0), 9) if seconds is None else seconds


class PlacedTracks(NamedTuple):
    """The contribution of each track to a clip, before the tracks are summed."""

    tracks: list[tuple[int, Samples]]
    """Each track's first index in the clip, and its scaled samples, shaped (1 or channels, samples)."""
    rate: int
    channels: int
    length: int


class _TrackReader:
    """A reader for parts of tracks.

    Power is measured over a whole track and all its channels, so a track whose power is needed is decoded in full.
    """

    def __init__(self, mix: Mix, rate: int, channel: Channel) -> None:
        self._mix = mix
        self._rate = rate
        self._channel = channel
        self._wholes: dict[Clip, Samples] = {}
        self._reference = None
        if any(track.snr is not None for track in mix.tracks):
            flagged = [track for track in mix.tracks if track.is_reference]
            others = [track for track in mix.tracks if track.clip and track.snr is None]
            if not flagged + others:
                raise Error(
                    "all its tracks have an `snr`. Remove it from the one that the others are measured against."
                )
            self._reference = (flagged + others)[0]

    def part(self, track: Track, first: int, stop: int) -> tuple[int, Samples]:
        """Return what a track adds to the sum from `first` to `stop`: its offset from `first`, and its samples."""
        clip, at = track.clip, _samples_in(track.at, self._rate)
        length = _samples_in(self._mix.file_seconds() - track.at if track.loops else track.seconds, self._rate)
        low, high = max(0, first - at), min(length, stop - at)
        if clip is None or track.is_mute or low >= high:
            return 0, np.zeros((1, 0), np.float32)
        if track.snr is not None or track is self._reference or track.loops:
            whole = self._whole(clip) if self._channel else to_mono(self._whole(clip).T)[None]
            samples = (_looped(whole, high, self._rate) if track.loops else whole)[:, low:high]
        elif high - low == length:
            samples = self._read(clip, self._channel)[:, :high]
        else:
            margin = math.ceil(_MARGIN_SECONDS * self._rate)
            before, after = max(0, low - margin), min(length, high + margin)
            start = round((clip.start or 0) * self._rate) + before  # a whole sample, so rounding cannot move it
            part = clip.over(Span(start / self._rate, (after - before) / self._rate), clip.channel)
            samples = self._read(part, self._channel)[:, low - before : high - before]
        return at + low - first, samples * np.float32(self._gain(track))

    def _gain(self, track: Track) -> float:
        reference = self._reference
        if track.snr is None or reference is None:
            return track.gain
        power, wanted = self._power(track), self._power(reference) * reference.gain**2
        return math.sqrt(wanted / power * 10 ** (-track.snr / 10)) if power and wanted else 1.0

    def _power(self, track: Track) -> float:
        return float(np.square(self._whole(track.clip)).mean(dtype=np.float64)) if track.clip else 0.0

    def _whole(self, clip: Clip) -> Samples:
        if clip not in self._wholes:
            self._wholes[clip] = self._read(clip, "all")
        return self._wholes[clip]

    def _read(self, clip: Clip, channel: Channel) -> Samples:
        return np.atleast_2d(clip.audio(self._rate, channel=channel if clip.channel is None else None))


def _channels_of(clip: Clip) -> int:
    if clip.channel is not None:
        return 1
    if isinstance(clip, Mix):
        return max((_channels_of(track.clip) for track in clip.tracks if track.clip and not track.is_mute), default=1)
    return clip.inspected().channels


def _samples_in(seconds: float, rate: int) -> int:
    """Convert seconds to samples. A half is rounded up, as in Lhotse."""
    return math.floor(round(seconds * rate, 8) + 0.5)


def _looped(samples: Samples, count: int, rate: int) -> Samples:
    """Return at least `count` samples. Each repeat fades in over the end of the one before."""
    length = samples.shape[1]
    if count <= length:
        return samples
    fade = min(int(_FADE_SECONDS * rate) + 1, length // 2)
    rising = np.hanning(2 * fade - 1)[:fade].astype(np.float32)
    seam = samples[:, length - fade :] * rising[::-1] + samples[:, :fade] * rising
    repeat = np.concatenate([seam, samples[:, fade : length - fade]], axis=1)
    repeats = np.tile(repeat, -(-(count - length) // (length - fade)))
    return np.concatenate([samples[:, : length - fade], repeats, samples[:, length - fade :]], axis=1)
