"""The low frequencies of an MP3, as one channel.

Only the subbands that resampling would keep are decoded, and the channels are mixed before they are transformed. The
kernel gives up on intensity stereo, mixed blocks and damage, and a library then decodes those frames.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.kernels.bits import PADDING, top, window
from wavefeed.kernels.compiling import compiled
from wavefeed.kernels.mp3_spectrum import LINES, SHORT, UNUSUAL, add_channel, block_type, coded_bits
from wavefeed.kernels.mp3_synthesis import HISTORY, ROW, add_to_subbands, synthesise

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

_JOINT_STEREO = 1
_MONO = 3
_INTENSITY = 1
_MID_SIDE = 2
_BAND_GROUPS = (0x3F, 0x1F << 6, 0x1F << 11, 0x1F << 16)
_COMPARED_FRAMES = 4  # in one frame in this many, the difference of the channels is measured too
_CANCEL_RATIO = 10  # if the difference has this many times the power of the sum, a library decodes instead


@compiled
def _reused_bands(scfsi: int) -> int:
    """Return a bit for each band that keeps its scale factor in the second granule."""
    bands = 0
    for group in range(4):
        bands |= _BAND_GROUPS[group] * (scfsi >> 3 - group & 1)
    return bands


@compiled
def _mix(first: Floats, second: Floats, is_mid_side: int, is_same_type: bool, powers: Floats) -> None:
    """Store the average of two channels in `first`, and add the powers of their sum and difference to `powers`.

    Channels with different block types cannot be added yet, so they become half of left and half of right.
    """
    sum_power = difference_power = np.float32(0)
    for line in range(len(first)):
        a, b = first[line], second[line]
        if is_same_type:
            total, difference = (a, b) if is_mid_side else (a + b, a - b)
            sum_power += total * total
            difference_power += difference * difference
            first[line], second[line] = total, 0
        elif is_mid_side:
            first[line], second[line] = (a + b) / 2, (a - b) / 2
    powers[0] += sum_power
    powers[1] += difference_power


@compiled
def mono(
    is_mpeg1: int,
    codes: NDArray[np.int32],
    code_tables: Integers,
    powers: Floats,
    gains: Floats,
    factor_bits: Bytes,
    edges: Integers,
    layouts: NDArray[np.int16],
    stops: Integers,
    rotations: Floats,
    bases: Floats,
    cosines: Floats,
    taps: Floats,
    subbands: int,
    channels: int,
    sizes: NDArray[np.int16],
    frames: Bytes,
    skipped: int,
    data: Bytes,
    factors: Integers,
    scratch: Floats,
    out: Floats,
) -> int:
    """Write the samples of `frames` over the zeros in `out`. Return 0, or else `UNUSUAL`.

    The first `skipped` frames only fill the bit reservoir. Eight bytes of padding follow the frames. `data` has room
    for as many bytes, `factors` is (2, 39), and `scratch` is 8,192 zeros.
    """
    tables = (is_mpeg1, codes, code_tables, powers, gains, factor_bits, edges, layouts, stops)
    scratch = scratch[-np.intp(scratch.ctypes.data) // 4 % 16 :]  # a vector that spans two cache lines is slow
    history, scratch = scratch[: 64 * HISTORY], scratch[64 * HISTORY :]
    overlapped, scratch = scratch[: 32 * ROW], scratch[32 * ROW :]
    spectrum, scratch = scratch[:LINES], scratch[LINES:]
    other, scratch = scratch[:LINES], scratch[LINES:]
    channel_powers, scratch = scratch[:2], scratch[2:]
    granules = 1 + is_mpeg1
    channel_bits = 59 if is_mpeg1 else 63
    first_bits = 16 + 2 * channels if is_mpeg1 else 8 + channels
    side_bytes = (first_bits + granules * channels * channel_bits) // 8
    frame_samples = granules * 18 * len(taps) // 16
    offset = filled = 0
    has_begun = False
    for frame in range(-skipped, len(out) // frame_samples):
        header = top(window(frames, 8 * offset), 32)
        size: Any = np.int64(sizes[header >> 8 & 0xFFFF])
        side = offset + (4 if header >> 16 & 1 else 6)
        mode = header >> 6 & 3
        joint = header >> 4 & 3 if mode == _JOINT_STEREO else 0
        if header >> 24 != 0xFF or (mode == _MONO) != (channels == 1):
            return UNUSUAL
        if not side + side_bytes <= offset + size <= len(frames) - PADDING:
            return UNUSUAL
        head = window(frames, 8 * side)
        bit = 8 * (filled - top(head, 8 + is_mpeg1))
        payload, destination = frames[side + side_bytes : offset + size], data[filled:]
        for n in range(len(payload)):
            destination[n] = payload[n]
        filled += len(payload)
        offset += size
        if frame < 0 or (bit < 0 and not has_begun):  # a split file begins with frames whose bits are gone
            continue
        if bit < 0 or joint & _INTENSITY:
            return UNUSUAL
        has_begun = True
        sides = range(8 * side + first_bits, 8 * (side + side_bytes), channels * channel_bits)
        # The channels are needed separately only to compare them, or if their block types differ.
        is_separate = channels == 2 and frame % _COMPARED_FRAMES == 0
        for first in sides:
            second = first + (channels - 1) * channel_bits
            is_separate |= block_type(frames, first, is_mpeg1) != block_type(frames, second, is_mpeg1)
        weight = 0.5**0.5 if joint else 1 / channels
        for granule, first in enumerate(sides):
            second = first + (channels - 1) * channel_bits
            kinds = (block_type(frames, first, is_mpeg1), block_type(frames, second, is_mpeg1))
            is_same_type = kinds[0] == kinds[1]
            if min(kinds) == UNUSUAL or (joint and (kinds[0] == SHORT) != (kinds[1] == SHORT)):
                return UNUSUAL
            for channel in range(channels):
                at = first + channel * channel_bits
                reused = 0
                if granule and kinds[channel] != SHORT:
                    reused = _reused_bands(top(head << first_bits - 4 * (channels - channel), 4))
                    if reused and block_type(frames, at - channels * channel_bits, is_mpeg1) == SHORT:
                        return UNUSUAL
                end = bit + coded_bits(frames, at)
                if end > 8 * filled:
                    return UNUSUAL
                if is_separate or not (channel and joint):  # the side channel adds nothing to the average
                    target = other if channel and is_separate else spectrum
                    if add_channel(tables, frames, at, reused, data, bit, weight, factors[channel], scratch, target):
                        return UNUSUAL
                bit = end
            if is_separate:
                _mix(spectrum[: max(stops[0], stops[1])], other, joint, is_same_type, channel_powers)
            add_to_subbands(spectrum, kinds[0], subbands, rotations, bases, overlapped)
            if not is_same_type:
                add_to_subbands(other, kinds[1], subbands, rotations, bases, overlapped)
            synthesise(overlapped, subbands, cosines, taps, history, frame * granules + granule, out)
    return UNUSUAL if channel_powers[1] > _CANCEL_RATIO * channel_powers[0] else 0
