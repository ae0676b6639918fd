"""Keeping the logins and signatures of URLs out of the cache.

They are stored encrypted, under a key that is made from the manifest whenever it is opened and is never written down.
"""

import hashlib
import re
from collections.abc import Callable
from functools import cached_property

import pyarrow as pa

from wavefeed.errors import replace_secrets

_SEALED = re.compile(r"wavefeed-sealed-([0-9a-f]{24})-((?:[0-9a-f]{2})+)-")


class Sealer:
    """`key` is called only if a secret turns up."""

    def __init__(self, key: Callable[[], bytes]) -> None:
        self._find_key = key
        self.sealed: set[str] = set()
        """The columns that hold a secret."""
        self.found_urls = False

    @cached_property
    def key(self) -> bytes:
        return self._find_key()

    def column(self, name: str, values: pa.Array) -> pa.Array:
        if not has_urls(values):
            return values
        self.found_urls = True
        return pa.array([text and self.text(name, text) for text in values.to_pylist()], values.type)

    def text(self, name: str, text: str) -> str:
        def seal(secret: str) -> str:
            self.sealed.add(name)
            nonce = hashlib.blake2b(secret.encode(), key=self.key, digest_size=12).digest()
            return f"wavefeed-sealed-{nonce.hex()}-{_masked(secret.encode(), self.key, nonce).hex()}-"

        return replace_secrets(text, seal)


def has_urls(values: pa.Array) -> bool:
    textual = values.type in (pa.string(), pa.large_string())
    return bool(textual and (data := values.buffers()[2]) and b"://" in data.to_pybytes())


def unsealed(text: str, key: bytes) -> str:
    def secret(found: re.Match[str]) -> str:
        return _masked(bytes.fromhex(found[2]), key, bytes.fromhex(found[1])).decode(errors="replace")

    return _SEALED.sub(secret, text)


def _masked(data: bytes, key: bytes, nonce: bytes) -> bytes:
    mask = hashlib.shake_256(key + nonce).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(mask)).to_bytes(len(data))
