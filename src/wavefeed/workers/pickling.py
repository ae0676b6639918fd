"""Pickling a user's function or task for a worker. This extends cloudpickle to cached functions and weight norm."""

import functools
import io
import sys
from typing import Any

import cloudpickle

_CACHED_FUNCTION = type(functools.cache(len))


def pickled(value: object) -> bytes:
    stream = io.BytesIO()
    _Pickler(stream).dump(value)
    return stream.getvalue()


def is_parametrized(value: object) -> bool:
    """Return whether a value is a parametrized torch module, as with weight norm. Torch cannot pickle those."""
    parametrize = sys.modules.get("torch.nn.utils.parametrize")
    return bool(
        parametrize and isinstance(value, sys.modules["torch"].nn.Module) and parametrize.is_parametrized(value)
    )


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _CACHED_FUNCTION) and not _can_be_imported(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if is_parametrized(value):  # torch makes a subclass for each such module, which refers back to the module
            return object.__new__, (type(value).__base__,), (type(value), vars(value)), None, None, _restore
        return super().reducer_override(value)


def _can_be_imported(function: Any) -> bool:
    found = None if function.__module__ == "__main__" else sys.modules.get(function.__module__)
    for name in getattr(function, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is function


def _cached(function: Any, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _restore(module: Any, state: tuple[type, dict[str, Any]]) -> None:
    module.__class__ = state[0]
    vars(module).update(state[1])
