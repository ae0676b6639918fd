"""An MP3 file. We find and count its frames, and FFmpeg or our kernel decodes only the frames that are needed."""

import math
from bisect import bisect_left
from contextlib import closing, suppress
from functools import cached_property, partial

import numpy as np

from wavefeed.audio.decoders import avcodec, id3, mp3_frames
from wavefeed.audio.decoders.decoder import Damaged, Declined, Decoder, damaged, truncated
from wavefeed.audio.decoders.mp3_constants import LONG_BANDS
from wavefeed.audio.decoders.mp3_frames import DECODER_DELAY, FrameFormat, XingTag
from wavefeed.audio.decoders.mp3_tables import Band, tables_for
from wavefeed.audio.decoders.packets import Packets
from wavefeed.audio.decoders.seek_table import SeekTable, SeekTableBuilder, SequentialReader, seek_table
from wavefeed.audio.decoders.sndfile import SndfileDecoder
from wavefeed.audio.samples import Samples
from wavefeed.kernels.kernel import Arguments, Unavailable, call
from wavefeed.storage.blobs import Blob, BlobPart, MemoryBlob

_SLACK_SECONDS = 0.15  # encoders differ by a frame or two in what they count
_MAX_LEADING_BYTES = 1 << 16
_RESERVOIR_SPAN = 1 << 13  # enough bytes to fill the bit reservoir, even with the smallest frames
_WARM_UP_FRAMES = 2  # for the overlap of blocks, and the filter bank's memory
# Splicing leaves pieces of frames. More stray bytes than this count as lost audio.
_MAX_STRAY_FRAMES = 4
_MAX_STRAY_FRACTION = 0.001
# FFmpeg 5 ends one band of 24 kHz files at line 330, but encoders end it at 332, so it scales two lines wrongly.
# Newer versions are right, and are about a quarter faster than mpg123. sphn and miniaudio are no faster than mpg123.
_MIN_AVCODEC_VERSION = 62
_SUBBAND_OVERLAP = 0.35  # how far a subband leaks below its lower edge, in subband widths
_MAX_SUBBANDS = 24
_MAX_SUBBANDS_AT_HALF_RATE = 12
_SCRATCH = 8192


def open_mp3(blob: Blob, head: bytes) -> "Mp3Decoder | None":
    """Return a decoder for `blob`, which starts with `head`, or None unless that is an MPEG Layer III frame."""
    frame_format = mp3_frames.frame_format_of(head)
    return Mp3Decoder(blob, frame_format, head) if frame_format else None


def open_mp3_after_other_bytes(blob: Blob) -> "Mp3Decoder | None":
    """Return a decoder for frames that start a little way into `blob`, as after padding or a split, or None."""
    offset = mp3_frames.next_run(SequentialReader(blob), 0, min(blob.size, _MAX_LEADING_BYTES))
    if offset is None:
        return None
    part = BlobPart(blob, offset)
    return open_mp3(part, part.read(0, 512))


class Mp3Decoder(Decoder):
    """The decoder of an MP3 file. If a tag counts the frames, the encoder's delay and padding are dropped."""

    slack_seconds = _SLACK_SECONDS

    def __init__(self, blob: Blob, frame_format: FrameFormat, head: bytes) -> None:
        self._blob = blob
        self._format = frame_format
        self.rate = frame_format.rate
        self.channels = frame_format.channels
        first_size = mp3_frames.size_of(head)
        self._tag = mp3_frames.tag_in(frame_format, head[:first_size])
        self._audio_start = first_size if self._tag else 0
        self._skip = 0

        tag = self._tag
        if tag and tag.frames and (_tag_matches_size(tag, blob) or self._frames() <= tag.frames + 1):
            self._skip = tag.delay + DECODER_DELAY
            end = tag.frames * frame_format.frame_samples - max(0, tag.padding - DECODER_DELAY)
            self.length = max(0, end - self._skip)
        else:  # concatenated files have more frames than the tag counts
            self.length = self._frames() * frame_format.frame_samples

    def read(self, first: int, count: int) -> Samples:
        frame_format = self._format
        frames, begin, stop = self._frames_for(first, count)
        if begin >= stop:
            return np.zeros((0, self.channels), np.float32)
        bounds = mp3_frames.bounds_in(frames, frame_format, 0)[: 1 - (-stop // frame_format.frame_samples)]
        if (len(bounds) - 1) * frame_format.frame_samples < stop:
            raise damaged(self._blob, "it has changed while it was read")

        # Earlier frames only fill the bit reservoir. So do a split file's first frames, whose earlier bytes are gone.
        skipped = max(0, begin // frame_format.frame_samples - _WARM_UP_FRAMES)
        reservoir = mp3_frames.reservoir_after(frame_format, frames, bounds[: skipped + 1])
        while (
            skipped < len(bounds) - 1  # the last bound is the end, not a frame
            and mp3_frames.borrowed_bytes(frame_format, frames, bounds[skipped]) > len(reservoir)
        ):
            skipped += 1
            reservoir = mp3_frames.reservoir_after(frame_format, frames, bounds[: skipped + 1])

        skipped_samples = skipped * frame_format.frame_samples
        samples = self._decoded(reservoir, frames, bounds[skipped:])[: max(0, stop - skipped_samples)]
        if skipped_samples > begin:
            return np.pad(samples, ((min(skipped_samples, stop) - begin, 0), (0, 0)))
        return samples[begin - skipped_samples :]

    def mono_for(self, rate: int) -> Decoder | None:
        subbands = 6 * math.ceil((32 * rate / self.rate + _SUBBAND_OVERLAP) / 6)
        if subbands > _MAX_SUBBANDS or self.rate not in LONG_BANDS:
            return None
        # For lower target rates, soxr's filter from half the rate differs slightly from its filter from the full rate.
        step = 2 if subbands <= _MAX_SUBBANDS_AT_HALF_RATE and self.rate <= 3 * rate else 1
        return _LowBand(self, Band(subbands, step, self._skip % step))

    def fetch(self, first: int, count: int) -> None:
        self._table.bytes_between(self._blob, *self._points(first, count))

    def reaches(self, end: int) -> bool:
        return bool(self._tag and _tag_matches_size(self._tag, self._blob)) or self._frames() > 0

    @cached_property
    def _table(self) -> SeekTable:
        return seek_table(self._blob, "mp3", partial(_table_of, self._format, self._tag, self._audio_start))

    def _frames(self) -> int:
        return int(self._table.samples[-1]) // self._format.frame_samples

    def _frames_for(self, first: int, count: int) -> tuple[bytes, int, int]:
        """Return the frames that these samples depend on, and the samples' start and stop within those frames."""
        before, after = self._points(first, count)
        origin = int(self._table.samples[before])
        begin = first + self._skip - origin
        return self._frames_between(before, after), begin, min(begin + count, int(self._table.samples[after]) - origin)

    def _points(self, first: int, count: int) -> tuple[int, int]:
        begin = first + self._skip
        before, after = self._table.around(begin - _WARM_UP_FRAMES * self._format.frame_samples, begin + count)
        earlier = int(self._table.offsets.searchsorted(self._table.offsets[before] - _RESERVOIR_SPAN, "right")) - 1
        return max(0, earlier), after

    def _frames_between(self, before: int, after: int) -> bytes:
        """Return the frames between two points, without any other bytes that are among them."""
        data = self._table.bytes_between(self._blob, before, after)
        if not self._table.metadata["has_gaps"]:
            return data
        runs = mp3_frames.runs(MemoryBlob(self._blob.name, data), self._format, 0)
        return b"".join(data[run.bounds[0] : run.bounds[-1]] for run in runs)

    def _decoded(self, reservoir: bytes, frames: bytes, bounds: list[int]) -> Samples:
        """Decode the frames between `bounds`, after a silent frame of our own that carries the bit reservoir."""
        frame_format = self._format
        silent = mp3_frames.silent_frame(frame_format, end=reservoir)
        stream = silent + frames[bounds[0] : bounds[-1]]
        count = len(bounds) * frame_format.frame_samples
        if avcodec.versions()[0] >= _MIN_AVCODEC_VERSION:
            ends = np.array(bounds, np.int64) + (len(silent) - bounds[0])
            starts = np.append(0, ends[:-1])
            packets = Packets(np.frombuffer(stream, np.uint8), starts, ends - starts)
            samples = avcodec.decode("mp3float", b"", packets, self.channels, count)
            if samples is not None:
                return samples[frame_format.frame_samples :]
        # libsndfile's mpg123 accepts some frames that FFmpeg rejects. It needs a tag, and then drops the delay.
        tag = mp3_frames.tag_frame(frame_format, frames=1 + len(bounds))
        with closing(SndfileDecoder(MemoryBlob(self._blob.name, tag + stream))) as decoder:
            samples = decoder.read(0, count - DECODER_DELAY)
        if len(samples) < count - DECODER_DELAY:
            raise damaged(self._blob, "some of its frames cannot be decoded")
        return samples[frame_format.frame_samples - DECODER_DELAY :]


class _LowBand(Decoder):
    """The lowest subbands of the average of an MP3's channels, decoded by our kernel.

    The kernel rounds differently from the library. To stay deterministic, a read waits until the kernel is compiled.
    """

    channels = 1

    def __init__(self, whole: Mp3Decoder, band: Band) -> None:
        self._whole = whole
        self._band = band
        self.rate = whole.rate // band.step
        self.length = -(-whole.length // band.step)

    def read(self, first: int, count: int) -> Samples:
        frame_format = self._whole._format
        step = self._band.step
        frames, begin, stop = self._whole._frames_for(first * step, (count - 1) * step + 1)
        skipped = max(0, begin // frame_format.frame_samples - _WARM_UP_FRAMES)
        decoded_frames = max(0, -(-stop // frame_format.frame_samples) - skipped)
        out = np.zeros(decoded_frames * frame_format.frame_samples // step, np.float32)
        with suppress(Unavailable):
            if not run_kernel(frame_format, self._band, frames, skipped, out):
                skipped_samples = skipped * frame_format.frame_samples
                return out[(begin - skipped_samples) // step :, None][: max(0, -((begin - stop) // step))]
        raise Declined


def run_kernel(frame_format: FrameFormat, band: Band, frames: bytes, skipped: int, out: Samples) -> int:
    """Write the low band of all frames but the first `skipped` over the zeros in `out`. Return 0 if that worked."""
    padded = np.frombuffer(frames + bytes(8), np.uint8)
    scratch = (np.zeros(len(padded), np.uint8), np.zeros((2, 39), np.int64), np.zeros(_SCRATCH, np.float32))
    return call("mp3.mono", tables_for(frame_format, band), Arguments(padded, skipped, *scratch, out))


def _tag_matches_size(tag: XingTag, blob: Blob) -> bool:
    """Return whether the tag's byte count matches the file's size, so that its frame count can be trusted."""
    return tag.size is not None and tag.size <= blob.size <= tag.size + id3.V1_BYTES


def _table_of(frame_format: FrameFormat, tag: XingTag | None, audio_start: int, blob: Blob) -> SeekTable:
    points = SeekTableBuilder()
    frames = 0
    stray_bytes = 0
    has_gaps = False
    end = audio_start
    for run in mp3_frames.runs(blob, frame_format, audio_start):
        count = len(run.bounds) - 1
        has_gaps |= run.bounds[0] != end
        # Put a point right after each gap. Then enough frames follow each point for `runs` to find them again.
        index = 0 if run.bounds[0] != end else bisect_left(run.bounds, points.next_offset)
        while index < count:
            points.add((frames + index) * frame_format.frame_samples, run.bounds[index])
            index = bisect_left(run.bounds, points.next_offset)
        frames += count
        stray_bytes += run.stray_bytes
        end = run.bounds[-1]
    points.add(frames * frame_format.frame_samples, end)

    declared = tag.frames if tag and tag.frames else 0
    frame_seconds = frame_format.frame_samples / frame_format.rate
    comparison = f"its tag declares {declared * frame_seconds:.2f} s, but it holds {frames * frame_seconds:.2f} s"
    if (declared - frames) * frame_seconds > _SLACK_SECONDS:
        raise truncated(blob, comparison)
    if tag and declared and _tag_matches_size(tag, blob) and (frames - declared) * frame_seconds > _SLACK_SECONDS:
        raise Damaged(
            f"{blob.name} is longer than declared: {comparison}. "
            "Write a new tag with `ffmpeg -i FILE -c copy NEW.mp3`, or remove the row."
        )
    is_complete = declared <= frames <= declared + 1
    if frames and not is_complete and stray_bytes > end * (_MAX_STRAY_FRAMES / frames + _MAX_STRAY_FRACTION):
        raise damaged(blob, f"{stray_bytes:,} bytes among its frames are not audio")
    return points.table({"has_gaps": has_gaps})
