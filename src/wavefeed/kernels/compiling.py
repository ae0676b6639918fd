"""From a kernel to machine code that stands alone. So a kernel may neither allocate nor raise.

No access is bounds-checked.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable
from numba.np.arrayobj import populate_array

from wavefeed.kernels.kernel import ENTRY, target_machine

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS = {"error_model": "numpy", "_nrt": False}  # the second leaves out the counting of references

primitive: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic
"""For an operation that is written in LLVM's own terms."""


def compiled(function: _Function) -> _Function:
    return cast(_Function, register_jitable(**_OPTIONS)(function))


def inlined(function: _Function) -> _Function:
    """The same, but compiled anew at each call, so that its constant arguments are known."""
    return cast(_Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def machine_code(name: str, kinds: tuple[str, ...]) -> bytes:
    """An object file, whose one function takes the words of `Arguments` and gives an integer."""
    module_name, _, function_name = name.partition(".")
    function, unpacked = getattr(import_module(f"wavefeed.kernels.{module_name}"), function_name), _unpacking(kinds)
    entry = numba.cfunc(types.int64(types.CPointer(types.int64)), **_OPTIONS)(lambda words: function(*unpacked(words)))
    module = llvm.parse_assembly(entry.inspect_llvm())
    module.get_function(entry.native_name).name = ENTRY
    # What numba calls to report an exception is declared, though never reached, and no other process could link it.
    stubs = ir.Module()
    for declared in module.functions:
        if declared.is_declaration and not declared.name.startswith("llvm."):
            if not declared.name.lstrip("_").startswith(("Py", "numba_", "NRT_")):
                raise RuntimeError(f"the kernel {name} calls {declared.name}, which is not part of it")
            body = ir.IRBuilder(
                ir.Function(stubs, ir.FunctionType(ir.VoidType(), []), declared.name).append_basic_block()
            )
            body.call(stubs.declare_intrinsic("llvm.trap", fnty=ir.FunctionType(ir.VoidType(), [])), [])
            body.unreachable()
    for declared in module.global_variables:
        if declared.is_declaration:
            ir.GlobalVariable(stubs, ir.IntType(64), declared.name).initializer = ir.IntType(64)(0)
    stubs.triple, stubs.data_layout = module.triple, module.data_layout
    module.link_in(llvm.parse_assembly(str(stubs)))
    return bytes(target_machine().emit_object(module))


def _unpacking(kinds: tuple[str, ...]) -> Callable[..., Any]:
    scalars = {"int": types.int64, "float": types.float64}
    members = [
        scalars.get(kind) or types.Array(numba.from_dtype(np.dtype(kind[:-1])), int(kind[-1]), "C") for kind in kinds
    ]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = (builder.load(builder.gep(args[0], [ir.IntType(64)(place)])) for place in range(4 * len(members)))
        values = []
        for member in members:
            if member in scalars.values():
                values.append(builder.bitcast(next(words), context.get_value_type(member)))
                continue
            array = context.make_array(member)(context, builder)
            data, shape = builder.inttoptr(next(words), array.data.type), [next(words) for _ in range(member.ndim)]
            strides = [ir.IntType(64)(member.dtype.bitwidth // 8)]
            for size in shape[:0:-1]:
                strides.insert(0, builder.mul(strides[0], size))
            populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
            values.append(array._getvalue())
        return context.make_tuple(builder, signature.return_type, values)

    return primitive(lambda typing_context, words: (types.Tuple(members)(words), generate))
