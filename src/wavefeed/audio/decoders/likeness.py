"""Whether bytes that no header accounts for are plainly samples, plainly text, or neither.

Sound changes little from one sample to the next. Pictures, compressed audio and samples in another coding jump about
nearly as random bytes do.
"""

import hashlib
from collections.abc import Iterator

import numpy as np

from wavefeed.audio.decoders.pcm import Pcm
from wavefeed.storage.blobs import Blob

_WINDOWS = 16
_WINDOW_BYTES = 1 << 13
_TEXT = bytes(range(32, 127)) + b"\t\r\n"
_LEAST_LETTERS = 12  # near silence, 8-bit samples take a few values that may all be letters
_SHARE_OF_RANDOM = 0.65  # of the roughness of random bytes, which no window of sound may pass
_ROUGHNESS_OF_SPEECH = 0.08  # loud speech stays below this on average
_ROUGHEST_FLOATS = 1.0


def is_text(blob: Blob, start: int, end: int) -> bool:
    return all(_is_text(window) for window in _windows(blob, start, end, block=1))


def continues_sound(blob: Blob, pcm: Pcm, start: int, declared_end: int, end: int) -> bool:
    """Whether the bytes from `declared_end` to `end` are more of the samples that begin at `start`."""
    declared_end -= (declared_end - start) % pcm.block
    windows = list(_windows(blob, declared_end, end, pcm.block))
    if any(_is_text(window) for window in windows):
        return False
    following = np.array([_roughness(window, pcm) for window in windows])
    if not (following < _roughest_sound(pcm)).all():
        return False
    declared = [_roughness(window, pcm) for window in _windows(blob, start, declared_end, pcm.block)]
    return bool(following.mean() <= max(_ROUGHNESS_OF_SPEECH, 2 * max(declared, default=0)))


def _windows(blob: Blob, start: int, end: int, block: int) -> Iterator[bytes]:
    """Some stretches of whole blocks, spread evenly from the first to the last."""
    blocks = (end - start) // block
    length = min(blocks, max(2, _WINDOW_BYTES // block))
    if length:
        count = min(_WINDOWS, -(-blocks // length))
        for first in np.linspace(0, blocks - length, count):
            yield blob.stretch(start + int(first) * block, length * block)


def _is_text(window: bytes) -> bool:
    others = len(window.translate(None, _TEXT))
    return others <= len(window) // 50 and len(set(window)) >= _LEAST_LETTERS


def _roughness(window: bytes, pcm: Pcm) -> float:
    """The mean step from one sample to the next. It is NaN or infinite if a sample is."""
    samples = pcm.to_float(np.frombuffer(window, np.uint8))
    if len(samples) < 2:
        return 0.0
    with np.errstate(all="ignore"):
        return float(np.abs(np.diff(samples, axis=0)).mean())


def _roughest_sound(pcm: Pcm) -> float:
    if pcm.kind == "float":
        return _ROUGHEST_FLOATS
    random_bytes = hashlib.shake_128().digest(_WINDOW_BYTES)
    return _SHARE_OF_RANDOM * _roughness(random_bytes, pcm._replace(channels=1))
