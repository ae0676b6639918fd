"""The fingerprint of a function as release 0.1 made it, by which its folders continue. It must never change.

It misses some changes that `fingerprint.py` sees.
"""

import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from wavefeed.features.base import Features
from wavefeed.features.extractor import settings_of

_DEEPEST = 24


def first_fingerprint(function: object) -> str:
    """Twelve hexadecimal digits that change when the function's code or values do."""
    digest = hashlib.sha256()
    for part in _parts(function, ()):
        digest.update(part if isinstance(part, bytes) else ascii(part).encode())
    return digest.hexdigest()[:12]


def _parts(value: Any, above: tuple[int, ...]) -> Iterator[object]:
    """The plain values to hash for `value`. `above` holds the ids of the objects that it lies in, to stop cycles."""
    torch = sys.modules.get("torch")
    if isinstance(value, str | bytes | Number | PurePath | Enum | None):
        yield value
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield value.shape
        yield value.tobytes()
    elif torch and isinstance(value, torch.Tensor):
        flat = value.detach().cpu().contiguous().reshape(-1)
        yield flat.view(torch.uint8).numpy().tobytes()
    elif isinstance(value, set | frozenset):
        yield sorted(map(first_fingerprint, value))
    elif id(value) not in above and len(above) < _DEEPEST:
        yield type(value).__qualname__
        for inner in _within(value, torch):
            yield from _parts(inner, (*above, id(value)))


def _within(value: Any, torch: Any) -> list[Any]:
    """The objects in `value` that decide what it does."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, Features):
        return [settings_of(value)]
    if isinstance(value, FunctionType) and is_own(value.__module__):
        used = [value.__globals__[name] for name in names_in(value.__code__) if name in value.__globals__]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]
    if isinstance(value, type) and is_own(value.__module__):
        methods = [member for member in vars(value).values() if isinstance(member, FunctionType)]
        return [value.__bases__, *methods]
    if torch and isinstance(value, torch.nn.Module):
        return [type(value), value.state_dict()]
    if is_own(type(value).__module__):
        return [type(value), getattr(value, "__dict__", None)]
    return [getattr(value, "__qualname__", None), getattr(value, "__wrapped__", None)]


def names_in(code: CodeType) -> Iterator[str]:
    """The names that `code` uses, with those of the code nested in it."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from names_in(inner)


def is_own(module: str | None) -> bool:
    """Whether a module is the user's own code, and not installed."""
    package = (module or "__main__").partition(".")[0]
    if package in sys.stdlib_module_names or package == "wavefeed":
        return False
    if package == "__main__":
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not is_installed(file)


def is_installed(file: str) -> bool:
    return file.startswith(sysconfig.get_path("purelib")) or "-packages/" in file
