"""A SIMD vector of float32 for numba, so that a kernel can work on several frames at once, one in each lane.

LLVM maps the type onto the processor's registers. Operations are never reordered, and are fused only by `multiply_add`.
So each lane gives the result of scalar float32 arithmetic, whatever the other lanes hold.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from wavefeed.kernels.compiling import element_address, primitive
from wavefeed.kernels.machine import processor

LANES = 16 if "+avx512f" in processor()[1] else 8

_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


register_model(LanesType)(_LanesModel)
_lanes = LanesType()


def _slot(context: Any, builder: Any, array_type: Any, array: Any, slot: Any) -> Any:
    first = builder.mul(slot, slot.type(LANES))
    return builder.bitcast(element_address(context, builder, array_type, array, first, LANES), _VECTOR.as_pointer())


def _strided(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    array, first, stride, last = args[:4]
    origin = element_address(context, builder, signature.args[0], array, first)
    lanes = [last.type(lane) for lane in range(LANES)]
    clamped = [builder.select(builder.icmp_signed("<", lane, last), lane, last) for lane in lanes]
    return [builder.gep(origin, [builder.mul(lane, stride)]) for lane in clamped]


def _transposed(builder: Any, addresses: list[Any]) -> list[Any]:
    """Return the vectors of the first floats at these addresses, of the second floats, and so on."""
    vectors = [builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=4) for address in addresses]
    half = LANES // 2
    zips = [[start + n // 2 + LANES * (n % 2) for n in range(LANES)] for start in (0, half)]
    masks = [ir.VectorType(ir.IntType(32), LANES)(order) for order in zips]
    for _ in range(half.bit_length()):  # log2(LANES) perfect shuffles make a transposition
        vectors = [builder.shuffle_vector(vectors[n], vectors[n + half], mask) for n in range(half) for mask in masks]
    return vectors


def _vector(builder: Any, scalars: list[Any]) -> Any:
    vector = _VECTOR(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, ir.IntType(32)(lane))
    return vector


@primitive
def load(typing_context: Any, array: Any, slot: Any) -> Any:
    """Return vector number `slot` of a flat float32 array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_slot(context, builder, signature.args[0], *args[:2]), align=4)

    return _lanes(array, types.intp), generate


@primitive
def load_at(typing_context: Any, array: Any, first: Any) -> Any:
    """Return the vector that begins at any element of a flat float32 array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = element_address(context, builder, signature.args[0], args[0], args[1], LANES)
        return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return _lanes(array, types.intp), generate


@primitive
def store(typing_context: Any, array: Any, slot: Any, value: Any) -> Any:
    """Set vector number `slot` of a flat float32 array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _slot(context, builder, signature.args[0], *args[:2]), align=4)

    return types.void(array, types.intp, _lanes), generate


@primitive
def gather(typing_context: Any, array: Any, first: Any, stride: Any, last: Any) -> Any:
    """Return the vector whose lane i is `array[first + min(i, last) * stride]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _vector(builder, [builder.load(address) for address in _strided(context, builder, signature, args)])

    return _lanes(array, types.intp, types.intp, types.intp), generate


@primitive
def transpose(typing_context: Any, array: Any, first: Any, stride: Any, last: Any, out: Any, slot: Any) -> Any:
    """Set vector `slot + n` of `out` to `gather(array, first + n, stride, last)` for each n below LANES, but faster."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vectors = _transposed(builder, _strided(context, builder, signature, args))
        target = _slot(context, builder, signature.args[4], *args[4:])
        for n, vector in enumerate(vectors):
            builder.store(vector, builder.gep(target, [ir.IntType(32)(n)]), align=4)

    return types.void(array, types.intp, types.intp, types.intp, out, types.intp), generate


@primitive
def transpose_square(
    typing_context: Any, array: Any, first: Any, stride: Any, out: Any, out_first: Any, out_stride: Any
) -> Any:
    """Set `out[out_first + i * out_stride + n]` to `array[first + n * stride + i]`, for all i and n below LANES."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def rows(array_type: Any, values: Any, start: Any, step: Any) -> list[Any]:
            origin = element_address(context, builder, array_type, values, start)
            return [builder.gep(origin, [builder.mul(step, step.type(row))]) for row in range(LANES)]

        vectors = _transposed(builder, rows(signature.args[0], *args[:3]))
        for vector, address in zip(vectors, rows(signature.args[3], *args[3:]), strict=True):
            builder.store(vector, builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return types.void(array, types.intp, types.intp, out, types.intp, types.intp), generate


@primitive
def scatter(typing_context: Any, array: Any, first: Any, stride: Any, last: Any, value: Any) -> Any:
    """Write lane i of `value` to `array[first + min(i, last) * stride]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for lane, address in enumerate(_strided(context, builder, signature, args)):
            builder.store(builder.extract_element(args[4], ir.IntType(32)(lane)), address)

    return types.void(array, types.intp, types.intp, types.intp, _lanes), generate


@primitive
def splat(typing_context: Any, value: Any) -> Any:
    """Return the vector with `value` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _vector(builder, [args[0]] * LANES)

    return _lanes(types.float32), generate


@primitive
def root(typing_context: Any, value: Any) -> Any:
    """Return the square root of every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        square_root = builder.module.declare_intrinsic(
            f"llvm.sqrt.v{LANES}f32", fnty=ir.FunctionType(_VECTOR, [_VECTOR])
        )
        return builder.call(square_root, args)

    return _lanes(_lanes), generate


@primitive
def multiply_add(typing_context: Any, left: Any, right: Any, total: Any) -> Any:
    """Return `left * right + total`, fused if the processor supports that."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        return builder.call(builder.module.declare_intrinsic(f"llvm.fmuladd.v{LANES}f32", fnty=kind), args)

    return _lanes(_lanes, _lanes, _lanes), generate


@primitive
def at_least(typing_context: Any, value: Any, floor: Any) -> Any:
    """Return the maximum of `value` and `floor` in each lane. NaN stays NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args), args[1], args[0])

    return _lanes(_lanes, _lanes), generate


def _define(python_operator: Callable[..., Any], instruction: str) -> None:
    """Make the operator one instruction. An `overload` would be a function, which numba must compile and call."""

    def result_type(left: Any, right: Any) -> Any:
        return _lanes if left == right == _lanes else None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args)

    type_callable(python_operator)(lambda typing_context: result_type)
    lower_builtin(python_operator, LanesType, LanesType)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
