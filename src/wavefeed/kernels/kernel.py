"""Calling a kernel. It is compiled once for each kind of processor, and its machine code is kept on disk.

numba can keep such code too, but takes a second to load it in each process. llvmlite alone takes a twentieth of that.
"""

import ctypes
import os
import struct
import threading
import zlib
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from wavefeed.storage.cache import cache_folder, key_of, made_once

ENTRY = "wavefeed_entry"
_HERE = Path(__file__).parent
_loading = threading.Lock()
_functions: dict[tuple[str, tuple[str, ...]], Callable[[bytes], int]] = {}
"""The kernels that are loaded, by name and kinds of arguments."""


class Unavailable(Exception):
    pass


class Arguments:
    """Arrays, integers and floats as words. An array is its address and shape, and a float is a float64."""

    def __init__(self, *values: Any) -> None:
        words: list[int] = []
        kinds: list[str] = []
        for value in values:
            if isinstance(value, np.ndarray):
                if not (value.flags.c_contiguous and value.flags.aligned):
                    raise ValueError("a kernel takes contiguous, aligned arrays")
                address = value.__array_interface__["data"][0]
                words += (address, *value.shape)
                kinds.append(f"{value.dtype.str}{value.ndim}")
            elif isinstance(value, float):
                (bits,) = struct.unpack("q", struct.pack("d", value))
                words.append(bits)
                kinds.append("float")
            else:
                words.append(value)
                kinds.append("int")
        self.values = values
        self.words = struct.pack(f"{len(words)}q", *words)
        self.kinds = tuple(kinds)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, self.values


def _restored(*values: Any) -> Arguments:
    return Arguments(*(value.copy() if isinstance(value, np.ndarray) else value for value in values))


def call(name: str, *parts: Arguments) -> int:
    """Run `MODULE.FUNCTION` of this folder on these arguments in turn, without the GIL."""
    kinds = sum((part.kinds for part in parts), ())
    key = (name, kinds)
    if key not in _functions:
        with _loading:
            if key not in _functions:  # another thread may have loaded it meanwhile
                _functions[key] = _loaded(name, kinds)
    words = b"".join([part.words for part in parts])
    return _functions[key](words)


@cache
def processor() -> tuple[str, str]:
    """This processor's name and features, in LLVM's terms."""
    import llvmlite.binding as llvm

    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def target_machine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    name, features = processor()
    model = "static" if target.name.startswith("x86") else "default"  # as numba chooses
    return target.create_target_machine(name, features, opt=3, reloc=model, codemodel="jitdefault", jit=True)


def _object_file(name: str, kinds: tuple[str, ...]) -> Path:
    """The file with a kernel's machine code, which is compiled if it is not there yet."""
    import llvmlite.binding as llvm

    sources = zlib.crc32(b"".join(path.read_bytes() for path in sorted(_HERE.glob("*.py"))))
    key = key_of(sources, kinds, processor(), llvm.get_process_triple(), llvm.llvm_version_info)
    folder = _HERE / "__pycache__" if os.access(_HERE, os.W_OK) else cache_folder() / "kernels"
    file = folder / f"{name}-{key}.o"

    def compile_into(out: Any) -> None:
        compiling = import_module("wavefeed.kernels.compiling")  # only now, as it imports numba
        out.write(compiling.machine_code(name, kinds))

    made_once(file, compile_into)
    return file


def _loaded(name: str, kinds: tuple[str, ...]) -> Callable[[bytes], int]:
    import llvmlite.binding as llvm

    file = _object_file(name, kinds)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(file.read_bytes()))
    engine.finalize_object()
    address = engine.get_function_address(ENTRY)
    engine.detach()  # so that the code stays, also for threads that outlive the interpreter's cleanup
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)(address)
