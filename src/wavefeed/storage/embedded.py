"""Files that were given as bytes. They are kept in the cache, where workers can read them."""

import hashlib
import os
import re

from wavefeed.storage.cache import cache_folder, is_another_users, locked, replacing

_IN_CACHE = re.compile(r"/embedded/[0-9a-f]{2}/[0-9a-f]{32}\Z")


def store_in_cache(data: bytes) -> str:
    """Store `data` as a file in the cache, and return its path."""
    name = hashlib.sha256(data).hexdigest()[:32]
    path = cache_folder() / "embedded" / name[:2] / name
    if is_another_users(path):
        path = cache_folder() / f"user-{os.getuid()}" / path.relative_to(cache_folder())
    if not path.exists() or path.read_bytes() != data:
        with locked(path.with_name("lock")), replacing(path, private=True) as file:
            file.write(data)
    return str(path)


def is_in_cache(location: str) -> bool:
    """Return whether `location` is an embedded file. The cache may be deleted, so no output may point to one."""
    return _IN_CACHE.search(location) is not None
