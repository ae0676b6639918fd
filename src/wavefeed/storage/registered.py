"""Taking the filesystems that a user has registered with fsspec to a worker, which is a fresh interpreter."""

import io
import pickle
import sys
import threading
from typing import Any

import cloudpickle


def pickled() -> bytes:
    """The filesystems that the user has registered, pickled for `restore`. It is empty if there are none."""
    registry = sys.modules.get("fsspec.registry")
    if registry is None:
        return b""
    usual = {protocol: _package_of(entry["class"]) for protocol, entry in registry.known_implementations.items()}
    own = {name: kind for name, kind in registry.registry.items() if _package_of(kind.__module__) != usual.get(name)}
    if not own:
        return b""
    caches = [getattr(base, "_cache", None) for kind in own.values() for base in kind.__mro__]

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> str | None:
            """fsspec gives each class a lock and a cache of instances, which must start afresh."""
            if isinstance(value, type(threading.RLock())):
                return "lock"
            if value is not None and any(value is cache for cache in caches):
                return "cache"
            return None

    stream = io.BytesIO()
    Pickler(stream).dump(own)
    return stream.getvalue()


def _package_of(dotted_name: str) -> str:
    return dotted_name.partition(".")[0]


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return threading.RLock() if name == "lock" else {}


def restore(data: bytes) -> None:
    """Register the filesystems that `pickled` gave."""
    if data:
        import fsspec

        for protocol, kind in _Unpickler(io.BytesIO(data)).load().items():
            fsspec.register_implementation(protocol, kind, clobber=True)
