"""The loop that hands Opus's packets to libopus. From Python, the calls would cost a tenth of the decoding."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from wavefeed.kernels.compiling import compiled, primitive


@primitive
def _decode(typing_context: Any, function: Any, state: Any, packet: Any, size: Any, out: Any, count: Any) -> Any:
    """Call `opus_multistream_decode_float`. It and all its pointers are given as addresses."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = ir.IntType(64)
        number = ir.IntType(32)
        function, state, packet, size, out, count = args
        function_type = ir.FunctionType(number, [address, address, number, address, number, number])
        arguments = [state, packet, builder.trunc(size, number), out, builder.trunc(count, number), number(0)]
        result = builder.call(builder.inttoptr(function, function_type.as_pointer()), arguments)
        return builder.sext(result, address)

    return types.int64(*[types.int64] * 6), generate


@compiled
def packets(
    function: int,
    state: int,
    data: NDArray[np.uint8],
    sizes: NDArray[np.int64],
    counts: NDArray[np.int64],
    out: NDArray[np.float32],
) -> int:
    """Fill `out`, shaped (samples, channels), from the packets in `data`. Give 1 if each had its count, or else 0."""
    packet = np.int64(data.ctypes.data)
    target = np.int64(out.ctypes.data)
    for number in range(len(sizes)):
        count = counts[number]
        if count and _decode(function, state, packet, sizes[number], target, count) != count:
            return 0
        packet += sizes[number]
        target += count * out.shape[1] * out.itemsize
    return 1
