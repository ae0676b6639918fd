"""Keeping secrets out of pickles. The pickle holds a random key, and this process remembers the value for that key."""

import pickle
import uuid
from typing import Any

import cloudpickle

from wavefeed.workers.sending import is_for_a_worker

_keys: dict[bytes, str] = {}
_values: dict[str, bytes] = {}


class Withheld:
    """A placeholder for `value` in a pickle. A process that does not know the value unpickles `fallback`.

    A pickle for a worker holds the value itself.
    """

    def __init__(self, value: object, fallback: object) -> None:
        self._value = value
        self._fallback = fallback

    def __reduce__(self) -> tuple[Any, ...]:
        value = cloudpickle.dumps(self._value)
        if is_for_a_worker():
            return pickle.loads, (value,)
        key = _keys.setdefault(value, uuid.uuid4().hex)
        _values[key] = value
        return _restored, (key, self._fallback)


def _restored(key: str, fallback: object) -> object:
    return pickle.loads(_values[key]) if key in _values else fallback
