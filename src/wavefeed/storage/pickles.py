"""Safe loading of a pickle of NumPy arrays and built-in containers. Nothing that the pickle names is run.

Not even NumPy's constructors are called, because a forged dtype can make them follow pointers that the file supplies.
Stand-ins record the arguments, and arrays of numbers or text are then built from the bytes.
"""

import pickle
import re
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

_MAX_TUPLE_ITEMS = 1_000_000
_SAFE_DTYPES = re.compile(r"[biufcSU][0-9]{1,6}")  # numbers and fixed-width text; never objects or records


class _DType:
    """The stand-in for a NumPy dtype."""

    def __init__(self, code: str, *flags: object) -> None:
        self.code = code
        self.order = "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = state[1]

    def build(self) -> np.dtype[Any]:
        if not _SAFE_DTYPES.fullmatch(self.code) or self.order not in ("<", ">", "=", "|"):
            raise pickle.UnpicklingError(f"it holds an array of {self.code!r}, which are not plain numbers or text")
        return np.dtype(self.order + self.code)


class _Array:
    """The stand-in for a NumPy array or scalar."""

    def __init__(self, data: Any = b"", dtype: Any = None, shape: Any = (), order: str = "C", axes: Any = None) -> None:
        self.parts = (data, dtype, shape, order, axes)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, data = state
        self.parts = (data, dtype, shape, "F" if fortran else "C", None)

    def build(self) -> NDArray[Any]:
        data, dtype, shape, order, axes = self.parts
        values = np.frombuffer(data, _DType.build(dtype)).reshape(shape, order="F" if order == "F" else "C")
        if axes is not None:
            values = values.transpose(axes)
        return values.astype(values.dtype.newbyteorder("="), order="C")


def _stand_in(module: str, name: str) -> Callable[..., Any] | None:
    """Return the stand-in for a global that a pickle names, or None if that global is not allowed.

    Each call returns a new function, because a pickle can set attributes on whatever it is given.
    """
    stand_ins: dict[str, Callable[..., Any]] = {
        "numpy.dtype": lambda *arguments: _DType(*arguments),
        "numpy.ndarray": lambda *arguments: None,
        "numpy.core.multiarray._reconstruct": lambda *arguments: _Array(),
        "numpy.core.multiarray.scalar": lambda dtype, data: _Array(data, dtype),
        "numpy.core.numeric._frombuffer": lambda *arguments: _Array(*arguments),
        "_codecs.encode": lambda text, encoding: text.encode("latin-1"),  # how protocol 2 writes bytes
        "builtins.bytes": lambda: b"",
        "builtins.set": lambda items=(): set(items),
        "builtins.frozenset": lambda items=(): frozenset(items),
        "collections.OrderedDict": dict,
    }
    module = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
    return stand_ins.get(f"{module}.{name}")


class _ArrayUnpickler(pickle._Unpickler):
    """The unpickler written in Python, not the one in C, so that a key can be checked before it is hashed."""

    stack: list[Any]
    dispatch = dict(pickle._Unpickler.dispatch)  # noqa: RUF012

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._sizes: dict[int, tuple[int, object]] = {}
        """For each tuple, by id: its number of items at any depth, and the tuple, so that its id is not reused."""

    def check_tuple_size(self) -> None:
        """Raise an error if the newest tuple is too large. Tuples that share parts can have too many items to hash."""
        made = self.stack[-1]
        size = 1 + sum(self._sizes.get(id(item), (1,))[0] for item in made)
        if size > _MAX_TUPLE_ITEMS:
            raise pickle.UnpicklingError(f"it holds a tuple of over {_MAX_TUPLE_ITEMS:,} items")
        self._sizes[id(made)] = (size, made)

    def find_class(self, module: str, name: str) -> Any:
        found = _stand_in(module, name)
        if found is None:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}; only NumPy arrays and plain containers load")
        return found


def _load_tuple(code: int, unpickler: Any) -> None:
    pickle._Unpickler.dispatch[code](unpickler)
    unpickler.check_tuple_size()


_ArrayUnpickler.dispatch |= {
    code: partial(_load_tuple, code) for code in pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3
}


def load_arrays(file: BinaryIO) -> Any:
    """Load the arrays and built-in containers in a pickle."""
    return _built(_ArrayUnpickler(file).load(), {})


def _built(value: Any, done: dict[int, Any]) -> Any:
    """Return `value` with a real array in place of each stand-in. A shared value is built once, and kept in `done`."""
    if id(value) in done:
        return done[id(value)]
    if isinstance(value, _Array):
        done[id(value)] = value.build()
    elif isinstance(value, dict):
        done[id(value)] = {key: _built(item, done) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        done[id(value)] = type(value)(_built(item, done) for item in value)
    return done.get(id(value), value)
