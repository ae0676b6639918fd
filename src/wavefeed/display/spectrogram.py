"""A picture's worth of a clip's spectrum. It needs neither torch nor a plotting library."""

import struct
import zlib

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.samples import Samples

RANGE_DB = 80
_COLOURS = ((12, 10, 40), (82, 28, 120), (190, 56, 110), (248, 140, 70), (252, 250, 190))  # from quiet to loud


def powers(samples: Samples, size: int, most_frames: int) -> NDArray[np.float64]:
    """(frames, size / 2 + 1), from frames that are spread evenly over the clip."""
    samples = np.pad(samples, (0, max(0, size - len(samples))))
    starts = np.linspace(0, len(samples) - size, min(most_frames, 4 * len(samples) // size)).astype(int)
    frames = np.lib.stride_tricks.sliding_window_view(samples, size)[starts]
    return np.abs(np.fft.rfft(frames * np.blackman(size))) ** 2


def decibels(samples: Samples, most_frames: int = 640) -> NDArray[np.float64]:
    """(frames, bins), where 0 is a sine at full scale."""
    return 10 * np.log10(powers(samples, 256, most_frames)[:, :-1] / (0.21 * 256) ** 2 + 1e-20)


def png_of(samples: Samples) -> bytes:
    """Time runs to the right, and frequency up to half the rate."""
    levels = decibels(samples).T[::-1]
    pixels = (np.clip((levels - max(levels.max(), -30)) / RANGE_DB + 1, 0, 1) * 63).astype(np.uint8)
    palette = [np.interp(np.linspace(0, 4, 64), range(5), channel) for channel in zip(*_COLOURS, strict=True)]
    chunks = {
        b"IHDR": struct.pack(">II5B", *pixels.shape[::-1], 8, 3, 0, 0, 0),
        b"PLTE": np.stack(palette, axis=1).astype(np.uint8).tobytes(),
        b"IDAT": zlib.compress(np.pad(pixels, ((0, 0), (1, 0))).tobytes()),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4) for name, data in chunks.items()
    )
