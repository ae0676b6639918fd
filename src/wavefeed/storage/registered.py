"""Sending the filesystems that a user has registered with fsspec to a worker, which is a new interpreter."""

import io
import pickle
import sys
import threading
from typing import Any

import cloudpickle


def pickled() -> bytes:
    """Return the user's registered filesystems, pickled for `restore`, or empty bytes if there are none."""
    registry = sys.modules.get("fsspec.registry")
    if registry is None:
        return b""
    default_packages = {
        protocol: _package_of(entry["class"]) for protocol, entry in registry.known_implementations.items()
    }
    custom = {
        name: filesystem_class
        for name, filesystem_class in registry.registry.items()
        if _package_of(filesystem_class.__module__) != default_packages.get(name)
    }
    if not custom:
        return b""
    caches = [
        getattr(base, "_cache", None) for filesystem_class in custom.values() for base in filesystem_class.__mro__
    ]

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> str | None:
            """Mark the lock and the instance cache that fsspec gives each class, so that a worker gets new ones."""
            if isinstance(value, type(threading.RLock())):
                return "lock"
            if value is not None and any(value is cache for cache in caches):
                return "cache"
            return None

    stream = io.BytesIO()
    Pickler(stream).dump(custom)
    return stream.getvalue()


def _package_of(dotted_name: str) -> str:
    return dotted_name.partition(".")[0]


class _FilesystemUnpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return threading.RLock() if name == "lock" else {}


def restore(data: bytes) -> None:
    """Register the filesystems that `pickled` returned."""
    if data:
        import fsspec

        for protocol, filesystem_class in _FilesystemUnpickler(io.BytesIO(data)).load().items():
            fsspec.register_implementation(protocol, filesystem_class, clobber=True)
