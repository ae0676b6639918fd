"""URLs in an index. Their logins and queries may be secret, so they stay out of ids and out of other users' reach."""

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
"""A column, only while an index is built: for a row that is named after a URL, a hash of what its query asks for."""

_LOGIN_OR_QUERY = r"://[^\s\"]*[@?]|\b(curl|wget) .*(-H|--header|-u|--user|--password)\b"
_OF_A_VIDEO = r"://(\w+\.)?(youtube\.com|youtu\.be)/"  # whose query only names it
# The parameters that make up a signature, at AWS, Google, Azure and CDNs. They change whenever it is renewed.
_SIGNING = re.compile(
    r"(x-amz-.*|x-goog-.*|.*signature|.*token|.*accesskeyid|expires|policy|key-pair-id|sig|se|st|ske|skt)=",
    re.IGNORECASE,
)
_OF_A_SIGNATURE = re.compile(r"(?:^|&)(?:[\w-]*signature|sig|token)=", re.IGNORECASE)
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
        pc.any(pc.match_substring_regex(pc.replace_substring_regex(found, _OF_A_VIDEO, ""), _LOGIN_OR_QUERY)).as_py()
    )


def is_secret(text: str) -> bool:
    """Return the same of one text."""
    return "://" in text and re.search(_LOGIN_OR_QUERY, re.sub(_OF_A_VIDEO, "", text)) is not None


def origins_in(values: pa.Array) -> set[str]:
    heads = pc.extract_regex(values, r"^(?P<head>\w+://[^/?#\s]*)").drop_null().field("head")
    return set(map(origin_of, pc.unique(heads).to_pylist()))


def without_secrets(location: str) -> str:
    """`location` less the login and the query of a URL."""
    return replace_secrets(location, lambda secret: "").rstrip("?").replace("?#", "#")


def without_signatures(text: str) -> str:
    """`text` less the logins and the signatures of its URLs, which change whenever they are renewed."""

    def unsigned(secret: str) -> str:
        if not _OF_A_SIGNATURE.search(secret):
            return "" if secret.endswith("@") else secret
        return "&".join(one for one in secret.split("&") if not (_SIGNING.match(one) or _AZURE_SIGNING.match(one)))

    return replace_secrets(text, unsigned)


def query_hash(location: str | None) -> int:
    """A hash of the parameters that choose a clip, which is 0 if there are none."""
    if not location or "?" not in location or "://" not in location:
        return 0
    query = urlsplit("?" + location.partition("?")[2]).query
    chosen = [parameter for parameter in query.split("&") if parameter and not _SIGNING.match(parameter)]
    return _hash("&".join(chosen)) if chosen else 0


class Namesakes:
    """Finds the rows that would share an id only because it leaves their URLs' queries out, and tells them apart.

    Such an id gets a hash of the query, which gives no secret away. Every other id stays as it is.
    """

    def __init__(self) -> None:
        self._pairs: list[NDArray[np.uint64]] = []
        self._shared: NDArray[np.uint64] | None = None

    def include(self, batch: pa.RecordBatch) -> None:
        if QUERY in batch.schema.names:
            self._pairs.append(np.column_stack([_id_hashes(batch), batch[QUERY].to_numpy()]))

    def told_apart(self, batch: pa.RecordBatch) -> pa.Array:
        """The ids of a batch, once all batches have been included."""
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
