"""How a corpus reaches its files, and the locations that carry that with them."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import cloudpickle

from wavefeed.errors import SettingError, real_number, whole_number
from wavefeed.storage import registered

_HTTP_OPTIONS = {"auth", "client_kwargs", "cookies", "headers", "params", "proxy", "ssl"}


@dataclass(frozen=True, eq=False)
class Access:
    """The settings of `wavefeed.open` that concern storage."""

    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    allow_commands: bool = False
    timeout: float = 60.0
    retries: int = 6
    cache_gb: float | None = None
    edition: str = ""
    """Stands for the manifest, so that a changed one is not served from the disk cache."""
    known: dict[Any, Any] = field(default_factory=dict, repr=False, init=False)
    """What this process has learnt about remote files, such as their sizes."""

    def __post_init__(self) -> None:
        if not isinstance(self.options, Mapping):
            raise SettingError(
                "storage_options must be a dict of the filesystem's options, or of such dicts by protocol."
            )
        if not isinstance(self.allow_commands, bool):
            raise SettingError(f"allow_commands must be True or False, not {self.allow_commands!r}.")
        real_number("timeout", self.timeout, above=0)
        whole_number("retries", self.retries, least=0)
        if self.cache_gb is not None:
            real_number("cache_gb", self.cache_gb, above=0)

    def options_for(self, protocol: str) -> dict[str, Any]:
        """Options that are not given by protocol go to web servers or to other stores, and never to both."""
        import fsspec

        options, web = self.options, protocol in ("http", "https")
        if all(
            isinstance(own, Mapping) and name in (*fsspec.available_protocols(), *fsspec.registry)
            for name, own in options.items()
        ):
            return dict(options.get(protocol) or (options.get("https") or options.get("http") or {} if web else {}))
        for_web = options.keys() <= _HTTP_OPTIONS and "endpoint_url" not in options.get("client_kwargs", {})
        return dict(options) if web == (for_web and (web or options.keys() != {"client_kwargs"})) else {}

    def __reduce__(self) -> tuple[Any, ...]:
        settings = (dict(self.options), self.allow_commands, self.timeout, self.retries, self.cache_gb, self.edition)
        return _restored, (registered.pickled(), cloudpickle.dumps(settings))


def _restored(filesystems: bytes, settings: bytes) -> Access:
    registered.restore(filesystems)
    return Access(*pickle.loads(settings))


class Location(str):
    """A path, URL or command from a corpus, which knows how it is to be opened."""

    access: Access
    folder: str
    """Where the relative paths in a command start from."""
    column: str

    def __new__(cls, text: str, access: Access | None = None, folder: str = "", column: str = "") -> Self:
        location = super().__new__(cls, text)
        location.access, location.folder, location.column = access or Access(), folder, column
        return location


def located(location: str) -> Location:
    return location if isinstance(location, Location) else Location(location)
