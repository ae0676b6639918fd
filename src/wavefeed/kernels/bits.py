"""Reading bits from a stream of bytes, most significant first. `PADDING` bytes must follow the stream."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from wavefeed.kernels.compiling import element_address, inlined, primitive

PADDING = 8
VALID_BITS = 57
"""The number of bits of a `window` that are always valid, wherever in a byte it starts."""


@primitive
def word_at(typing_context: Any, data: Any, offset: Any) -> Any:
    """Return the eight bytes from `offset` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = element_address(context, builder, signature.args[0], args[0], args[1], 8)
        return builder.bswap(builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1))

    return types.int64(data, types.int64), generate


@primitive
def leading_zeros(typing_context: Any, word: Any) -> Any:
    """Count the zero bits before the first set bit of a word."""
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctlz(args[0], ir.IntType(1)(0))


@primitive
def top(typing_context: Any, word: Any, count: Any) -> Any:
    """Return the first 1 to 64 bits of a word, as an unsigned number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.lshr(args[0], builder.and_(builder.neg(args[1]), ir.IntType(64)(63)))

    return types.int64(types.int64, types.int64), generate


@inlined
def window(data: NDArray[np.uint8], bit: int) -> Any:
    """Return the word that begins at a bit. Past the end of the stream, it reads the padding."""
    return word_at(data, min(bit >> 3, len(data) - PADDING)) << (bit & 7)
