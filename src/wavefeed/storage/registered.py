"""Taking the filesystems that a user has registered with fsspec to a worker, which is a fresh interpreter."""

import io
import pickle
import sys
import threading
from typing import Any

import cloudpickle


def pickled() -> bytes:
    if (registry := sys.modules.get("fsspec.registry")) is None:
        return b""
    usual = {protocol: entry["class"].partition(".")[0] for protocol, entry in registry.known_implementations.items()}
    own = {
        name: kind for name, kind in registry.registry.items() if kind.__module__.partition(".")[0] != usual.get(name)
    }
    instances = [getattr(base, "_cache", None) for kind in own.values() for base in kind.__mro__]

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> str | None:
            """fsspec gives each class a lock and a cache of instances, which must start afresh."""
            if isinstance(value, type(threading.RLock())):
                return "lock"
            return "cache" if value is not None and any(value is cache for cache in instances) else None

    Pickler(stream := io.BytesIO()).dump(own)
    return stream.getvalue() if own else b""


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return threading.RLock() if name == "lock" else {}


def restore(data: bytes) -> None:
    if data:
        import fsspec

        for protocol, kind in _Unpickler(io.BytesIO(data)).load().items():
            fsspec.register_implementation(protocol, kind, clobber=True)
