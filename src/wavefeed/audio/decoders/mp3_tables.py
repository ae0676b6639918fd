"""The tables of the kernel `mp3.mono`, computed from the constants of the format."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.decoders import mp3_constants as constants
from wavefeed.audio.decoders.mp3_frames import FrameFormat, sizes_of
from wavefeed.audio.samples import Samples
from wavefeed.kernels.kernel import Arguments

_FIRST_BITS = 9
_MAX_MAGNITUDE = 15 + (1 << 13)
_BANDS = 39
_SLOTS = 18
_ROW = 48


class Band(NamedTuple):
    """The part of a stream that is decoded."""

    subbands: int
    """The number of subbands that are kept, out of 32. It is a multiple of six."""
    step: int
    phase: int
    """The index of the first output sample. From there, every `step`-th sample is computed."""


@cache
def tables_for(frame_format: FrameFormat, band: Band) -> Arguments:
    """Return the kernel's first arguments."""
    magnitudes = np.arange(_MAX_MAGNITUDE) ** (4 / 3)
    tangents = np.array(constants.ALIASING)
    sizes = np.zeros(1 << 16, np.int16)  # by the second and third byte of a header
    for start, size in sizes_of(frame_format).items():
        sizes[int.from_bytes(start[1:])] = size
    return Arguments(
        int(frame_format.is_mpeg1),
        *_huffman(),
        np.stack([magnitudes, -magnitudes], axis=1).astype(np.float32).ravel(),
        (2 ** ((np.arange(-256, 256) - 210) / 4)).astype(np.float32),
        _scale_factor_bits(frame_format.is_mpeg1),
        *_bands(frame_format.rate, band.subbands * _SLOTS),
        (np.stack([np.ones(8), tangents]) / np.hypot(1, tangents)).astype(np.float32),
        _inverse_mdct(),
        *_synthesis(band),
        band.subbands,
        frame_format.channels,
        sizes,
    )


@cache
def _huffman() -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Return the lookup entries of all tables, and for each table number its first entry and its extra bits.

    An entry's three bytes are a code's value, its length, and its length with its signs. For longer codes it is minus
    (16 times the start of a second lookup, plus the further bits that index it). The unused numbers 4 and 14 start at
    -1, and 32 and 33 are for quads.
    """
    entries = [0] * (1 << _FIRST_BITS)  # table 0, whose lines are all zero and take no bits
    starts = {0: 0}
    for number, text in (constants.PAIR_CODES | dict(enumerate(constants.QUAD_CODES, 32))).items():
        starts[number] = len(entries)
        _add_lookup(entries, text, masks=(1, 2, 4, 8) if number >= 32 else (0x0F, 0xF0))
    tables = [(starts.get(n if n < 16 else n // 8 * 8, -1), extra) for n, extra in enumerate(constants.EXTRA_BITS)]
    return np.array(entries, np.int32), np.array([*tables, (starts[32], 0), (starts[33], 0)], np.int64)


def _add_lookup(entries: list[int], text: str, masks: tuple[int, ...]) -> None:
    """Append the entries of one table. Each of `masks` picks one line out of a value."""
    groups = [group.split(":") for group in text.split()]
    codes = np.array([(int(length) << 8) + value for length, values in groups for value in bytes.fromhex(values)])
    longest = max(_FIRST_BITS, codes.max() >> 8)
    with_signs = (codes >> 8) + sum(codes & mask != 0 for mask in masks)
    by_bits = np.repeat(codes + (with_signs << 16), 1 << (longest - (codes >> 8))).reshape(1 << _FIRST_BITS, -1)
    start = len(entries)
    entries += by_bits[:, 0].tolist()
    for prefix, further_bits in enumerate(((by_bits >> 8 & 255).max(axis=1) - _FIRST_BITS).tolist()):
        if further_bits > 0:
            entries[start + prefix] = -(16 * len(entries) + further_bits)
            entries += by_bits[prefix, :: by_bits.shape[1] >> further_bits].tolist()


def _scale_factor_bits(is_mpeg1: bool) -> NDArray[np.uint8]:
    """Return the size of each scale factor, by scalefac_compress, long or short block, and band."""
    bits = np.zeros((16 if is_mpeg1 else 512, 2, _BANDS), np.uint8)
    for compress, is_short in product(range(len(bits)), range(2)):
        if is_mpeg1:
            widths = [sizes[compress] for sizes in constants.SCALE_FACTOR_BITS]
            counts = [(11, 10), (18, 18)][is_short]  # type: tuple[int, ...]
        elif compress < 400:
            widths = [*divmod(compress >> 4, 5), *divmod(compress & 15, 4)]
            counts = [(6, 5, 5, 5), (9, 9, 9, 9)][is_short]
        elif compress < 500:
            widths = [*divmod((compress - 400) >> 2, 5), compress & 3]
            counts = [(6, 5, 7), (9, 9, 12)][is_short]
        else:
            widths = [*divmod(compress - 500, 3)]
            counts = [(11, 10), (18, 18)][is_short]
        bits[compress, is_short, : sum(counts)] = np.repeat(widths, counts)
    return bits


def _bands(rate: int, kept_lines: int) -> tuple[NDArray[np.int64], NDArray[np.int16], NDArray[np.int64]]:
    """Return three tables about the scale factor bands.

    The first has the edges of the long bands, and their preemphasis. The other two are for long and for short blocks:
    the band and the position of each line in the order of the stream, and the line at which decoding can stop.
    """
    long, short = constants.LONG_BANDS[rate], constants.SHORT_BANDS[rate]
    edges = np.array([np.cumsum([0, *long]), [*constants.PREEMPHASIS, 0]], np.int64)
    short_edges = np.cumsum([0, *short])
    # The stream has each short band three times, once for each window. The transform takes the windows interleaved.
    interleaved = [
        3 * np.arange(*short_edges[band : band + 2]) + window for band, window in product(range(13), range(3))
    ]
    layouts = [
        [np.repeat(np.arange(len(long)), long), np.arange(sum(long))],
        [np.repeat(np.arange(_BANDS), np.repeat(short, 3)), np.concatenate(interleaved)],
    ]
    stops = [kept_lines + 8, 3 * short_edges[short_edges.searchsorted(kept_lines // 3)]]  # 8 for alias reduction
    return edges, np.array(layouts, np.int16), np.array(stops, np.int64)


def _inverse_mdct() -> Samples:
    """Return the 36 windowed samples that each of a subband's 18 lines gives, for each block type."""

    def cosines(size: int) -> NDArray[np.float64]:
        lines, times = 2 * np.arange(size // 2) + 1, 2 * np.arange(size) + 1 + size // 2
        return np.asarray(np.cos(np.pi / (2 * size) * np.outer(lines, times)))

    long, short = (np.sin(np.pi / size * (np.arange(size) + 0.5)) for size in (36, 12))
    start = np.concatenate([long[:18], np.ones(6), short[6:], np.zeros(6)])
    bases = np.zeros((4, _SLOTS, _ROW), np.float32)
    for kind, window in ((0, long), (1, start), (3, start[::-1])):
        bases[kind, :, :36] = cosines(36) * window
    for number in range(3):
        bases[2, number::3, 6 + 6 * number : 18 + 6 * number] = cosines(12) * short
    return bases


def _synthesis(band: Band) -> tuple[Samples, Samples]:
    """Return the filter bank: each subband's cosines, and the taps for the last 16 time slots."""
    half = np.array(constants.LOW_PASS.split(), np.float64) / 65_536
    low_pass = np.concatenate([half, half[-2:0:-1]])
    if band.step > 1:
        # Rounding in the taps puts faint images of the bass at all frequencies. Dropping samples would alias the images
        # above the new Nyquist frequency, and they would show in the features of music with no treble.
        low_pass = np.fft.irfft(np.fft.rfft(low_pass)[: 256 // band.step], 512)
    taps = low_pass * (-1) ** (np.arange(512) // 64)
    cosines = np.cos(np.pi / 64 * np.outer(2 * np.arange(band.subbands) + 1, 16 + np.arange(64)))
    kept = slice(band.phase, None, band.step)
    return cosines[:, kept].astype(np.float32).ravel(), taps[kept].astype(np.float32)
