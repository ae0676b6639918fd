"""Calling a C library from a kernel. Functions and pointers are given as their addresses."""

from typing import Any

from llvmlite import ir
from numba import types

from wavefeed.kernels.compiling import primitive

_ADDRESS = ir.IntType(64)
_INT = ir.IntType(32)


@primitive
def invoke(typing_context: Any, function: Any, arguments: Any) -> Any:
    """Call a function that returns an int, with a tuple of addresses (int64) and ints (int32)."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [builder.extract_value(args[1], index) for index in range(len(signature.args[1]))]
        function_type = ir.FunctionType(_INT, [value.type for value in values])
        return builder.sext(builder.call(builder.inttoptr(args[0], function_type.as_pointer()), values), _ADDRESS)

    return types.int64(types.int64, arguments), generate


@primitive
def float_pointer(typing_context: Any, address: Any) -> Any:
    """Return an address as a pointer to float32."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(types.int64), generate
