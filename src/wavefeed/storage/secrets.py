"""Keeping secrets out of pickles. One holds a random key, under which this process knows the value."""

import pickle
import uuid
from typing import Any

import cloudpickle

from wavefeed.workers.sending import is_for_a_worker

_keys: dict[bytes, str] = {}
_values: dict[str, bytes] = {}


class Withheld:
    """In a pickle, this stands for `value`. A process that does not know that value gets `otherwise`.

    A pickle for a worker holds the value itself.
    """

    def __init__(self, value: object, otherwise: object) -> None:
        self._value = value
        self._otherwise = otherwise

    def __reduce__(self) -> tuple[Any, ...]:
        value = cloudpickle.dumps(self._value)
        if is_for_a_worker():
            return pickle.loads, (value,)
        key = _keys.setdefault(value, uuid.uuid4().hex)
        _values[key] = value
        return _restored, (key, self._otherwise)


def _restored(key: str, otherwise: object) -> object:
    return pickle.loads(_values[key]) if key in _values else otherwise
