"""A small spectrogram of a clip, for display. It needs neither torch nor a plotting library."""

import struct
import zlib

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.samples import Samples

RANGE_DB = 80
_COLOURS = ((12, 10, 40), (82, 28, 120), (190, 56, 110), (248, 140, 70), (252, 250, 190))  # from quiet to loud
_SHADES = 64
_FFT_SIZE = 256
_FULL_SCALE_POWER = (0.21 * _FFT_SIZE) ** 2  # of a sine under a Blackman window


def powers(samples: Samples, size: int, max_frames: int) -> NDArray[np.float64]:
    """Return the power spectra of frames spread evenly over the clip, shaped (frames, size / 2 + 1)."""
    samples = np.pad(samples, (0, max(0, size - len(samples))))
    count = min(max_frames, 4 * len(samples) // size)
    starts = np.linspace(0, len(samples) - size, count).astype(int)
    frames = np.lib.stride_tricks.sliding_window_view(samples, size)[starts]
    return np.abs(np.fft.rfft(frames * np.blackman(size))) ** 2


def decibels(samples: Samples, max_frames: int = 640) -> NDArray[np.float64]:
    """Return a clip's spectra in dB, shaped (frames, bins). A sine at full scale has 0 dB."""
    power = powers(samples, _FFT_SIZE, max_frames)[:, :-1]
    return 10 * np.log10(power / _FULL_SCALE_POWER + 1e-20)


def png_of(samples: Samples) -> bytes:
    """Return a spectrogram as a PNG file. Time runs to the right, and frequency up to half the sample rate."""
    levels = decibels(samples).T[::-1]
    loudest = max(levels.max(), -30)
    brightness = np.clip((levels - loudest) / RANGE_DB + 1, 0, 1)
    pixels = (brightness * (_SHADES - 1)).astype(np.uint8)
    height, width = pixels.shape
    scanlines = np.pad(pixels, ((0, 0), (1, 0)))  # each line starts with its PNG filter type, and 0 is none
    chunks = [
        _chunk(b"IHDR", struct.pack(">II5B", width, height, 8, 3, 0, 0, 0)),  # 8 bits a pixel, from a palette
        _chunk(b"PLTE", _palette().tobytes()),
        _chunk(b"IDAT", zlib.compress(scanlines.tobytes())),
        _chunk(b"IEND", b""),
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def _palette() -> NDArray[np.uint8]:
    """Return the red, green and blue of each shade."""
    positions = np.linspace(0, len(_COLOURS) - 1, _SHADES)
    channels = [np.interp(positions, range(len(_COLOURS)), channel) for channel in zip(*_COLOURS, strict=True)]
    return np.stack(channels, axis=1).astype(np.uint8)


def _chunk(name: bytes, data: bytes) -> bytes:
    return len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4)
