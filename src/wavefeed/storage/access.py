"""How a corpus reaches its files, and the locations that carry that with them."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

import cloudpickle

from wavefeed.errors import SettingError, real_number, whole_number
from wavefeed.storage import registered
from wavefeed.storage.versions import Version

_HTTP_OPTIONS = {"auth", "client_kwargs", "cookies", "headers", "params", "proxy", "ssl"}


@dataclass(frozen=True, eq=False)
class Access:
    """The settings of `wavefeed.open` that concern storage."""

    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    allow_commands: bool = False
    timeout: float = 60.0
    retries: int = 6
    cache_gb: float | None = None
    patience: float = 600.0
    versions: Mapping[str, Version] = field(default_factory=dict, repr=False)
    """Those that were indexed, of the files that hold many rows, by their addresses."""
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
        real_number("patience", self.patience, least=0)

    def options_for(self, protocol: str) -> dict[str, Any]:
        """The options for one protocol's filesystem.

        Options that are not given by protocol go to web servers or to other stores, and never to both.
        """
        options = self.options
        web = protocol in ("http", "https")
        if _is_by_protocol(options):
            own = options.get(protocol)
            if web and not own:
                own = options.get("https") or options.get("http")
            return dict(own or {})
        suit_web = options.keys() <= _HTTP_OPTIONS and "endpoint_url" not in options.get("client_kwargs", {})
        if web:
            return dict(options) if suit_web else {}
        only_for_web = suit_web and options.keys() != {"client_kwargs"}  # which other stores take too
        return {} if only_for_web else dict(options)

    def __reduce__(self) -> tuple[Any, ...]:
        others = [getattr(self, own.name) for own in fields(self)[1:] if own.init]
        return _restored, (registered.pickled(), cloudpickle.dumps([dict(self.options), *others]))


def _is_by_protocol(options: Mapping[str, Any]) -> bool:
    """Whether `options` are a dict of options for each of some protocols."""
    import fsspec

    def is_protocol(name: str) -> bool:
        return name in fsspec.available_protocols() or name in fsspec.registry

    return all(isinstance(own, Mapping) and is_protocol(name) for name, own in options.items())


def _restored(filesystems: bytes, settings: bytes) -> Access:
    registered.restore(filesystems)
    return Access(*pickle.loads(settings))


class Location(str):
    """A path, URL or command from a corpus, which knows how it is to be opened."""

    access: Access
    folder: str
    """Where the relative paths in a command start from."""
    column: str
    root: str | None
    """The folder that its manifest's path started from: "" if that was absolute, and None if it is of no manifest."""

    def __new__(
        cls, text: str, access: Access | None = None, folder: str = "", column: str = "", root: str | None = None
    ) -> Self:
        location = super().__new__(cls, text)
        location.access = access or Access()
        location.folder = folder
        location.column = column
        location.root = root
        return location


def located(location: str) -> Location:
    """`location` as a `Location`, with the default settings if it is a plain string."""
    return location if isinstance(location, Location) else Location(location)
