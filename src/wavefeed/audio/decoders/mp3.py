"""An MP3 file. We find and count its frames, and FFmpeg or our kernel decodes those that are wanted."""

import math
from bisect import bisect_left
from contextlib import closing, suppress
from functools import cached_property, partial

import numpy as np

from wavefeed.audio.decoders import avcodec, id3, mp3_frames
from wavefeed.audio.decoders.decoder import Damaged, Declined, Decoder, cut_short, damaged
from wavefeed.audio.decoders.mp3_constants import LONG_BANDS
from wavefeed.audio.decoders.mp3_frames import DECODER_DELAY, Form, Tag
from wavefeed.audio.decoders.mp3_tables import Band, tables_for
from wavefeed.audio.decoders.packets import Packets
from wavefeed.audio.decoders.seek_table import Chunks, Points, SeekTable, seek_table
from wavefeed.audio.decoders.sndfile import SndfileDecoder
from wavefeed.audio.samples import Samples
from wavefeed.kernels.kernel import Arguments, Unavailable, call
from wavefeed.storage.blobs import Blob, BlobPart, MemoryBlob

_SLACK_SECONDS = 0.15  # encoders differ by a frame or two in what they count
_MOST_LEADING_BYTES = 1 << 16
_RESERVOIR_SPAN = 1 << 13  # the bytes of the leanest frames that it takes to fill the bit reservoir, and more
_WARM_UP_FRAMES = 2  # for the overlap of blocks, and the filter bank's memory
# Splicing leaves pieces of frames. More stray bytes than these are taken for sound that has been lost.
_MOST_STRAY_FRAMES = 4
_MOST_STRAY_SHARE = 0.001
# FFmpeg 5 ends one band of 24 kHz files at line 330, where encoders end it at 332, so it scales two lines wrongly.
_FIRST_RIGHT_AVCODEC = 62
_SUBBAND_OVERLAP = 0.35  # how far below its own band a subband is still heard, in widths of a band
_MOST_SUBBANDS = 24
_MOST_SUBBANDS_AT_HALF_RATE = 12
_SCRATCH = 8192


def open_mp3(blob: Blob, head: bytes) -> "Mp3Decoder | None":
    """A decoder for `blob`, which begins with `head`, or None unless that is a frame of MPEG Layer III."""
    form = mp3_frames.form_of(head)
    return Mp3Decoder(blob, form, head) if form else None


def open_mp3_after_other_bytes(blob: Blob) -> "Mp3Decoder | None":
    """A decoder for frames that begin a little way into `blob`, as after padding or a split, or else None."""
    offset = mp3_frames.next_run(Chunks(blob), 0, min(blob.size, _MOST_LEADING_BYTES))
    if offset is None:
        return None
    part = BlobPart(blob, offset)
    return open_mp3(part, part.read(0, 512))


class Mp3Decoder(Decoder):
    """With a tag that counts its frames, the encoder's delay and padding are left out."""

    slack_seconds = _SLACK_SECONDS

    def __init__(self, blob: Blob, form: Form, head: bytes) -> None:
        self._blob = blob
        self._form = form
        self.rate = form.rate
        self.channels = form.channels
        first_size = mp3_frames.size_of(head)
        self._tag = mp3_frames.tag_in(form, head[:first_size])
        self._audio_start = first_size if self._tag else 0
        self._skip = 0

        tag = self._tag
        if tag and tag.frames and (_fills(tag, blob) or self._frames() <= tag.frames + 1):
            self._skip = tag.delay + DECODER_DELAY
            end = tag.frames * form.frame_samples - max(0, tag.padding - DECODER_DELAY)
            self.length = max(0, end - self._skip)
        else:  # there are more frames than the tag counts where files were joined end to end
            self.length = self._frames() * form.frame_samples

    def read(self, first: int, count: int) -> Samples:
        form = self._form
        frames, begin, stop = self._frames_for(first, count)
        if begin >= stop:
            return np.zeros((0, self.channels), np.float32)
        bounds = mp3_frames.bounds_in(frames, form, 0)[: 1 - (-stop // form.frame_samples)]
        if (len(bounds) - 1) * form.frame_samples < stop:
            raise damaged(self._blob, "it has changed while it was read")

        # Earlier frames only fill the bit reservoir. So do the first of a split file, which need bytes that are gone.
        skipped = max(0, begin // form.frame_samples - _WARM_UP_FRAMES)
        reservoir = mp3_frames.reservoir_after(form, frames, bounds[: skipped + 1])
        while skipped < len(bounds) - 1 and mp3_frames.bytes_drawn(form, frames, bounds[skipped]) > len(reservoir):
            skipped += 1
            reservoir = mp3_frames.reservoir_after(form, frames, bounds[: skipped + 1])

        passed = skipped * form.frame_samples
        samples = self._decoded(reservoir, frames, bounds[skipped:])[: max(0, stop - passed)]
        if passed > begin:
            return np.pad(samples, ((min(passed, stop) - begin, 0), (0, 0)))
        return samples[begin - passed :]

    def mono_for(self, rate: int) -> Decoder | None:
        subbands = 6 * math.ceil((32 * rate / self.rate + _SUBBAND_OVERLAP) / 6)
        if subbands > _MOST_SUBBANDS or self.rate not in LONG_BANDS:
            return None
        # For lower rates, soxr's filter from half the rate is not quite that from the whole rate.
        step = 2 if subbands <= _MOST_SUBBANDS_AT_HALF_RATE and self.rate <= 3 * rate else 1
        return _LowBand(self, Band(subbands, step, self._skip % step))

    def fetch(self, first: int, count: int) -> None:
        self._table.bytes_between(self._blob, *self._points(first, count))

    def reaches(self, end: int) -> bool:
        return bool(self._tag and _fills(self._tag, self._blob)) or self._frames() > 0

    @cached_property
    def _table(self) -> SeekTable:
        return seek_table(self._blob, "mp3", partial(_table_of, self._form, self._tag, self._audio_start))

    def _frames(self) -> int:
        return int(self._table.samples[-1]) // self._form.frame_samples

    def _frames_for(self, first: int, count: int) -> tuple[bytes, int, int]:
        """Return the frames that these samples depend on, and where the samples begin and end among theirs."""
        before, after = self._points(first, count)
        origin = int(self._table.samples[before])
        begin = first + self._skip - origin
        return self._frames_between(before, after), begin, min(begin + count, int(self._table.samples[after]) - origin)

    def _points(self, first: int, count: int) -> tuple[int, int]:
        begin = first + self._skip
        before, after = self._table.around(begin - _WARM_UP_FRAMES * self._form.frame_samples, begin + count)
        earlier = int(self._table.offsets.searchsorted(self._table.offsets[before] - _RESERVOIR_SPAN, "right")) - 1
        return max(0, earlier), after

    def _frames_between(self, before: int, after: int) -> bytes:
        """The frames between two points, without whatever else lies among them."""
        data = self._table.bytes_between(self._blob, before, after)
        if not self._table.facts["has_gaps"]:
            return data
        runs = mp3_frames.runs(MemoryBlob(self._blob.name, data), self._form, 0)
        return b"".join(data[run.bounds[0] : run.bounds[-1]] for run in runs)

    def _decoded(self, reservoir: bytes, frames: bytes, bounds: list[int]) -> Samples:
        """Decode the frames between `bounds`, after a silent frame of our own that carries the bit reservoir."""
        form = self._form
        silent = mp3_frames.silent_frame(form, end=reservoir)
        stream = silent + frames[bounds[0] : bounds[-1]]
        count = len(bounds) * form.frame_samples
        if avcodec.versions()[0] >= _FIRST_RIGHT_AVCODEC:
            ends = np.array(bounds, np.int64) + (len(silent) - bounds[0])
            starts = np.append(0, ends[:-1])
            packets = Packets(np.frombuffer(stream, np.uint8), starts, ends - starts)
            samples = avcodec.decode("mp3float", b"", packets, self.channels, count)
            if samples is not None:
                return samples[form.frame_samples :]
        # libsndfile's mpg123 takes some frames that FFmpeg does not. It needs a tag, and then drops the delay.
        tag = mp3_frames.tag_frame(form, frames=1 + len(bounds))
        with closing(SndfileDecoder(MemoryBlob(self._blob.name, tag + stream))) as decoder:
            samples = decoder.read(0, count - DECODER_DELAY)
        if len(samples) < count - DECODER_DELAY:
            raise damaged(self._blob, "some of its frames cannot be decoded")
        return samples[form.frame_samples - DECODER_DELAY :]


class _LowBand(Decoder):
    """The lowest subbands of the average of an MP3's channels, from our kernel.

    Its rounding is not the library's, so it waits for the compiler.
    """

    channels = 1

    def __init__(self, whole: Mp3Decoder, band: Band) -> None:
        self._whole = whole
        self._band = band
        self.rate = whole.rate // band.step
        self.length = -(-whole.length // band.step)

    def read(self, first: int, count: int) -> Samples:
        form = self._whole._form
        step = self._band.step
        frames, begin, stop = self._whole._frames_for(first * step, (count - 1) * step + 1)
        skipped = max(0, begin // form.frame_samples - _WARM_UP_FRAMES)
        decoded_frames = max(0, -(-stop // form.frame_samples) - skipped)
        out = np.zeros(decoded_frames * form.frame_samples // step, np.float32)
        with suppress(Unavailable):
            if not run_kernel(form, self._band, frames, skipped, out):
                passed = skipped * form.frame_samples
                return out[(begin - passed) // step :, None][: max(0, -((begin - stop) // step))]
        raise Declined


def run_kernel(form: Form, band: Band, frames: bytes, skipped: int, out: Samples) -> int:
    """Write the low band of all frames but the first `skipped` over the zeros in `out`. Return 0 if that worked."""
    padded = np.frombuffer(frames + bytes(8), np.uint8)
    scratch = (np.zeros(len(padded), np.uint8), np.zeros((2, 39), np.int64), np.zeros(_SCRATCH, np.float32))
    return call("mp3.mono", tables_for(form, band), Arguments(padded, skipped, *scratch, out))


def _fills(tag: Tag, blob: Blob) -> bool:
    """Whether the bytes that the tag counts are just those of the file, so that its count of frames can be believed."""
    return tag.size is not None and tag.size <= blob.size <= tag.size + id3.V1_BYTES


def _table_of(form: Form, tag: Tag | None, audio_start: int, blob: Blob) -> SeekTable:
    points = Points()
    frames = 0
    stray_bytes = 0
    has_gaps = False
    end = audio_start
    for run in mp3_frames.runs(blob, form, audio_start):
        count = len(run.bounds) - 1
        has_gaps |= run.bounds[0] != end
        # A point after each gap has enough frames behind it for `runs` to find them again.
        number = 0 if run.bounds[0] != end else bisect_left(run.bounds, points.due)
        while number < count:
            points.add((frames + number) * form.frame_samples, run.bounds[number])
            number = bisect_left(run.bounds, points.due)
        frames += count
        stray_bytes += run.stray_bytes
        end = run.bounds[-1]
    points.add(frames * form.frame_samples, end)

    declared = tag.frames if tag and tag.frames else 0
    frame_seconds = form.frame_samples / form.rate
    comparison = f"its tag declares {declared * frame_seconds:.2f} s, but it holds {frames * frame_seconds:.2f} s"
    if (declared - frames) * frame_seconds > _SLACK_SECONDS:
        raise cut_short(blob, comparison)
    if tag and declared and _fills(tag, blob) and (frames - declared) * frame_seconds > _SLACK_SECONDS:
        raise Damaged(
            f"{blob.name} is longer than it says: {comparison}. "
            "`ffmpeg -i FILE -c copy NEW.mp3` writes a new tag. Or remove the row."
        )
    is_all_there = declared <= frames <= declared + 1
    if frames and not is_all_there and stray_bytes > end * (_MOST_STRAY_FRAMES / frames + _MOST_STRAY_SHARE):
        raise damaged(blob, f"{stray_bytes:,} bytes among its frames are no sound")
    return points.table({"has_gaps": has_gaps})
