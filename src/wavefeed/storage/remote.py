"""Requests to other machines through fsspec, each with a time-out, and tried again after a passing fault."""

import json
import os
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

from wavefeed.errors import Error, SettingError, redacted
from wavefeed.storage.access import Access
from wavefeed.storage.addresses import is_web, protocol_of, shown
from wavefeed.storage.bounded import BoundedCache
from wavefeed.storage.cache import key_of

_Answer = TypeVar("_Answer")
_EXTRAS = {"s3": "s3", "s3a": "s3", "oss": "oss", "http": "http", "https": "http", "hf": "hub"}
_OPTIONS: dict[str, dict[str, Any]] = {  # a listing that is kept would hide changes, but ossfs cannot do without
    "http": {"encoded": True},
    "https": {"encoded": True},
    "oss": {"listings_expiry_time": 10},
    "s3": {"use_listings_cache": False},
}
_RANGE_OPTIONS = {"hf": {"cache_type": "none"}}  # it would fetch 5 MB for each range
_OBJECT_STORES = ("s3", "s3a", "oss", "gs", "gcs", "az", "abfs")
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10.0
_PASSING_STATUSES = (408, 425, 429)
_VERSION_KEYS = (
    "ETag",
    "etag",
    "Last-Modified",
    "LastModified",
    "last_modified",
    "mtime",
    "updated",
    "created",
    "blob_id",
)
_jitter = random.Random()  # only for pauses, and not the global generator, which belongs to the training run


class Missing(Error):
    """The store says that there is no such file."""


class Denied(Error):
    """The store refuses the request."""


class Remote:
    """One file or folder on another machine."""

    def __init__(self, url: str, access: Access) -> None:
        self.url = url
        self._access = access
        self._path = quote(url, safe="%/:?#[]@!$&'()*+,;=~") if is_web(url) else url  # a signature covers its escapes

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        """The whole file, or exactly these bytes of it. They are kept in the disk cache if there is one."""

        def ask(call: Callable[..., Any]) -> bytes:
            if start is None or stop is None:
                return bytes(call("cat_file", self._path))
            # ossfs takes a range to include its end, and OSS sends the whole file for one that ends too late.
            is_ossfs = type(self._filesystem()).__module__.startswith("ossfs")
            end = stop - 1 if is_ossfs else stop
            options = _RANGE_OPTIONS.get(protocol_of(self.url) or "", {})
            data: bytes = call("cat_file", self._path, start=start, end=end, **options)
            if len(data) == stop - start:
                return data
            if len(data) >= stop and len(data) == self.size():  # from a server that ignores ranges
                return data[start:stop]
            raise EOFError(f"{len(data):,} bytes came for a range of {stop - start:,}")

        return self._cached((start, stop), lambda: self._retried(ask))

    def size(self) -> int:
        """The file's size."""
        size, _ = self._size_and_version()
        return size

    def version(self) -> str | None:
        """A text that changes with the file's content, or None if its store offers no such thing."""
        _, version = self._size_and_version()
        return version

    def info(self) -> dict[str, Any]:
        """The store's present facts, among them "type" and "size"."""
        facts: dict[str, Any] = self._retried(lambda call: call("info", self._path))
        return facts

    def listing(self, method: str, **options: Any) -> dict[str, dict[str, Any]]:
        """The URLs and facts that fsspec's `find` or `glob` gives."""
        found = self._retried(lambda call: call(method, self._path, detail=True, **options))
        prefix = self.url[: self.url.index(":") + 3]
        from_root = self.url[len(prefix) :].startswith("/")

        def url_of(name: str) -> str:
            if "://" in name:
                return name
            return prefix + (name if from_root else name.lstrip("/"))

        return {url_of(name): facts for name, facts in found.items()}

    def asked(self, question: Callable[[Any], _Answer]) -> _Answer:
        """The answer of a function of the filesystem, for what only one kind of store can tell."""
        return self._retried(lambda call: question(self._filesystem()))

    def write(self, file: str) -> None:
        """Upload a local file. Object stores show it only once it is whole."""
        if protocol_of(self.url) not in _OBJECT_STORES:  # where this would make a bucket
            folder = self._path.rpartition("/")[0]
            self._retried(lambda call: call("makedirs", folder, exist_ok=True), "written")
        self._retried(lambda call: call("put_file", file, self._path), "written")

    def remove(self) -> None:
        with suppress(Missing):
            self._retried(lambda call: call("rm_file", self._path), "removed")

    def _size_and_version(self) -> tuple[int, str | None]:
        """Each process asks for them once."""

        def ask() -> bytes:
            facts = self.info()
            size = len(self.read()) if facts.get("size") is None else int(facts["size"])
            return json.dumps([size, version_in(facts)]).encode()

        key = ("size and version", self.url)
        if key not in self._access.known:
            self._access.known[key] = json.loads(self._cached("size and version", ask))
        size, version = self._access.known[key]
        return size, version

    def _cached(self, what: object, fetch: Callable[[], bytes]) -> bytes:
        if not (self._access.cache_gb and self._access.edition):
            return fetch()
        cache = BoundedCache("remote", self._access.cache_gb * 1e9)
        key = key_of(self._access.edition, self.url, what)
        with cache.opened(key, lambda file: file.write(fetch())) as file:
            return file.readall()

    def _retried(self, ask: Callable[[Callable[..., Any]], _Answer], action: str = "read") -> _Answer:
        """The answer of `ask`, which is given a function that calls a method of the filesystem by its name."""
        filesystem = self._filesystem()
        timeout = self._access.timeout
        attempt = 0
        while True:
            try:
                return ask(partial(_call, filesystem, timeout))
            except Exception as error:
                cause = error.__cause__ if isinstance(error, FileNotFoundError) and is_web(self.url) else None
                fault = self._fault(cause or error, action, last=attempt == self._access.retries)
                if isinstance(error, TimeoutError):
                    timeout *= 2  # the file may just be large
            if fault:
                raise fault  # outside the handler, so that the library's own error, which holds the URL, is dropped
            pause = min(_FIRST_PAUSE_SECONDS * 2**attempt, _LONGEST_PAUSE_SECONDS)
            time.sleep(pause * _jitter.uniform(0.5, 1))
            attempt += 1

    def _fault(self, error: BaseException, action: str, *, last: bool) -> Error | None:
        """The error to raise, or None if another attempt may succeed."""
        name = shown(self.url)
        status = _http_status(error)
        if isinstance(error, FileNotFoundError) or status in (404, 410):
            return Missing(f"{name} does not exist. Correct the address.", kind="missing_audio")
        cause = f"HTTP status {status}" if status >= 400 else self._without_secrets(f"{type(error).__name__}: {error}")
        if isinstance(error, PermissionError) or status in (401, 403) or "Credentials" in type(error).__name__:
            return Denied(
                f"{name}: access is denied ({cause}). Give the keys in storage_options=, or renew the address."
            )
        if _is_lasting(error, status):
            return Error(f"{name} cannot be {action} ({cause}). Check the address and storage_options=.")
        if not last:
            return None
        if isinstance(error, TimeoutError):
            cause = "no answer came in time"
        return Error(
            f"{name} cannot be {action} in {self._access.retries + 1} attempts ({cause}). "
            "Check the connection, or raise timeout= or retries=."
        )

    def _without_secrets(self, text: str) -> str:
        """A library's message, without any text from the options, the login or the query."""
        head, _, query = self.url.partition("?")
        login = head.partition("://")[2].rpartition("@")[0]
        secrets = [
            *_texts_in(self._access.options),
            *login.split(":"),
            *(pair.rpartition("=")[2] for pair in query.split("&")),
        ]
        text = redacted(text)
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) > 3:
                text = text.replace(secret, "***")
        return text.rstrip(". ")[:300]

    def _filesystem(self) -> Any:
        """fsspec's filesystem for this URL. Each process makes one for each set of options."""
        protocol = protocol_of(self.url) or ""
        kind = _filesystem_class(protocol)
        options = kind._get_kwargs_from_urls(self.url) | self._access.options_for(protocol)
        options = _OPTIONS.get(protocol, {}) | options
        if protocol in ("s3", "s3a"):  # its own pool has 10 connections, which would cap the requests in flight
            options["config_kwargs"] = {"max_pool_connections": 64} | options.get("config_kwargs", {})
        key = ("filesystem", os.getpid(), kind, repr(options))
        if key not in self._access.known:
            try:
                self._access.known[key] = kind(**options)
            except Exception as error:
                cause = self._without_secrets(f"{type(error).__name__}: {error}")
                raise SettingError(
                    f"the {protocol} filesystem cannot be made ({cause}). Check storage_options=."
                ) from None
        return self._access.known[key]


def version_in(facts: Mapping[str, Any]) -> str | None:
    """Whatever a store says that changes with a file's content."""
    found = [str(facts[key]) for key in _VERSION_KEYS if facts.get(key)]
    return f"{facts.get('size')} {found[0]}" if found else None


def _filesystem_class(protocol: str) -> Any:
    import fsspec

    try:
        return fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        remedy = f"Install wavefeed[{_EXTRAS[protocol]}]." if protocol in _EXTRAS else f"{error}."
        raise SettingError(f"{protocol}:// addresses need another package. {remedy}") from None
    except ValueError:
        why = "ODPS has no standard address for a clip, and no" if protocol == "odps" else "no"
        raise SettingError(
            f"{why} filesystem is registered for {protocol}: addresses. "
            f"Register yours with fsspec.register_implementation({protocol!r}, ITS_CLASS)."
        ) from None


def _http_status(error: BaseException) -> int:
    """The status that an error carries, or 0."""
    status = getattr(error, "status", None) or getattr(getattr(error, "response", None), "status_code", None)
    return status if isinstance(status, int) else 0


def _is_lasting(error: BaseException, status: int) -> bool:
    """Whether the request itself is at fault, so that another attempt would fail too."""
    if isinstance(error, TypeError | IsADirectoryError | NotImplementedError) or type(error) is ValueError:
        return True
    return 400 <= status < 500 and status not in _PASSING_STATUSES


def _call(filesystem: Any, seconds: float, method: str, *given: Any, **options: Any) -> Any:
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


def _texts_in(value: Any) -> Iterator[str]:
    """Every string in nested options, and every word of each."""
    if isinstance(value, Mapping):
        yield from _texts_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, str):
        yield from {value, *value.split()}
