"""Decoding the lowest spectral lines of one channel of an MP3 granule.

A granule is 576 samples. Its scale factors come first and its lines follow from low to high, so decoding can stop at
any frequency. `audio/decoders/mp3_tables.py` makes the tables, and describes them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.kernels.bits import top, window
from wavefeed.kernels.compiling import compiled, inlined

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

LINES = 576
SHORT = 2
"""The block type that has three short windows. The other three types have one long window."""
BANDS = 39
UNUSUAL = -1
_LONG_BANDS = 22
_FIRST_BITS = 9  # of a Huffman code, which one lookup decodes
_QUAD_TABLES = 32
_LOWEST_EXPONENT = 256


@inlined
def _field(word: int, start: int, width: int) -> Any:
    return top(word << start, width)


@inlined
def coded_bits(frames: Bytes, side: int) -> Any:
    """Return the size in bits of the channel whose side information begins at bit `side`."""
    return top(window(frames, side), 12)


@inlined
def _flags(frames: Bytes, side: int, is_mpeg1: int) -> Any:
    """Return the side information from its window switching flag on."""
    return window(frames, side + (33 if is_mpeg1 else 38))


@compiled
def block_type(frames: Bytes, side: int, is_mpeg1: int) -> int:
    """Return a channel's block type, or `UNUSUAL` for mixed blocks and for the reserved type."""
    flags = _flags(frames, side, is_mpeg1)
    if flags >= 0:
        return 0
    kind: int = _field(flags, 1, 2)
    return UNUSUAL if kind == 0 or _field(flags, 3, 1) else kind


@inlined
def _code(codes: NDArray[np.int32], first: int, word: int) -> Any:
    """Look up the Huffman code with which a word begins."""
    entry = np.int64(codes[np.uintp(first + top(word, _FIRST_BITS))])
    if entry < 0:
        entry = np.int64(codes[np.uintp((-entry >> 4) + top(word << _FIRST_BITS, -entry & 15))])
    return entry


@inlined
def _line(magnitude: int, extra: int, word: int, powers: Floats) -> tuple[Any, int]:
    """Return a line's value, and the bits that its extra part and its sign take at the start of a word."""
    used = extra & -(magnitude + 1 >> 4)  # only after 15, without a branch that would often be mispredicted
    magnitude += top(word, 16) >> 16 - used
    return powers[np.uintp(2 * magnitude + top(word << used, 1))], used + (magnitude != 0)


@compiled
def _pairs(
    data: Bytes,
    bit: int,
    codes: NDArray[np.int32],
    table: Integers,
    powers: Floats,
    lines: Floats,
    first: int,
    stop: int,
) -> int:
    """Decode the lines from `first` to `stop` with one table, and return the bit after them."""
    start, extra = table[0], table[1]
    n = first
    while not extra and n + 4 <= stop:  # two pairs fit a word, and the next code does not wait for the signs
        word = window(data, bit)
        for line in (n, n + 2):
            entry = _code(codes, start, word)
            signs = word << (entry >> 8 & 63)
            lines[np.uintp(line)], size = _line(entry >> 4 & 15, 0, signs, powers)
            lines[np.uintp(line + 1)], _ = _line(entry & 15, 0, signs << size, powers)
            word <<= entry >> 16 & 63
            bit += entry >> 16
        n += 4
    for line in range(n, stop, 2):
        word = window(data, bit)
        entry = _code(codes, start, word)
        used = entry >> 8 & 63
        lines[np.uintp(line)], size = _line(entry >> 4 & 15, extra, word << used, powers)
        used += size
        lines[np.uintp(line + 1)], size = _line(entry & 15, extra, word << used, powers)
        bit += used + size
    return bit


@compiled
def _quads(
    data: Bytes, bit: int, end: int, codes: NDArray[np.int32], start: int, powers: Floats, lines: Floats, first: int
) -> int:
    """Decode groups of four small lines from `first` on, until the bits or `lines` end. Return the line after them."""
    while bit < end and first + 4 <= len(lines):
        word = window(data, bit)
        entry = _code(codes, start, word)
        used = entry >> 8 & 63
        for n in range(4):
            lines[np.uintp(first + n)], size = _line(entry >> 3 - n & 1, 0, word << used, powers)
            used += size
        bit += entry >> 16
        if bit <= end:  # some encoders leave a part of a code at the end
            first += 4
    return first


@compiled
def add_channel(
    tables: Any,
    frames: Bytes,
    side: int,
    reused: int,
    data: Bytes,
    bit: int,
    weight: float,
    factors: Integers,
    scratch: Floats,
    spectrum: Floats,
) -> int:
    """Add `weight` times one channel to `spectrum`. Return 0, or `UNUSUAL` if its bits make no sense.

    Its side information begins at bit `side` of `frames`, and its codes at `bit` of `data`. `factors` has the scale
    factors of the granule before. `reused` has a bit for each band that keeps its factor.
    """
    is_mpeg1, codes, code_tables, powers, gains, factor_bits, edges, layouts, stops = tables
    head = window(frames, side)
    flags = _flags(frames, side, is_mpeg1)
    end = bit + top(head, 12)
    pair_lines = 2 * _field(head, 12, 9)
    compress = _field(head, 29, 4 if is_mpeg1 else 9)
    is_short = np.int64(block_type(frames, side, is_mpeg1) == SHORT)
    has_preemphasis = _field(flags, 23, 1) if is_mpeg1 else np.int64(compress >= 500)
    last_flags = _field(flags, 23 + is_mpeg1, 2)
    band_gains = scratch[:BANDS]
    for band in range(BANDS if is_short else _LONG_BANDS):
        if not reused >> band & 1:
            width: Any = np.int64(factor_bits[compress, is_short, band])
            factors[band] = top(window(data, bit), width) if width else 0
            bit += width
        exponent = _field(head, 21, 8)
        factor = factors[band]
        if is_short:
            exponent -= 8 * _field(flags, 14 + 3 * (band % 3), 3)
        else:
            factor += has_preemphasis * edges[1, band]
        exponent -= factor << 1 + (last_flags >> 1)
        band_gains[band] = np.float32(weight) * gains[np.uintp(exponent + _LOWEST_EXPONENT)]

    if flags < 0:
        regions = (36 if is_short else edges[0, 8], LINES, LINES)
    else:
        second = _field(flags, 16, 4) + 1
        regions = (edges[0, second], edges[0, min(_LONG_BANDS, second + _field(flags, 20, 3) + 1)], LINES)
    stop = stops[is_short]
    lines = scratch[BANDS : BANDS + min(LINES, stop + 2)]
    done = 0
    for region in range(3):
        last = min(regions[region], pair_lines, stop)
        if last > done:
            table = code_tables[_field(flags, (4 if flags < 0 else 1) + 5 * region, 5)]
            if table[0] < 0:
                return UNUSUAL
            bit = _pairs(data, bit, codes, table, powers, lines, done, last)
            done = last
    if bit > end or pair_lines > LINES:
        return UNUSUAL
    done = _quads(data, bit, end, codes, code_tables[_QUAD_TABLES + (last_flags & 1), 0], powers, lines, done)
    bands, positions = layouts[is_short, 0], layouts[is_short, 1]
    for n in range(min(done, stop)):
        spectrum[np.uintp(positions[n])] += lines[n] * band_gains[np.uintp(bands[n])]
    return 0
