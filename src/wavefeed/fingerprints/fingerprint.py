"""A name for what a function does, by which a rerun can tell that it has changed.

It covers the user's own code, and every value that this refers to. An object counts by what pickle would store of it.
Installed code counts by name.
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
from wavefeed.fingerprints.imports import imported_code, is_own
from wavefeed.workers.pickling import is_parametrized
from wavefeed.workers.sending import to_workers

_BOOKKEEPING = ("__", "_abc_")
"""How the names begin under which Python keeps facts about a class or a module."""


class Fingerprint(NamedTuple):
    digits: str
    """Twelve hexadecimal ones, which change when the function's code or values do."""
    unseen: str | None
    """The type of a value that they cannot cover, such as an open connection."""


def fingerprint(function: object) -> Fingerprint:
    walk = _Walk()
    try:
        digits = walk.digest(function).hex()[:12]
    except RecursionError:
        return Fingerprint("0" * 12, "deeply nested value")
    return Fingerprint(digits, walk.unseen)


class _Names(NamedTuple):
    """A module of the user's, of which some code can reach only these names."""

    module: ModuleType
    names: tuple[str, ...]


class _Walk:
    def __init__(self) -> None:
        self.unseen: str | None = None
        self._known: dict[object, tuple[bytes, object]] = {}
        """Each object's digest by its id, with the object, so that the id stays its own."""

    def digest(self, value: Any) -> bytes:
        if isinstance(value, str | bytes | Number | PurePath | None) and not isinstance(value, Enum):
            return hashlib.sha256(ascii(value).encode() if not isinstance(value, bytes) else value).digest()
        key = (id(value.module), value.names) if isinstance(value, _Names) else id(value)
        if key not in self._known:
            self._known[key] = (b"a cycle", value)
            parts = [self.digest(part) for part in self._within(value)]
            if isinstance(value, set | frozenset):
                parts.sort()
            self._known[key] = (hashlib.sha256(b"".join([type(value).__qualname__.encode(), *parts])).digest(), value)
        return self._known[key][0]

    def _within(self, value: Any) -> list[Any]:
        """The objects in `value` that decide what it does."""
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
        code = _within_code(value)
        return self._as_pickled(value) if code is None else code

    def _as_pickled(self, value: Any) -> list[Any]:
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            with to_workers():  # or a secret would stand as a random key
                stored = reduce(value) if reduce else value.__reduce_ex__(4)
            if isinstance(stored, str):  # it is known by that name, as what lru_cache gives is
                return [stored, getattr(value, "__wrapped__", None)]
            return [type(value), *(list(part) if isinstance(part, Iterator) else part for part in stored)]
        except RecursionError:
            raise
        except Exception:  # an object may raise anything at being pickled
            self.unseen = self.unseen or type(value).__qualname__
            return []


def _within_code(value: Any) -> list[Any] | None:
    """The same for a function, a class, a module or a part of one. None for any other object."""
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType):
        return _within_function(value)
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
        return [value.__name__, *(_members(value) if is_own(value.__name__) else ())]
    if isinstance(value, type):
        return [value.__qualname__, *((value.__bases__, *_members(value)) if is_own(value.__module__) else ())]
    return None


def _within_function(function: FunctionType) -> list[Any]:
    """What an installed one has closed over counts too, as it may be a decorator's or a factory's result."""
    names = tuple(dict.fromkeys(names_in(function.__code__)))
    cells = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it has no value yet
            cells.append(cell.cell_contents)
    if not is_own(function.__globals__.get("__name__")):
        return [function.__qualname__, cells if "<locals>" in function.__code__.co_qualname else None]
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    imported = imported_code(function.__code__, function.__globals__.get("__package__"))
    reached = [*(_as_reached(value, names) for value in (*cells, *used)), *sorted(imported.items())]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, reached]


def _as_reached(value: object, names: tuple[str, ...]) -> object:
    return _Names(value, names) if isinstance(value, ModuleType) and is_own(value.__name__) else value


def _members(owner: type | ModuleType) -> list[tuple[str, object]]:
    members = vars(owner).items()
    return [(name, own) for name, own in members if not name.startswith(_BOOKKEEPING) or isinstance(own, FunctionType)]


def names_in(code: CodeType) -> Iterator[str]:
    """The names that `code` uses, with those of the code nested in it."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from names_in(inner)
