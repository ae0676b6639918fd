"""Guessing whether bytes that no header describes are samples, text, or neither.

Audio changes little from one sample to the next. Pictures, compressed audio and samples in another encoding change
almost as much as random bytes do.
"""

import hashlib
from collections.abc import Iterator

import numpy as np

from wavefeed.audio.decoders.pcm import Pcm
from wavefeed.storage.blobs import Blob

_WINDOWS = 16
_WINDOW_BYTES = 1 << 13
_TEXT = bytes(range(32, 127)) + b"\t\r\n"
_MIN_DISTINCT_BYTES = 12  # near silence, 8-bit samples take only a few values, which may all be letters
_MAX_FRACTION_OF_RANDOM = 0.65  # no window of audio may exceed this fraction of the roughness of random bytes
_ROUGHNESS_OF_SPEECH = 0.08  # loud speech stays below this on average
_MAX_FLOAT_ROUGHNESS = 1.0


def is_text(blob: Blob, start: int, end: int) -> bool:
    return all(_is_text(window) for window in _windows(blob, start, end, block_bytes=1))


def continues_sound(blob: Blob, pcm: Pcm, start: int, declared_end: int, end: int) -> bool:
    """Return whether the bytes from `declared_end` to `end` continue the samples that begin at `start`."""
    declared_end -= (declared_end - start) % pcm.block_bytes
    windows = list(_windows(blob, declared_end, end, pcm.block_bytes))
    if any(_is_text(window) for window in windows):
        return False
    following = np.array([_roughness(window, pcm) for window in windows])
    if not (following < _max_roughness(pcm)).all():
        return False
    declared = [_roughness(window, pcm) for window in _windows(blob, start, declared_end, pcm.block_bytes)]
    return bool(following.mean() <= max(_ROUGHNESS_OF_SPEECH, 2 * max(declared, default=0)))


def _windows(blob: Blob, start: int, end: int, block_bytes: int) -> Iterator[bytes]:
    """Yield a few pieces of whole blocks, spread evenly from `start` to `end`."""
    blocks = (end - start) // block_bytes
    length = min(blocks, max(2, _WINDOW_BYTES // block_bytes))
    if length:
        count = min(_WINDOWS, -(-blocks // length))
        for first in np.linspace(0, blocks - length, count):
            yield blob.read_range(start + int(first) * block_bytes, length * block_bytes)


def _is_text(window: bytes) -> bool:
    others = len(window.translate(None, _TEXT))
    return others <= len(window) // 50 and len(set(window)) >= _MIN_DISTINCT_BYTES


def _roughness(window: bytes, pcm: Pcm) -> float:
    """Return the mean absolute difference of neighbouring samples. It is not finite if a sample is not."""
    samples = pcm.to_float(np.frombuffer(window, np.uint8))
    if len(samples) < 2:
        return 0.0
    with np.errstate(all="ignore"):
        return float(np.abs(np.diff(samples, axis=0)).mean())


def _max_roughness(pcm: Pcm) -> float:
    if pcm.encoding == "float":
        return _MAX_FLOAT_ROUGHNESS
    random_bytes = hashlib.shake_128().digest(_WINDOW_BYTES)
    return _MAX_FRACTION_OF_RANDOM * _roughness(random_bytes, pcm._replace(channels=1))
