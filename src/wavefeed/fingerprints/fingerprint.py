"""A hash of a function's behaviour, by which a rerun can tell that the function has changed.

The hash covers the user's code, and every value that this code refers to. An object counts by what pickle would store
for it. Installed code counts by name.
"""

import copyreg
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import cached_property
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from wavefeed.features.base import Features
from wavefeed.features.extractor import settings_of
from wavefeed.fingerprints.imports import imported_code, is_user_code
from wavefeed.workers.pickling import is_parametrized
from wavefeed.workers.sending import to_workers

_INTERNAL_PREFIXES = ("__", "_abc_")
"""The prefixes of the attributes that Python adds to a class or a module."""


class Fingerprint(NamedTuple):
    hex_digest: str
    """Twelve hexadecimal digits, which change when the function's code or values do."""
    unhashable: str | None
    """The type of a value that the hash cannot cover, such as an open connection."""


def fingerprint(function: object) -> Fingerprint:
    walk = _Walk()
    try:
        hex_digest = walk.digest(function).hex()[:12]
    except RecursionError:
        return Fingerprint("0" * 12, "deeply nested value")
    return Fingerprint(hex_digest, walk.unhashable)


class _Names(NamedTuple):
    """A module of the user's, of which some code can reach only `names`. This class's name is part of the hash."""

    module: ModuleType
    names: tuple[str, ...]


class _Walk:
    def __init__(self) -> None:
        self.unhashable: str | None = None
        self._known: dict[object, tuple[bytes, object]] = {}
        """Each object's digest by id. The object is kept too, so that its id is not reused."""

    def digest(self, value: Any) -> bytes:
        if isinstance(value, str | bytes | Number | PurePath | None) and not isinstance(value, Enum):
            return hashlib.sha256(ascii(value).encode() if not isinstance(value, bytes) else value).digest()
        key = (id(value.module), value.names) if isinstance(value, _Names) else id(value)
        if key not in self._known:
            self._known[key] = (b"a cycle", value)
            parts = [self.digest(part) for part in self._parts_of(value)]
            if isinstance(value, set | frozenset):
                parts.sort()
            self._known[key] = (hashlib.sha256(b"".join([type(value).__qualname__.encode(), *parts])).digest(), value)
        return self._known[key][0]

    def _parts_of(self, value: Any) -> list[Any]:
        """Return the objects in `value` that determine its behaviour."""
        torch = sys.modules.get("torch")
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return [value.shape, value.dtype.str, value.tobytes()]
        if torch and isinstance(value, torch.Tensor):
            flat = value.detach().cpu().contiguous().reshape(-1)
            return [tuple(value.shape), str(value.dtype), flat.view(torch.uint8).numpy().tobytes()]
        if type(value) in (list, tuple, set, frozenset):
            return list(value)
        if type(value) is dict:
            return list(value.items())
        if isinstance(value, Features):
            return [type(value), settings_of(value)]
        if is_parametrized(value):
            return [type(value).__base__, vars(value)]
        code = _parts_of_code(value)
        return self._as_pickled(value) if code is None else code

    def _as_pickled(self, value: Any) -> list[Any]:
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            with to_workers():  # otherwise a secret would be replaced by a random key
                stored = reduce(value) if reduce else value.__reduce_ex__(4)
            if isinstance(stored, str):  # it is pickled by name, as a function under lru_cache is
                return [stored, getattr(value, "__wrapped__", None)]
            return [type(value), *(list(part) if isinstance(part, Iterator) else part for part in stored)]
        except RecursionError:
            raise
        except Exception:  # an object may raise anything at being pickled
            self.unhashable = self.unhashable or type(value).__qualname__
            return []


def _parts_of_code(value: Any) -> list[Any] | None:
    """Return the parts of a function, a class, a module or a member of one. Return None for any other object."""
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType):
        return _parts_of_function(value)
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, MemberDescriptorType | GetSetDescriptorType):
        return [value.__name__]
    if isinstance(value, _Names):
        members = vars(value.module)
        return [(name, _as_reached(members[name], value.names)) for name in value.names if name in members]
    if isinstance(value, ModuleType):
        return [value.__name__, *(_members(value) if is_user_code(value.__name__) else ())]
    if isinstance(value, type):
        return [value.__qualname__, *((value.__bases__, *_members(value)) if is_user_code(value.__module__) else ())]
    return None


def _parts_of_function(function: FunctionType) -> list[Any]:
    """Return a function's parts. An installed function's closure counts too, as a decorator may have filled it."""
    names = tuple(dict.fromkeys(names_in(function.__code__)))
    cells = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it has no value yet
            cells.append(cell.cell_contents)
    if not is_user_code(function.__globals__.get("__name__")):
        return [function.__qualname__, cells if "<locals>" in function.__code__.co_qualname else None]
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    imported = imported_code(function.__code__, function.__globals__.get("__package__"))
    reached = [*(_as_reached(value, names) for value in (*cells, *used)), *sorted(imported.items())]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, reached]


def _as_reached(value: object, names: tuple[str, ...]) -> object:
    return _Names(value, names) if isinstance(value, ModuleType) and is_user_code(value.__name__) else value


def _members(owner: type | ModuleType) -> list[tuple[str, object]]:
    members = vars(owner).items()
    return [
        (name, value)
        for name, value in members
        if not name.startswith(_INTERNAL_PREFIXES) or isinstance(value, FunctionType)
    ]


def names_in(code: CodeType) -> Iterator[str]:
    """Yield the names that `code` and the code nested in it use."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from names_in(inner)
