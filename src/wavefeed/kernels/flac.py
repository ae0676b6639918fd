"""A kernel that decodes FLAC frames (RFC 9639) to floats.

It accepts only a fully valid stream, and gives up on any other. Every read goes through `window`, which stays inside
the stream, and every size is checked before it is used. A function that takes `bit` returns the bit after what it has
read, or `_BAD`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.kernels.bits import PADDING, VALID_BITS, leading_zeros, top, window, word_at
from wavefeed.kernels.compiling import compiled, inlined

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

_MAX_ORDER = 32
_BAD = -1
_FIXED = np.array([[0, 0, 0, 0], [1, 0, 0, 0], [2, -1, 0, 0], [3, -3, 1, 0], [4, -6, 4, -1]])
_DEPTHS = np.array([0, 8, 12, -1, 16, 20, 24, 32])
_LEFT_SIDE, _SIDE_RIGHT, _MID_SIDE = 8, 9, 10


def _crc_tables() -> NDArray[np.uint16]:
    """Return a table whose row n has the CRC-16 of each byte followed by n zero bytes."""
    crc, rows = np.arange(256) << 8, []
    for _ in range(8):
        for _ in range(8):
            crc = (crc << 1 ^ (crc >> 15) * 0x8005) & 0xFFFF
        rows.append(crc)
    return np.array(rows, np.uint16)


_CRC: Any = _crc_tables()


@inlined
def _rice(word: int, parameter: int) -> tuple[int, int]:
    """Return the Rice-coded number at the start of `word` and its size in bits. The word must hold all those bits."""
    zeros = leading_zeros(word)
    folded = top(word << (zeros & 63), parameter + 1) + ((zeros - 1) << parameter)  # minus the stop bit
    return (folded >> 1) ^ -(folded & 1), zeros + 1 + parameter


@inlined
def _add_prediction(values: Integers, first: int, last: int, weights: Integers, shift: int, order: int) -> None:
    """Add to each of these residuals the prediction from the samples before it."""
    newest = values[np.uintp(first - 1)]
    for n in range(first, last):
        total = 0
        for back in range(order - 1, 0, -1):
            total += weights[np.uintp(back)] * values[np.uintp(n - 1 - back)]
        values[np.uintp(n)] = newest = values[np.uintp(n)] + ((total + weights[0] * newest) >> shift)


@inlined
def _rice_samples(
    data: Bytes,
    bit: int,
    parameter: int,
    values: Integers,
    done: int,
    last: int,
    weights: Integers,
    shift: int,
    order: int,
) -> int:
    """Decode the samples from `done` to `last`. Predicting them here hides the latency of reading the codes."""
    end = 8 * len(data)
    while done < last:
        word = window(data, bit)
        if parameter < 13 and done + 4 <= last:  # four codes usually fit in one word, which saves loads
            rest = word
            used = 0
            for n in range(4):
                values[np.uintp(done + n)], size = _rice(rest, parameter)
                rest <<= size & 63
                used += size
            if used <= VALID_BITS:
                for n in range(4):
                    _add_prediction(values, done + n, done + n + 1, weights, shift, order)
                done += 4
                bit += used
                continue
        zeros = 0
        while leading_zeros(word) >= 16:
            zeros += 16
            bit += 16
            if bit >= end:
                return _BAD
            word = window(data, bit)
        value, size = _rice(word, parameter)
        folded = ((value << 1) ^ (value >> 63)) + (zeros << parameter)
        values[done] = (folded >> 1) ^ -(folded & 1)
        _add_prediction(values, done, done + 1, weights, shift, order)
        done += 1
        bit += size
    return bit


@compiled
def _partition(
    data: Bytes,
    bit: int,
    parameter: int,
    values: Integers,
    first: int,
    last: int,
    weights: Integers,
    shift: int,
    order: int,
) -> int:
    """Decode one Rice partition. The usual orders get loops of a fixed length, whose extra weights are zero."""
    if order <= 2:
        return _rice_samples(data, bit, parameter, values, first, last, weights, shift, 2)
    if order <= 8:
        return _rice_samples(data, bit, parameter, values, first, last, weights, shift, 8)
    if order <= 12:
        return _rice_samples(data, bit, parameter, values, first, last, weights, shift, 12)
    return _rice_samples(data, bit, parameter, values, first, last, weights, shift, order)


@compiled
def _fixed_width(data: Bytes, bit: int, width: int, out: Integers) -> int:
    for n in range(len(out)):
        out[n] = window(data, bit + n * width) >> (64 - width) if width else 0
    return bit + len(out) * width


@compiled
def _residual(data: Bytes, bit: int, order: int, count: int, values: Integers, weights: Integers, shift: int) -> int:
    word = window(data, bit)
    method, parts = top(word, 2), 1 << top(word << 2, 4)
    size, width = count // parts, 4 + method
    bit += 6
    if method > 1 or size * parts != count or size < order:
        return _BAD
    for part in range(parts):
        word = window(data, bit)
        first = _MAX_ORDER + max(order, part * size)
        last = _MAX_ORDER + (part + 1) * size
        parameter = top(word, width)
        if parameter == (1 << width) - 1:
            bit = _fixed_width(data, bit + width + 5, top(word << width, 5), values[first:last])
            _add_prediction(values, first, last, weights, shift, order)
        else:
            bit = _partition(data, bit + width, parameter, values, first, last, weights, shift, order)
        if bit == _BAD:
            break
    return bit


@compiled
def _subframe(data: Bytes, bit: int, depth: int, count: int, values: Integers, weights: Integers) -> int:
    """Decode one channel of a frame into `values`, from `_MAX_ORDER` on."""
    word, out = window(data, bit), values[_MAX_ORDER : _MAX_ORDER + count]
    kind, wasted = top(word, 7), leading_zeros(word << 8) + 1 if top(word, 8) & 1 else 0
    bit, depth = bit + 8 + wasted, depth - wasted
    order = kind - 31 if kind >= 32 else kind - 8
    if depth < 1 or 1 < kind < 8 or 12 < kind < 32 or kind > 63 or order > count:
        return _BAD
    if kind == 0:
        bit = _fixed_width(data, bit, depth, out[:1])
        for n in range(1, count):
            out[n] = out[0]
    elif kind == 1:
        bit = _fixed_width(data, bit, depth, out)
    else:
        bit, shift = _fixed_width(data, bit, depth, out[:order]), 0
        for n in range(_MAX_ORDER):
            weights[n] = _FIXED[order, n] if kind < 32 and n < order else 0
        if kind >= 32:
            word = window(data, bit)
            precision, shift = top(word, 4) + 1, word << 4 >> 59
            if precision == 16 or shift < 0:
                return _BAD
            bit = _fixed_width(data, bit + 9, precision, weights[:order])
        bit = _residual(data, bit, order, count, values, weights, shift)
    for n in range(count if wasted else 0):
        out[n] <<= wasted
    return bit


@compiled
def _crc(data: Bytes, first: int, last: int) -> int:
    crc, whole = 0, last - (last - first) % 8
    for offset in range(first, whole, 8):
        word, crc = word_at(data, offset) ^ crc << 48, 0
        for n in range(8):
            crc ^= _CRC[n, word >> 8 * n & 255]
    for offset in range(whole, last):
        crc = (crc << 8 & 0xFFFF) ^ _CRC[0, (crc >> 8 ^ data[offset]) & 255]
    return crc


@compiled
def _header(data: Bytes, bit: int, channels: int, depth: int) -> tuple[int, int, int]:
    """Parse a frame header. Return the bit after it, the frame's number of samples, and its channel layout."""
    word = window(data, bit)
    size, rate, layout, width = top(word << 16, 4), top(word << 20, 4), top(word << 24, 4), top(word << 28, 3)
    if top(word, 15) != 0x7FFC or size == 0 or rate == 15 or layout > _MID_SIDE:
        return _BAD, 0, 0
    if channels != (layout + 1 if layout < _LEFT_SIDE else 2) or (width and _DEPTHS[width] != depth):
        return _BAD, 0, 0
    bit += 32 + 8 * max(1, leading_zeros(~(word << 32)))  # its number, which is coded as in UTF-8
    if size in (6, 7):
        count, bit = top(window(data, bit), 8 * (size - 5)) + 1, bit + 8 * (size - 5)
    else:
        count = 192 if size == 1 else 144 << size if size < 6 else 1 << size
    return bit + 8 + (8 if rate == 12 else 16 if rate > 12 else 0), count, layout


@compiled
def frames(data: Bytes, depth: int, values: Integers, weights: Integers, out: NDArray[np.float32]) -> int:
    """Fill `out`, shaped (channels, samples). Return the bytes used, or 0 unless complete frames fill it exactly.

    Eight zero bytes must follow the stream. `values` is shaped (channels, 32 + the longest frame), and `weights` has 32
    elements.
    """
    (channels, length), scale = out.shape, np.float32(2 / (1 << depth))
    done, offset = 0, 0
    next_number = _number(data, 0)
    while done < length:
        bit, count, layout = _header(data, 8 * offset, channels, depth)
        if bit == _BAD or _number(data, offset) != next_number or not _matches_first_frame(data, offset):
            return 0
        next_number += count if data[1] & 1 else 1
        for channel in range(channels):
            if bit == _BAD or done + count > length or _MAX_ORDER + count > values.shape[1]:
                return 0
            side = layout >= _LEFT_SIDE and channel == (layout != _SIDE_RIGHT)
            bit = _subframe(data, bit, depth + side, count, values[channel], weights)
        end = (bit + 7) // 8 + 2
        if bit == _BAD or end > len(data) - PADDING or _crc(data, offset, end):
            return 0
        if layout >= _LEFT_SIDE:
            _to_left_and_right(values[0, _MAX_ORDER:], values[1, _MAX_ORDER:], count, layout)
        for channel in range(channels):
            source, target = values[channel, _MAX_ORDER:], out[channel, done : done + count]
            for n in range(count):
                target[n] = np.float32(np.int32(source[n])) * scale
        done, offset = done + count, end
    return offset


@compiled
def _number(data: Bytes, offset: int) -> int:
    """Return the number of the frame at `offset`, or of its first sample. It is coded as in UTF-8."""
    word = window(data, 8 * (offset + 4))
    ones = min(7, leading_zeros(~word))
    number: int = top(word << ones, 8 - ones)
    for index in range(1, ones):
        number = number << 6 | top(word << (8 * index + 2), 6)
    return number


@compiled
def _matches_first_frame(data: Bytes, offset: int) -> bool:
    """Return whether the frame at `offset` has the first frame's numbering, sample rate and bit depth."""
    shared_bits = 0x0001_0F0F
    current: int = top(window(data, 8 * offset), 32)
    first: int = top(window(data, 0), 32)
    return current & shared_bits == first & shared_bits


@compiled
def _to_left_and_right(first: Integers, second: Integers, count: int, layout: int) -> None:
    for n in range(count):
        one, other = first[n], second[n]
        if layout == _LEFT_SIDE:
            second[n] = one - other
        elif layout == _SIDE_RIGHT:
            first[n] = one + other
        else:
            middle = one << 1 | other & 1
            first[n], second[n] = (middle + other) >> 1, (middle - other) >> 1
