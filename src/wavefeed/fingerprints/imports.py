"""The user's modules that a function imports when it runs. They are compiled for hashing, and never run."""

import dis
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType
from typing import Any


def imported_code(code: CodeType, package: str | None) -> dict[str, CodeType]:
    """Return the code of the user's modules that `code` imports, and that those import, by their names."""
    found: dict[str, CodeType] = {}
    waiting = [(code, package)]
    while waiting:
        for spec in (spec for name in _imported_names(*waiting.pop()) for spec in _specs_of(name)):
            loader: Any = spec.loader
            with suppress(ImportError, SyntaxError, OSError, AttributeError):
                if spec.name not in found and (compiled := loader.get_code(spec.name)):
                    found[spec.name] = compiled
                    waiting.append((compiled, spec.parent))
    return found


def is_user_code(module: str | None) -> bool:
    """Return whether a module is the user's code, and not installed."""
    package = (module or "__main__").partition(".")[0]
    if package in sys.stdlib_module_names or package == "wavefeed":
        return False
    if package == "__main__":
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not is_installed(file)


def is_installed(file: str) -> bool:
    return file.startswith(sysconfig.get_path("purelib")) or "-packages/" in file


def _imported_names(code: CodeType, package: str | None) -> Iterator[str]:
    """Yield each name that may be an imported module. An import is three instructions: level, names, and module."""
    instructions = [instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG"]
    for level, from_list, instruction in zip(instructions, instructions[1:], instructions[2:], strict=False):
        if instruction.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):
                name = importlib.util.resolve_name("." * level.argval + instruction.argval, package)
                yield from (name, *(f"{name}.{member}" for member in from_list.argval or ()))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _imported_names(inner, package)


def _specs_of(name: str) -> Iterator[ModuleSpec]:
    """Yield a module's packages and then the module, as far as they exist and are the user's."""
    first, *others = name.split(".")
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(first) if is_user_code(first) else None  # without a dot, this imports nothing
        if spec and not is_installed(str(spec.origin or spec.submodule_search_locations)):
            yield spec
            for part in others:
                folders = list(spec.submodule_search_locations or ())
                spec = PathFinder.find_spec(f"{spec.name}.{part}", folders) if folders else None
                if spec is None:
                    return
                yield spec
