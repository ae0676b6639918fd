"""Requests to remote storage through fsspec. Each has a timeout, and is retried after a temporary failure."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

from wavefeed.errors import Error, RunError, SettingError, printable, redacted
from wavefeed.storage import stores
from wavefeed.storage.access import Access
from wavefeed.storage.addresses import is_web, protocol_of, shown
from wavefeed.storage.bounded import BoundedCache
from wavefeed.storage.cache import key_of
from wavefeed.storage.origins import SameOriginHeaders, may_hold_secrets, origin_of
from wavefeed.storage.outages import Attempts, http_status
from wavefeed.storage.versions import Changed, RemoteVersion
from wavefeed.workers.abandoning import Abandoned

_Answer = TypeVar("_Answer")
_EXTRAS = {"s3": "s3", "s3a": "s3", "oss": "oss", "http": "http", "https": "http", "hf": "hub"}
_OPTIONS: dict[str, dict[str, Any]] = {  # a cached listing would hide changes, but ossfs needs its cache
    "http": {"encoded": True},
    "https": {"encoded": True},
    "oss": {"listings_expiry_time": 10},
    "s3": {"use_listings_cache": False},
}
_OBJECT_STORES = ("s3", "s3a", "oss", "gs", "gcs", "az", "abfs")
_WITH_CONDITIONAL_REQUESTS = ("http", "https", "s3", "s3a")
_TEMPORARY_STATUSES = (408, 425, 429)
_INVALID_REQUEST_ERRORS = ("InvalidUrl", "InvalidURL", "ParamValidation", "ClientConnectorCertificate")
_MAX_TIMEOUT_FACTOR = 8


class Missing(Error):
    """The store says that there is no such file."""


class Denied(Error):
    """The store denies access."""


class _PastTheEnd(Exception):
    """A byte range extends past the end of its file."""


class Remote:
    """One file or folder on another machine."""

    def __init__(self, url: str, access: Access) -> None:
        self.url = url
        self._access = access
        self._path = quote(url, safe="%/:?#[]@!$&'()*+,;=~") if is_web(url) else url  # a signature covers its escapes
        self._cache = BoundedCache("remote", access.cache_gb * 1e9) if access.cache_gb and access.edition else None

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        """Return the whole file, or exactly this byte range. The bytes are kept in the disk cache, if that is on."""
        span = None if start is None or stop is None else (start, stop)
        if start is not None and start == stop:
            return b""

        def ask(seconds: float) -> bytes:
            request = stores.Request(self._filesystem(), self._path, span, self._pinned(), seconds, self._access.known)
            data = stores.read(request)
            if span is None or len(data) == span[1] - span[0]:
                return data
            current = self._fetch_version(seconds)
            request.check(current)
            if len(data) >= span[1] and len(data) == current.size:  # from a store that ignores ranges
                return data[slice(*span)]
            if current.size is not None and current.size < span[1]:
                raise _PastTheEnd
            raise EOFError(f"{len(data):,} bytes came for a range of {span[1] - span[0]:,}")

        try:
            return self._cached(span and (span, self._pinned()), lambda: self._retried(ask))
        except Changed:
            if self._cache:
                self._cache.remove(self._key("version"))  # so that opening the corpus again helps
            raise

    def size(self) -> int:
        """Return the file's size in bytes."""
        size = self._version().size
        return len(self.read()) if size is None else size

    def version(self) -> str | None:
        """Return a string that changes with the file's content, or None if the store provides none."""
        return self._version().text

    def pin(self) -> None:
        """Make later reads raise `Changed` if the file changes, where the store can check that at no cost."""
        if self._access.edition and protocol_of(self.url) in _WITH_CONDITIONAL_REQUESTS:
            self._version()

    def info(self) -> dict[str, Any]:
        """Return fsspec's current `info`, which includes "type" and "size"."""
        self._forget_listings()
        facts: dict[str, Any] = self._called("info", self._path)
        return facts

    def listing(self, method: str, **options: Any) -> dict[str, dict[str, Any]]:
        """Return the result of fsspec's `find` or `glob`: the `info` of each file, by URL."""
        self._forget_listings()
        if method == "find" and options.get("maxdepth") == 1 and origin_of(self.url) == "az":  # adlfs ignores the depth
            listed = self._called("ls", self._path, detail=True)
            within = (
                self._filesystem()._strip_protocol(self.url).rstrip("/") + "/"
            )  # ls also lists names with this prefix
            found = {
                entry["name"]: entry
                for entry in listed
                if entry["type"] != "directory" and entry["name"].startswith(within)
            }
        else:
            found = self._called(method, self._path, detail=True, **options)
        url_of = partial(_url_of, self.url, self._filesystem()._strip_protocol(self.url))
        return {url_of(name): facts for name, facts in found.items()}

    def asked(self, question: Callable[[Any], _Answer]) -> _Answer:
        """Call `question` with the filesystem, with retries. This is for methods that only one kind of store has."""
        return self._retried(lambda seconds: question(self._filesystem()))

    def write(self, file: str) -> None:
        """Upload a local file. An object store shows the file only when the upload is complete."""
        if protocol_of(self.url) not in _OBJECT_STORES:  # on an object store, makedirs would create a bucket
            folder = self._path.rpartition("/")[0]
            self._called("makedirs", folder, exist_ok=True, action="written")
        self._called("put_file", file, self._path, action="written")

    def remove(self) -> None:
        with suppress(Missing):
            self._called("rm_file", self._path, action="removed")

    def _pinned(self) -> RemoteVersion | None:
        """Return the version that reads must match: the indexed one, or else one that this process has fetched."""
        pinned = self._access.versions.get(self.url) or self._access.known.get(("version", self.url))
        return pinned if isinstance(pinned, RemoteVersion) else None

    def _version(self) -> RemoteVersion:
        """Return the file's version. Each process fetches it only once."""
        version = self._pinned()
        if version is None:
            stored = self._cached("version", lambda: json.dumps(self._retried(self._fetch_version)).encode())
            version = RemoteVersion(*json.loads(stored))
            if version.size is None:
                version = version._replace(size=len(self.read()))
            self._access.known["version", self.url] = version
        return version

    def _fetch_version(self, seconds: float) -> RemoteVersion:
        return RemoteVersion.of(stores.call(self._filesystem(), seconds, "info", self._path))

    def _forget_listings(self) -> None:
        """Clear fsspec's listings once for this corpus, because earlier corpora share the filesystem."""
        key = ("listings are fresh", protocol_of(self.url))
        if key not in self._access.known:
            self._access.known[key] = True
            self._filesystem().invalidate_cache()

    def _cached(self, what: object, fetch: Callable[[], bytes]) -> bytes:
        return self._cache.checked(self._key(what), fetch) if self._cache else fetch()

    def _key(self, what: object) -> str:
        return key_of(self._access.edition, self.url, what)

    def _called(self, method: str, *given: Any, action: str = "read", **options: Any) -> Any:
        return self._retried(
            lambda seconds: stores.call(self._filesystem(), seconds, method, *given, **options), action
        )

    def _retried(self, ask: Callable[[float], _Answer], action: str = "read") -> _Answer:
        """Call `ask` with the timeout in seconds, and retry until it succeeds or the error is permanent."""
        self._filesystem()  # raises for invalid settings, which are not worth retrying
        name = printable(shown(self.url))
        timeout = self._access.timeout
        attempts = Attempts(self._access)
        while True:
            try:
                return ask(timeout)
            except Abandoned:
                raise
            except Exception as caught:
                error = (
                    caught.__cause__ if isinstance(caught, FileNotFoundError) and is_web(self.url) else None
                ) or caught
            # This is outside the handler, so that the library's error, which contains the URL, is dropped.
            cause = self._cause(error)
            if permanent := self._permanent_error(error, name, cause, action):
                raise permanent
            if isinstance(error, TimeoutError):
                timeout = min(2 * timeout, _MAX_TIMEOUT_FACTOR * max(self._access.timeout, Access.timeout))
            if not attempts.wait_for_next(error, f"{name} cannot be {action} ({cause})"):
                raise RunError(
                    f"{name} cannot be {action} in {attempts.count} attempts ({cause}), over {attempts.seconds:.0f} s. "
                    "Check the connection, or increase timeout= or patience=."
                )

    def _cause(self, error: BaseException) -> str:
        if isinstance(error, TimeoutError):
            return "no answer came in time"
        status = http_status(error)
        return f"HTTP status {status}" if status >= 400 else self._without_secrets(f"{type(error).__name__}: {error}")

    def _permanent_error(self, error: BaseException, name: str, cause: str, action: str) -> Error | None:
        """Return the error to raise, or None if another attempt may succeed."""
        status = http_status(error)
        if isinstance(error, stores.OtherVersion) or status == 412:
            return Changed(name)
        if isinstance(error, _PastTheEnd) or status == 416:
            fix = "Copy it again, or correct the offset."
            return Error(f"{name} ends before the requested bytes. {fix}", kind="cut_audio")
        if status in _TEMPORARY_STATUSES or status >= 500:
            return None
        if isinstance(error, FileNotFoundError) or status in (404, 410):
            return Missing(f"{name} does not exist. Correct the address.", kind="missing_audio")
        if isinstance(error, PermissionError) or status in (401, 403) or "Credentials" in type(error).__name__:
            origin = origin_of(self.url)
            keys = f"storage_options={{{origin!r}: {{...}}}}" if self._access.options else "storage_options="
            return Denied(f"{name}: access is denied ({cause}). Give the credentials in {keys}, or renew a signed URL.")
        is_wrong_address = isinstance(error, stores.WebPage) and not self._access.edition  # no corpus is open yet
        if is_wrong_address or _is_invalid_request(error) or 400 <= status < 500:
            return Error(f"{name} cannot be {action} ({cause}). Check the address and storage_options=.")
        return None

    def _without_secrets(self, text: str) -> str:
        """Return a library's message without any text from the options, or from the URL's login or query."""
        head, _, query = self.url.partition("?")
        login = head.partition("://")[2].rpartition("@")[0]
        secrets = [
            *_strings_in(self._access.options),
            *login.split(":"),
            *(pair.rpartition("=")[2] for pair in query.split("&")),
        ]
        text = redacted(text)
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) > 3:
                text = text.replace(secret, "***")
        return text.rstrip(". ")[:300]

    def _filesystem(self) -> Any:
        """Return fsspec's filesystem for this URL. Each process makes one for each set of options."""
        protocol = protocol_of(self.url) or ""
        filesystem_class = _filesystem_class(protocol)
        options = filesystem_class._get_kwargs_from_urls(self.url) | self._access.options_for(self.url)
        options = _OPTIONS.get(protocol, {}) | options
        if protocol in ("s3", "s3a"):  # s3fs's default pool has 10 connections, which would cap the requests in flight
            options["config_kwargs"] = {"max_pool_connections": 64} | options.get("config_kwargs", {})
        if is_web(self.url) and may_hold_secrets(options):
            options = SameOriginHeaders.added_to(options, origin_of(self.url))
        key = ("filesystem", os.getpid(), filesystem_class, repr(options))
        if key not in self._access.known:
            try:
                self._access.known.setdefault(key, filesystem_class(**options))
            except Exception as error:
                cause = self._without_secrets(f"{type(error).__name__}: {error}")
                raise SettingError(
                    f"the {protocol} filesystem cannot be created ({cause}). Check storage_options=."
                ) from None
        return self._access.known[key]


def _url_of(url: str, stripped: str, name: str) -> str:
    """Return the URL of a name in a listing of `url`, which the back end calls `stripped`, maybe without a host."""
    if "://" in name:
        return name
    head = url.rstrip("/") + "/"
    parts = [part for part in stripped.split("/") if part]
    while parts and head.endswith(f"/{parts[-1]}/"):
        head = head.removesuffix(f"{parts.pop()}/")
    known = "".join(f"{part}/" for part in parts)  # replaces `head` in listed names, as Azure's container does
    name = name.lstrip("/")
    return head + name.removeprefix(known) if name.startswith(known) else url[: url.index(":") + 3] + name


def _filesystem_class(protocol: str) -> Any:
    import fsspec

    try:
        return fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        fix = f"Install wavefeed[{_EXTRAS[protocol]}]." if protocol in _EXTRAS else f"{error}."
        raise SettingError(f"{protocol}:// addresses need another package. {fix}") from None
    except ValueError:
        why = "ODPS has no standard address for a clip, and no" if protocol == "odps" else "no"
        raise SettingError(
            f"{why} filesystem is registered for {protocol}: addresses. "
            f"Register yours with fsspec.register_implementation({protocol!r}, ITS_CLASS)."
        ) from None


def _is_invalid_request(error: BaseException) -> bool:
    is_rejected_by_client = type(error) is ValueError or type(error).__name__.startswith(_INVALID_REQUEST_ERRORS)
    return is_rejected_by_client or isinstance(error, TypeError | IsADirectoryError | NotImplementedError)


def _strings_in(value: Any) -> Iterator[str]:
    """Yield every string in nested options, and every word of each string."""
    if isinstance(value, Mapping):
        yield from _strings_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings_in(item)
    elif isinstance(value, str):
        yield from {value, *value.split()}
