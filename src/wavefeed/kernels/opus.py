"""The loop that hands Opus's packets to libopus. From Python, the calls would cost a tenth of the decoding."""

import numpy as np
from numpy.typing import NDArray

from wavefeed.kernels.compiling import compiled
from wavefeed.kernels.native import invoke

Integers = NDArray[np.int64]


@compiled
def packets(
    decode: int,
    state: int,
    data: NDArray[np.uint8],
    starts: Integers,
    sizes: Integers,
    counts: Integers,
    out: NDArray[np.float32],
) -> int:
    """Fill `out`, shaped (samples, channels). Return 1 if each packet gave its count of samples, or else 0."""
    target = np.int64(out.ctypes.data)
    for number in range(len(sizes)):
        packet = np.int64(data.ctypes.data) + starts[number]
        count = counts[number]
        if invoke(decode, (state, packet, np.int32(sizes[number]), target, np.int32(count), np.int32(0))) != count:
            return 0
        target += count * out.shape[1] * out.itemsize
    return 1
