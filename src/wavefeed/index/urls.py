"""URLs in an index. Logins and queries may be secret, so they are kept out of ids and hidden from other users."""

import hashlib
import re
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.errors import replace_secrets
from wavefeed.storage.origins import origin_of

QUERY = "wavefeed:query"
"""A temporary column while an index is built. For a row that is named after a URL, it holds the `query_hash`."""

_LOGIN_OR_QUERY = r"://[^\s\"]*[@?]|\b(curl|wget) .*(-H|--header|-u|--user|--password)\b"
_VIDEO_SITE = r"://(\w+\.)?(youtube\.com|youtu\.be)/"  # the query only names the video
# The parameters that make up a signature, at AWS, Google, Azure and CDNs. They change when it is renewed.
_SIGNING = re.compile(
    r"(x-amz-.*|x-goog-.*|.*signature|.*token|.*accesskeyid|expires|policy|key-pair-id|sig|se|st|ske|skt)=",
    re.IGNORECASE,
)
_HAS_SIGNATURE = re.compile(r"(?:^|&)(?:[\w-]*signature|sig|token)=", re.IGNORECASE)
_AZURE_SIGNING = re.compile(r"(s[vprs]|srt|spr|sip|sdd|sk(oid|tid|s|v))=")


def has_urls(values: pa.Array) -> bool:
    if values.type not in (pa.string(), pa.large_string()):
        return False
    data = values.buffers()[2]
    return data is not None and b"://" in data.to_pybytes()


def has_secrets(values: pa.Array) -> bool:
    """Return whether any URL among `values` has a login or a query, or is fetched by a command with credentials."""
    if not has_urls(values):
        return False
    found = values.filter(pc.match_substring_regex(values, _LOGIN_OR_QUERY))
    return bool(
        pc.any(pc.match_substring_regex(pc.replace_substring_regex(found, _VIDEO_SITE, ""), _LOGIN_OR_QUERY)).as_py()
    )


def is_secret(text: str) -> bool:
    """Return whether one text has a secret, by the rule of `has_secrets`."""
    return "://" in text and re.search(_LOGIN_OR_QUERY, re.sub(_VIDEO_SITE, "", text)) is not None


def origins_in(values: pa.Array) -> set[str]:
    heads = pc.extract_regex(values, r"^(?P<head>\w+://[^/?#\s]*)").drop_null().field("head")
    return set(map(origin_of, pc.unique(heads).to_pylist()))


def without_secrets(location: str) -> str:
    """Return `location` without the login and the query of its URL."""
    return replace_secrets(location, lambda secret: "").rstrip("?").replace("?#", "#")


def without_signatures(text: str) -> str:
    """Return `text` without the logins and signatures of its URLs, which change whenever a URL is renewed."""

    def unsigned(secret: str) -> str:
        if not _HAS_SIGNATURE.search(secret):
            return "" if secret.endswith("@") else secret
        return "&".join(
            parameter
            for parameter in secret.split("&")
            if not (_SIGNING.match(parameter) or _AZURE_SIGNING.match(parameter))
        )

    return replace_secrets(text, unsigned)


def query_hash(location: str | None) -> int:
    """Return a hash of the query parameters that select a clip, or 0 if there are none."""
    if not location or "?" not in location or "://" not in location:
        return 0
    query = urlsplit("?" + location.partition("?")[2]).query
    chosen = [parameter for parameter in query.split("&") if parameter and not _SIGNING.match(parameter)]
    return _hash("&".join(chosen)) if chosen else 0


class DuplicateIds:
    """Finds the ids that are equal only because an id omits the query of its URL, and makes them unique.

    Such an id gets a hash of the query, which reveals no secret. All other ids are unchanged.
    """

    def __init__(self) -> None:
        self._pairs: list[NDArray[np.uint64]] = []
        self._shared: NDArray[np.uint64] | None = None

    def include(self, batch: pa.RecordBatch) -> None:
        if QUERY in batch.schema.names:
            self._pairs.append(np.column_stack([_id_hashes(batch), batch[QUERY].to_numpy()]))

    def unique_ids(self, batch: pa.RecordBatch) -> pa.Array:
        """Return the final ids of a batch. Call this only after all batches have been included."""
        if QUERY not in batch.schema.names:
            return batch["id"]
        if self._shared is None:
            ids, queries = np.unique(np.unique(np.concatenate(self._pairs), axis=0)[:, 0], return_counts=True)
            self._shared = ids[queries > 1]
        if not len(self._shared):
            return batch["id"]
        hashes = _id_hashes(batch)
        nearest = np.searchsorted(self._shared, hashes).clip(max=len(self._shared) - 1)
        shared = self._shared[nearest] == hashes
        rows = zip(batch["id"].to_pylist(), batch[QUERY].to_pylist(), shared.tolist(), strict=True)
        return pa.array([f"{key}#{query:016x}" if is_shared and query else key for key, query, is_shared in rows])


def _id_hashes(batch: pa.RecordBatch) -> NDArray[np.uint64]:
    return np.fromiter(map(_hash, batch["id"].to_pylist()), np.uint64, len(batch))


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
