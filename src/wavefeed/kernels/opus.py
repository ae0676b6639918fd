"""The loop that sends packets to libopus. From Python, the calls would add a tenth to the decoding time."""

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
    for index in range(len(sizes)):
        packet = np.int64(data.ctypes.data) + starts[index]
        count = counts[index]
        if invoke(decode, (state, packet, np.int32(sizes[index]), target, np.int32(count), np.int32(0))) != count:
            return 0
        target += count * out.shape[1] * out.itemsize
    return 1
