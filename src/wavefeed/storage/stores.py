"""One attempt to read from a store, in the way that its back end needs. `remote.py` adds the retries.

Where a store has conditional requests, the request itself says which version it is for. Any other is asked afterwards.
"""

import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from email.utils import formatdate
from typing import Any, NamedTuple

from wavefeed.errors import warn
from wavefeed.storage.versions import RemoteVersion

_PAGE = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)
_COMMIT = re.compile(r"[0-9a-f]{40}")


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
    if filesystem.async_impl:
        return function(*given, timeout=seconds, **options)
    answer: Future[Any] = Future()

    def run() -> None:
        try:
            answer.set_result(function(*given, **options))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()  # a blocking call cannot be stopped, only left behind
    return answer.result(seconds)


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
    """A commit's files never change, and the hub limits requests. So the version is checked in a commit's listing."""
    path = _at_a_commit(request) if request.version else None
    if path:
        request = request._replace(path=path)
        request.check(RemoteVersion.of(request.call("info")))
        request = request._replace(version=None)
    return _of_any_store(request, cache_type="none")  # or it would fetch 5 MB for each range


def _at_a_commit(request: Request) -> str | None:
    """The file's path at the commit that this process first saw. None for a bucket, or a mirror without commits."""
    place = request.call("resolve_path")
    if not hasattr(place, "revision"):
        return None
    if _COMMIT.fullmatch(place.revision):
        return request.path
    key = ("commit", place.repo_type, place.repo_id, place.revision)
    if key not in request.known:
        options = {"repo_type": place.repo_type, "revision": place.revision, "timeout": request.seconds}
        request.known[key] = request.filesystem._api.repo_info(place.repo_id, **options).sha
    commit = request.known[key]
    return commit and str(replace(place, revision=commit, _raw_revision=commit).unresolve())


def _awaited(request: Request, function: Callable[[], Any]) -> Any:
    from fsspec.asyn import sync

    return sync(request.filesystem.loop, function, timeout=request.seconds)


def _range(span: tuple[int, int]) -> str:
    return f"bytes={span[0]}-{span[1] - 1}"


_READERS: dict[str, Callable[[Request], bytes]] = {
    "fsspec.HTTPFileSystem": _of_web,
    "s3fs.S3FileSystem": _of_s3,
    "ossfs.OSSFileSystem": _of_oss,
    "huggingface_hub.HfFileSystem": _of_hub,
}
