"""One attempt to read from a store, in the way that its back end needs. `remote.py` adds the retries.

Where a store has conditional requests, the request itself says which version it is for. Any other is asked afterwards.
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
    """The store has another version of the file than was asked for."""


class WebPage(Exception):
    """A server gave a page in place of the file, as proxies do when a store is away."""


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
    """The bytes that the store gives. A subclass of a back end may read in its own way, so it is treated as unknown."""
    kind = type(request.filesystem)
    reader = _READERS.get(f"{kind.__module__.partition('.')[0]}.{kind.__name__}", _of_any_store)
    return reader(request)


def call(filesystem: Any, seconds: float, method: str, *given: Any, **options: Any) -> Any:
    """The result of a filesystem's method, unless it takes longer than `seconds`."""
    function = getattr(filesystem, method)
    options |= {"timeout": seconds} if filesystem.async_impl else {}
    return in_time(partial(function, *given, **options), seconds, _lock_of(filesystem))


def _lock_of(filesystem: Any) -> "threading.Lock | None":
    """The hub limits calls to its API. So threads ask in turn, and all but the first find the answer in its cache."""
    is_hub = type(filesystem).__name__ == "HfFileSystem"
    return vars(filesystem).setdefault("wavefeed_lock", threading.Lock()) if is_hub else None


def in_time(function: Callable[[], Any], seconds: float, lock: "threading.Lock | None" = None) -> Any:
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

    threading.Thread(target=run, daemon=True).start()  # a blocking call cannot be stopped, only left behind
    return result_of(answer, seconds)


def _of_any_store(request: Request, **options: Any) -> bytes:
    if request.span:
        options |= dict(zip(("start", "end"), request.span, strict=True))
    data = bytes(request.call("cat_file", **options))
    if request.version:
        request.filesystem.invalidate_cache(request.path)
        request.check(RemoteVersion.of(request.call("info")))
    return data


def _of_web(request: Request) -> bytes:
    """fsspec's own `cat_file` hides the status and the headers."""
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
            "Copy the corpus to a disk, or to a server that takes ranges."
        )
        return data[slice(*request.span)]
    return data


def _of_s3(request: Request) -> bytes:
    """s3fs's own `cat_file` takes no condition, and asks for a whole file's size first."""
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


def _of_oss(request: Request) -> bytes:
    """ossfs takes a range to include its end, and knows a file by its time alone."""
    options: dict[str, Any] = {}
    if request.span:
        options = {"start": request.span[0], "end": request.span[1] - 1}
    if request.version and (request.version.tag or "").isdecimal():
        options["headers"] = {"If-Unmodified-Since": formatdate(int(str(request.version.tag)), usegmt=True)}
    return bytes(request.call("cat_file", **options))


def _of_hub(request: Request) -> bytes:
    """A commit's files never change, so a version is checked only to choose the commit."""
    path = request.path
    if not hub_files.is_at_a_commit(path):
        path = (
            in_time(partial(_at_a_commit, request), request.seconds, _lock_of(request.filesystem))
            if request.version
            else None
        ) or path
        if path != request.path:
            request.check(RemoteVersion.of(request._replace(path=path).call("info")))
        elif request.version:
            return _of_any_store(request, cache_type="none")  # or it would fetch 5 MB for each range
    filesystem = request.filesystem
    url = hub_files.url_at_a_commit(filesystem, path) or call(filesystem, request.seconds, "url", path)
    file = hub_files.HubFile(url, filesystem.token)
    file = request.known.setdefault(("hub file", url), file) if request.span else file
    return bytes(in_time(partial(file.read, request.span and _range(request.span), request.seconds), request.seconds))


def _at_a_commit(request: Request) -> str | None:
    """The file's path at the commit that this process first saw. None for a bucket, or a mirror without commits."""
    place = request.filesystem.resolve_path(request.path)
    if not hasattr(place, "revision"):
        return None
    key = ("commit", place.repo_type, place.repo_id, place.revision)
    if key not in request.known:
        options = {"repo_type": place.repo_type, "revision": place.revision, "timeout": request.seconds}
        request.known[key] = request.filesystem._api.repo_info(place.repo_id, **options).sha
    commit = request.known[key]
    return commit and str(replace(place, revision=commit, _raw_revision=commit).unresolve())


def _awaited(request: Request, function: Callable[[], Any]) -> Any:
    future = asyncio.run_coroutine_threadsafe(function(), request.filesystem.loop)
    try:
        return result_of(future, request.seconds)
    finally:
        future.cancel()


def _range(span: tuple[int, int]) -> str:
    return f"bytes={span[0]}-{span[1] - 1}"


_READERS: dict[str, Callable[[Request], bytes]] = {
    "fsspec.HTTPFileSystem": _of_web,
    "s3fs.S3FileSystem": _of_s3,
    "ossfs.OSSFileSystem": _of_oss,
    "huggingface_hub.HfFileSystem": _of_hub,
}
