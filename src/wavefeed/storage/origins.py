"""The origin (server) of a URL, so that credentials go only to the server that they are for."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from wavefeed.storage.addresses import is_web, protocol_of

_AUTHORITY = re.compile(r"://(?:[^/?#]*@)?([^/?#]*)")
_SAME_STORE = {"s3a": "s3", "gcs": "gs", "abfs": "az", "abfss": "az"}
_WITH_HOSTS = ("http", "https", "ftp", "sftp", "ssh", "smb", "hdfs", "webhdfs", "webdav", "dav")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_WEB_CREDENTIALS = ("auth", "cookies", "headers", "params")
_HARMLESS = re.compile(r"endpoint(_url)?|region(_name)?|addressing_style|signature_version|project|account_name")


def origin_of(url: str) -> str:
    """Return an origin such as "https://host:port", or the protocol if the store's address is in its options."""
    protocol = protocol_of(url) or ""
    if protocol not in _WITH_HOSTS or not (authority := _AUTHORITY.search(url)):
        return _SAME_STORE.get(protocol, protocol)
    return f"{protocol}://{authority[1].lower().removesuffix(_DEFAULT_PORTS.get(protocol, ''))}"


def has_host(origin: str) -> bool:
    return "://" in origin


def without_credentials(origin: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that may go to any server. For the web, those are the settings of proxies, TLS and so on."""
    if not is_web(origin):
        return {}
    kept = {name: value for name, value in options.items() if name not in _WEB_CREDENTIALS}
    if "client_kwargs" in kept:
        kept["client_kwargs"] = without_credentials(origin, kept["client_kwargs"])
    return kept


def may_hold_secrets(options: Mapping[str, Any]) -> bool:
    """Return whether any option is something other than a flag, a number or the address of a store."""

    def is_harmless(name: str, value: Any) -> bool:
        if isinstance(value, Mapping):
            return not may_hold_secrets(value)
        is_address = isinstance(value, str) and _HARMLESS.fullmatch(name) and not re.search("[@?]", value)
        return value is None or isinstance(value, bool | int | float) or bool(is_address)

    return not all(is_harmless(name, value) for name, value in options.items())


@dataclass(frozen=True)
class SameOriginHeaders:
    """A middleware for aiohttp that removes these headers from a request that is redirected to another origin."""

    origin: str
    headers: Collection[str]

    @classmethod
    def added_to(cls, options: dict[str, Any], origin: str) -> dict[str, Any]:
        """Return the options of fsspec's HTTP filesystem with this middleware."""
        client = dict(options.get("client_kwargs", {}))
        headers = ("Authorization", "Cookie", *dict(options.get("headers", {})), *dict(client.get("headers", {})))
        client["middlewares"] = (*client.get("middlewares", ()), cls(origin, headers))
        return options | {"client_kwargs": client}

    async def __call__(self, request: Any, send: Callable[[Any], Any]) -> Any:
        if origin_of(str(request.url)) not in (self.origin, self.origin.replace("http:", "https:", 1)):
            for name in self.headers:
                request.headers.popall(name, None)
        return await send(request)
