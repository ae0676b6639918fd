"""Compiling a kernel to standalone machine code. Such code can neither allocate memory nor raise exceptions.

No access is bounds-checked, except in the tests that run a kernel under NUMBA_BOUNDSCHECK=1.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable
from numba.np.arrayobj import populate_array

from wavefeed.kernels.machine import ENTRY, target_machine

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS = {
    "error_model": "numpy",
    "_nrt": False,  # no reference counting
    "no_cpython_wrapper": True,  # only kernels call these functions, and each wrapper takes time to compile
    "no_cfunc_wrapper": True,
}
_SCALARS = {"int": types.int64, "float": types.float64}
_MAX_WORDS_PER_ARGUMENT = 4  # an array's address, and up to three sizes

primitive: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic
"""A decorator for an operation that is written directly in LLVM IR."""


def compiled(function: _Function) -> _Function:
    """Mark a function as a kernel, or as a function that kernels call."""
    return cast(_Function, register_jitable(**_OPTIONS)(function))


def inlined(function: _Function) -> _Function:
    """Mark a function like `compiled`, but inline it at each call, so that constant arguments are known."""
    return cast(_Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def element_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, count: int = 1) -> Any:
    """Return the address of `count` elements from `index` on in the flattened array, for use in a primitive."""
    fields = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        last = builder.add(index, index.type(count - 1))
        for end in (index, last):
            cgutils.do_boundscheck(context, builder, end, fields.nitems, 0)
    return builder.gep(fields.data, [index])


def machine_code(name: str, kinds: tuple[str, ...]) -> bytes:
    """Return an object file, whose only function takes the words of `Arguments` and returns an integer."""
    module_name, _, function_name = name.partition(".")
    function = getattr(import_module(f"wavefeed.kernels.{module_name}"), function_name)
    unpacked = _unpacking(kinds)
    signature = types.int64(types.CPointer(types.int64))
    entry = numba.cfunc(signature, **_OPTIONS)(lambda words: function(*unpacked(words)))
    module = llvm.parse_assembly(entry.inspect_llvm())
    module.get_function(entry.native_name).name = ENTRY
    module.link_in(_stubs_for(module, name))
    return bytes(target_machine().emit_object(module))


def _stubs_for(module: Any, name: str) -> Any:
    """Return a module that defines the symbols which the module of the kernel `name` only declares.

    numba declares its functions for reporting exceptions. They are never called, and another process could not link
    them.
    """
    stubs = ir.Module()
    stubs.triple = module.triple
    stubs.data_layout = module.data_layout
    for declared in module.functions:
        if declared.is_declaration and not declared.name.startswith("llvm."):
            if not declared.name.lstrip("_").startswith(("Py", "numba_", "NRT_")):
                raise RuntimeError(f"the kernel {name} calls {declared.name}, which is not part of it")
            _define_as_trap(stubs, declared.name)
    for declared in module.global_variables:
        if declared.is_declaration:
            variable = ir.GlobalVariable(stubs, ir.IntType(64), declared.name)
            variable.initializer = ir.IntType(64)(0)
    return llvm.parse_assembly(str(stubs))


def _define_as_trap(stubs: Any, name: str) -> None:
    signature = ir.FunctionType(ir.VoidType(), [])
    function = ir.Function(stubs, signature, name)
    body = ir.IRBuilder(function.append_basic_block())
    body.call(stubs.declare_intrinsic("llvm.trap", fnty=signature), [])
    body.unreachable()


def _unpacking(kinds: tuple[str, ...]) -> Callable[..., Any]:
    """Return a primitive that turns a pointer to the words of `Arguments` into a tuple of their values."""
    members = [_numba_type(kind) for kind in kinds]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = args[0]
        indices = range(_MAX_WORDS_PER_ARGUMENT * len(members))
        words = (builder.load(builder.gep(pointer, [ir.IntType(64)(index)])) for index in indices)
        values = []
        for member in members:
            if member in _SCALARS.values():
                values.append(builder.bitcast(next(words), context.get_value_type(member)))
            else:
                values.append(_next_array(context, builder, member, words))
        return context.make_tuple(builder, signature.return_type, values)

    def typed(typing_context: Any, words: Any) -> tuple[Any, Any]:
        signature = types.Tuple(members)(words)
        return signature, generate

    return primitive(typed)


def _numba_type(kind: str) -> Any:
    """Return numba's type for "int", "float", or an array's dtype and number of dimensions, as in "<f42"."""
    if kind in _SCALARS:
        return _SCALARS[kind]
    dtype = np.dtype(kind[:-1])
    dimensions = int(kind[-1])
    return types.Array(numba.from_dtype(dtype), dimensions, "C")


def _next_array(context: Any, builder: Any, array_type: Any, words: Iterator[Any]) -> Any:
    """Return the contiguous array whose address and shape are the next words."""
    array = context.make_array(array_type)(context, builder)
    data = builder.inttoptr(next(words), array.data.type)
    shape = [next(words) for _ in range(array_type.ndim)]
    itemsize = ir.IntType(64)(array_type.dtype.bitwidth // 8)
    strides = [itemsize]
    for size in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], size))
    populate_array(array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None)
    return array._getvalue()
