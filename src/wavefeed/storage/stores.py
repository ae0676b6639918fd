"""One attempt to read from a store, in the way that its back end needs. `remote.py` adds the retries.

If a store supports conditional requests, the request names the expected version. For any other store, a second request
checks the version.
"""

import asyncio
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from email.utils import formatdate
from functools import partial
from typing import Any, NamedTuple

from wavefeed.errors import warn
from wavefeed.storage import hub_files
from wavefeed.storage.versions import RemoteVersion
from wavefeed.workers.abandoning import result_of

_PAGE = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)


class OtherVersion(Exception):
    """The store's version of the file is not the expected one."""


class WebPage(Exception):
    """A server sent a web page in place of the file, as proxies do when a store is unavailable."""


class Request(NamedTuple):
    filesystem: Any
    path: str
    span: tuple[int, int] | None
    """The first byte and the one after the last, or None for the whole file."""
    version: RemoteVersion | None
    seconds: float
    known: dict[Any, Any]
    """What this process has learnt about the corpus's files."""

    def call(self, method: str, **options: Any) -> Any:
        return call(self.filesystem, self.seconds, method, self.path, **options)

    def check(self, found: RemoteVersion) -> None:
        if self.version and self.version.differs_from(found):
            raise OtherVersion


def read(request: Request) -> bytes:
    """Return the bytes for a request. A subclass of a back end may read differently, so it counts as unknown."""
    filesystem_class = type(request.filesystem)
    reader = _READERS.get(
        f"{filesystem_class.__module__.partition('.')[0]}.{filesystem_class.__name__}", _read_any_store
    )
    return reader(request)


def call(filesystem: Any, seconds: float, method: str, *given: Any, **options: Any) -> Any:
    """Call a filesystem's method, and raise `TimeoutError` if it takes longer than `seconds`."""
    function = getattr(filesystem, method)
    options |= {"timeout": seconds} if filesystem.async_impl else {}
    return _with_timeout(partial(function, *given, **options), seconds, _lock_of(filesystem))


def _lock_of(filesystem: Any) -> "threading.Lock | None":
    """Return the lock that calls to this filesystem must hold, or None.

    The hub limits calls to its API. So threads take turns, and all but the first find the answer in the client's cache.
    """
    is_hub = type(filesystem).__name__ == "HfFileSystem"
    return vars(filesystem).setdefault("wavefeed_lock", threading.Lock()) if is_hub else None


def _with_timeout(function: Callable[[], Any], seconds: float, lock: "threading.Lock | None" = None) -> Any:
    """Return the result of a blocking call, or raise `TimeoutError`. With a `lock`, such calls take turns."""
    answer: Future[Any] = Future()

    def run() -> None:
        is_held = lock and lock.acquire(timeout=seconds / 2)
        try:
            answer.set_result(function())
        except Exception as error:
            answer.set_exception(error)
        finally:
            if lock and is_held:
                lock.release()

    threading.Thread(target=run, daemon=True).start()  # a blocking call cannot be stopped, only abandoned
    return result_of(answer, seconds)


def _read_any_store(request: Request, **options: Any) -> bytes:
    if request.span:
        options |= dict(zip(("start", "end"), request.span, strict=True))
    data = bytes(request.call("cat_file", **options))
    if request.version:
        request.filesystem.invalidate_cache(request.path)
        request.check(RemoteVersion.of(request.call("info")))
    return data


def _read_web(request: Request) -> bytes:
    """Read over HTTP. fsspec's `cat_file` is not used, because it hides the status and the headers."""
    filesystem = request.filesystem
    options = dict(filesystem.kwargs)
    headers = dict(options.pop("headers", {}))
    if request.span:
        headers |= {"Range": _range(request.span), "Accept-Encoding": "identity"}
    if request.version and (request.version.tag or "").startswith('"'):  # a weak ETag would never match
        headers["If-Match"] = request.version.tag

    async def get() -> tuple[Any, bytes]:
        session = await filesystem.set_session()
        async with session.get(filesystem.encode_url(request.path), headers=headers, **options) as response:
            body = await response.read()
            response.raise_for_status()
            return response, body

    answer: tuple[Any, bytes] = _awaited(request, get)
    response, data = answer
    if response.content_type == "text/html" and _PAGE.match(data):
        raise WebPage("a web page came in place of the file")
    is_whole = response.status != 206
    total = response.headers.get("Content-Range", "").rpartition("/")[2]
    size = len(data) if is_whole else int(total) if total.isdecimal() else None
    request.check(RemoteVersion(size, response.headers.get("ETag") or response.headers.get("Last-Modified")))
    if request.span and is_whole and request.span != (0, len(data)):
        warn(
            f"The server at {response.url.host} ignores ranges, and sends a whole file for each part of it. "
            "Copy the corpus to a disk, or to a server that supports range requests."
        )
        return data[slice(*request.span)]
    return data


def _read_s3(request: Request) -> bytes:
    """Read from S3. s3fs's `cat_file` is not used: it takes no condition, and first asks for a whole file's size."""
    filesystem = request.filesystem
    bucket, key, version_id = filesystem.split_path(request.path)
    options = {"Bucket": bucket, "Key": key} | ({"VersionId": version_id} if version_id else {})
    if request.span:
        options["Range"] = _range(request.span)
    if request.version and request.version.tag:
        options["IfMatch"] = request.version.tag

    async def get() -> bytes:
        answer = await filesystem._call_s3("get_object", **filesystem.req_kw, **options)
        try:
            request.check(RemoteVersion(None, answer.get("ETag")))
            return bytes(await answer["Body"].read())
        finally:
            answer["Body"].close()

    data: bytes = _awaited(request, get)
    return data


def _read_oss(request: Request) -> bytes:
    """Read from OSS. ossfs includes the end of a range, and identifies a version only by its time."""
    options: dict[str, Any] = {}
    if request.span:
        options = {"start": request.span[0], "end": request.span[1] - 1}
    if request.version and (request.version.tag or "").isdecimal():
        options["headers"] = {"If-Unmodified-Since": formatdate(int(str(request.version.tag)), usegmt=True)}
    return bytes(request.call("cat_file", **options))


def _read_hub(request: Request) -> bytes:
    """Read from the hub. A commit's files never change, so a version is checked only to choose the commit."""
    path = request.path
    if not hub_files.is_at_a_commit(path):
        path = (
            _with_timeout(partial(_at_a_commit, request), request.seconds, _lock_of(request.filesystem))
            if request.version
            else None
        ) or path
        if path != request.path:
            request.check(RemoteVersion.of(request._replace(path=path).call("info")))
        elif request.version:
            return _read_any_store(request, cache_type="none")  # or it would fetch 5 MB for each range
    filesystem = request.filesystem
    url = hub_files.url_at_a_commit(filesystem, path) or call(filesystem, request.seconds, "url", path)
    file = hub_files.HubFile(url, filesystem.token)
    file = request.known.setdefault(("hub file", url), file) if request.span else file
    return bytes(
        _with_timeout(partial(file.read, request.span and _range(request.span), request.seconds), request.seconds)
    )


def _at_a_commit(request: Request) -> str | None:
    """Return the file's path at the first commit that this process saw. A bucket, or a mirror without commits, gives
    None.
    """
    resolved = request.filesystem.resolve_path(request.path)
    if not hasattr(resolved, "revision"):
        return None
    key = ("commit", resolved.repo_type, resolved.repo_id, resolved.revision)
    if key not in request.known:
        options = {"repo_type": resolved.repo_type, "revision": resolved.revision, "timeout": request.seconds}
        request.known[key] = request.filesystem._api.repo_info(resolved.repo_id, **options).sha
    commit = request.known[key]
    return commit and str(replace(resolved, revision=commit, _raw_revision=commit).unresolve())


def _awaited(request: Request, function: Callable[[], Any]) -> Any:
    future = asyncio.run_coroutine_threadsafe(function(), request.filesystem.loop)
    try:
        return result_of(future, request.seconds)
    finally:
        future.cancel()


def _range(span: tuple[int, int]) -> str:
    return f"bytes={span[0]}-{span[1] - 1}"


_READERS: dict[str, Callable[[Request], bytes]] = {
    "fsspec.HTTPFileSystem": _read_web,
    "s3fs.S3FileSystem": _read_s3,
    "ossfs.OSSFileSystem": _read_oss,
    "huggingface_hub.HfFileSystem": _read_hub,
}
