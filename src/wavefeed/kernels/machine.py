"""This machine's processor as LLVM sees it, and loading machine code for it.

numba can cache machine code too, but takes a second to load it in each process. llvmlite alone takes a twentieth of
that. It is imported only when it is used, so that the fallback code can run if that import fails.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

ENTRY = "wavefeed_entry"
"""The name of the one function in a kernel's machine code."""

EntryPoint = Callable[[bytes], int]
"""The type of that function, which takes the words of `Arguments`."""


@cache
def processor() -> tuple[str, str]:
    """Return this processor's name and features, in LLVM's terms."""
    import llvmlite.binding as llvm

    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def identity() -> tuple[object, ...]:
    """Return everything that must be equal for two machines to share machine code."""
    import llvmlite.binding as llvm

    return processor(), llvm.get_process_triple(), llvm.llvm_version_info


def target_machine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    name, features = processor()
    model = "static" if target.name.startswith("x86") else "default"  # as numba chooses
    return target.create_target_machine(name, features, opt=3, reloc=model, codemodel="jitdefault", jit=True)


def loaded(code: bytes) -> EntryPoint:
    """Load `code`, and return its function. LLVM aborts the process if `code` is not a valid object file."""
    import llvmlite.binding as llvm

    llvm.check_jit_execution()  # raises if the system forbids executable memory, as SELinux can
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address(ENTRY)
    if not address:
        raise RuntimeError(f"the machine code has no function {ENTRY}")
    engine.detach()  # keep the code loaded, also for threads that outlive the interpreter's cleanup
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)(address)
