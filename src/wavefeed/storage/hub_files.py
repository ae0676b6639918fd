"""Reading files on the Hugging Face hub within its rate limits.

The hub counts each request for a file, and redirects it to a signed URL that has no limit. So the signed URL is reused.
"""

import re
import threading
from typing import Any

from wavefeed.storage.origins import origin_of

_AT_A_COMMIT = re.compile(r"hf://datasets/(?P<name>[^/@]+/[^/@]+)@(?P<commit>[0-9a-f]{40})/(?P<file>.+)")
_EXPIRED = (400, 401, 403, 410)


def is_at_a_commit(path: str) -> bool:
    return re.search(r"@[0-9a-f]{40}/", path) is not None


def url_at_a_commit(filesystem: Any, path: str) -> str | None:
    """Return the URL of a dataset's file at a commit without asking the hub, or None for any other path."""
    from huggingface_hub import hf_hub_url

    found = _AT_A_COMMIT.fullmatch(path if "://" in path else f"hf://{path}")
    options = {"repo_type": "dataset", "endpoint": filesystem.endpoint}
    return str(hf_hub_url(found["name"], found["file"], revision=found["commit"], **options)) if found else None


class HubFile:
    """One file on the hub, which several threads may read."""

    def __init__(self, url: str, token: str | bool | None) -> None:
        self._url = url
        self._token = token
        self._signed: str | None = None
        self._lock = threading.Lock()

    def read(self, span: str | None, seconds: float) -> bytes:
        """Return the whole file, or the bytes in `span`, which is the value of a Range header."""
        from huggingface_hub.utils import hf_raise_for_status

        url = self._address(seconds) if span else self._url
        response = self._get(url, span, seconds)
        if url != self._url and response.status_code in _EXPIRED:
            response = self._get(self._address(seconds, expired=url), span, seconds)
        hf_raise_for_status(response)
        return bytes(response.content)

    def _address(self, seconds: float, expired: str | None = None) -> str:
        from huggingface_hub import get_hf_file_metadata

        with self._lock:
            if self._signed is None or self._signed == expired:
                self._signed = str(get_hf_file_metadata(self._url, token=self._token, timeout=seconds).location)
            return self._signed

    def _get(self, url: str, span: str | None, seconds: float) -> Any:
        from huggingface_hub.utils import build_hf_headers, get_session

        headers = build_hf_headers(token=self._token if origin_of(url) == origin_of(self._url) else False)
        headers |= {"Range": span, "Accept-Encoding": "identity"} if span else {}
        return get_session().get(url, headers=headers, timeout=seconds)
