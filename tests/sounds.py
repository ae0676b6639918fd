"""Speech, and files of it from real encoders, for the tests of decoding."""

from functools import cache

import numpy as np
from helpers import run_tool

import wavefeed as wf
from wavefeed.audio.decoders import seek_table
from wavefeed.demo.files import MANIFEST

# A file's name, and the rate, the channels and ffmpeg's options with which it is made.
KINDS = {
    "16k.flac": (16_000, 1, ""),
    "stereo.flac": (44_100, 2, ""),
    "flac.oga": (44_100, 2, "-c:a flac"),
    "24k.mp3": (24_000, 1, "-q:a 4"),
    "stereo.mp3": (44_100, 2, "-b:a 128k"),
    "untagged.mp3": (48_000, 1, "-q:a 2 -write_xing 0"),
    "16k.ogg": (16_000, 1, "-c:a libvorbis"),
    "stereo.ogg": (44_100, 2, "-c:a libvorbis -q:a 8"),
    "silk.opus": (16_000, 1, "-b:a 32k"),
    "celt.opus": (48_000, 2, "-b:a 128k"),
    "silk.webm": (16_000, 1, "-b:a 24k -application voip -frame_duration 60"),
    "celt.webm": (48_000, 2, "-b:a 128k"),
}
# The same for those that FFmpeg's demuxers read.
OTHER_KINDS = {
    "aac.m4a": (44_100, 2, "-b:a 128k -movflags faststart"),
    "fragments.m4a": (16_000, 1, "-movflags frag_keyframe+empty_moov -frag_duration 500000"),
    "alac.m4a": (16_000, 1, "-c:a alac"),
    "adts.aac": (16_000, 1, ""),
    "vorbis.webm": (16_000, 1, "-c:a libvorbis"),
    "flac.mka": (16_000, 1, "-c:a flac"),
    "wavpack.wv": (16_000, 1, ""),
    "windows.wma": (16_000, 1, ""),
    "dolby.ac3": (48_000, 1, ""),
    "layer2.mp2": (16_000, 1, ""),
    "broadcast.ts": (16_000, 1, "-c:a aac"),
    "video.avi": (16_000, 1, "-c:a pcm_s16le"),
}
SECONDS = 6


@cache
def _demo(rate):
    return np.concatenate([row.audio(rate) for row in wf.open(MANIFEST)[:4]])


def speech(rate, seconds, channels=1):
    """Speech over light noise, shaped (samples) or (samples, channels). Each channel begins at another word."""
    count = round(rate * seconds)
    rng = np.random.default_rng(0)
    columns = [
        np.resize(np.roll(_demo(rate), -n * rate), count) / 2 + rng.normal(0, 2e-3, count) for n in range(channels)
    ]
    return np.stack(columns, axis=1).astype(np.float32).squeeze()


def encode(path, samples, rate, *options):
    channels = 1 if samples.ndim == 1 else samples.shape[1]
    source = ("-f", "f32le", "-ar", str(rate), "-ac", str(channels), "-i", "-")
    depth = ("-sample_fmt", "s16") if "flac" in path.name else ()
    run_tool("ffmpeg", "-y", *source, *depth, *options, "-fflags", "+bitexact", path, input=samples.tobytes())
    return path


class Files(dict):
    """The files of `KINDS` and `OTHER_KINDS`, each made when it is first asked for."""

    def __init__(self, folder):
        self.folder = folder

    def __missing__(self, name):
        rate, channels, options = (KINDS | OTHER_KINDS)[name]
        self[name] = encode(self.folder / name, speech(rate, SECONDS, channels), rate, *options.split())
        return self[name]


def by_ffmpeg(path, channels=1, *, decoder=None):
    """What ffmpeg decodes, shaped (channels, samples)."""
    output = run_tool("ffmpeg", *(("-c:a", decoder) if decoder else ()), "-i", path, "-f", "f32le", "-")
    return np.frombuffer(output, "<f4").reshape(-1, channels).T


def decibels(found, expected):
    """How far the difference lies below what was expected."""
    return 10 * np.log10(np.sum(expected**2, dtype=float) / (np.sum((found - expected) ** 2, dtype=float) + 1e-30))


def forget_tables():
    """Drop the seek tables in this process's memory."""
    seek_table._in_memory.clear()
