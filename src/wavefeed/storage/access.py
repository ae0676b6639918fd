"""How a corpus reaches its files, and the locations that carry that with them."""

import pickle
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import cloudpickle

from wavefeed.errors import SettingError, real_number, redacted, whole_number
from wavefeed.storage import registered
from wavefeed.storage.addresses import is_web, protocol_of
from wavefeed.storage.origins import has_host, may_hold_secrets, origin_of, without_credentials
from wavefeed.storage.secrets import Withheld
from wavefeed.storage.versions import Version

_WITHHELD = {"wavefeed:withheld": True}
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
    origins: frozenset[str] = frozenset()
    """Those that the options were given for. With none of its kind, they are for the first one that is asked."""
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

    def for_addresses(self, addresses: Iterable[str]) -> "Access":
        """Return the same with the origins of these URLs, which the user has given beside the options."""
        return replace(self, origins=self.origins | {origin_of(url) for url in addresses if protocol_of(url)})

    def for_audio_at(self, origins: Iterable[str], name: str) -> "Access":
        """Return the same for a manifest's audio. Credentials that are for no origin yet are for the only one there."""
        unknown = [origin for origin in origins if self._is_scoped(origin) and not self._origins_like(origin)]
        for alike in ([origin for origin in unknown if is_web(origin) == web] for web in (True, False)):
            if len(alike) > 1:
                raise SettingError(
                    f"{name}: its audio lies at {' and '.join(alike[:3])}. Say which the credentials are for, as in "
                    f"storage_options={{{alike[0]!r}: {{...}}}}."
                )
        return replace(self, origins=self.origins.union(unknown)) if unknown else self

    def options_for(self, url: str) -> dict[str, Any]:
        """Return the options for the filesystem of a URL, with credentials only if they were given for its origin."""
        if self.options == _WITHHELD:
            raise SettingError(
                "this corpus comes from a pickle, which holds no storage_options. Open it again in this process."
            )
        origin = origin_of(url)
        options = self._options_at(origin, protocol_of(url) or "")
        if not self._is_scoped(origin):
            return options
        meant = self._origins_like(origin) or [self.known.setdefault(("first origin", is_web(origin)), origin)]
        return options if origin in meant else without_credentials(origin, options)

    def _origins_like(self, origin: str) -> list[str]:
        return [known for known in self.origins if is_web(known) == is_web(origin)]

    def _is_scoped(self, origin: str) -> bool:
        """Return whether an origin would get credentials whose key in the options does not say that they are for it."""
        if _is_by_protocol(self.options) and (not has_host(origin) or origin in self._by_origin()):
            return False
        options = self._options_at(origin, origin.partition(":")[0])
        return may_hold_secrets(options) and options != without_credentials(origin, options)

    def _by_origin(self) -> dict[str, Any]:
        return {origin_of(name): options for name, options in self.options.items() if "://" in name}

    def _options_at(self, origin: str, protocol: str) -> dict[str, Any]:
        """Options that are not given by protocol or origin go to web servers or to other stores, and never to both."""
        options = self.options
        web = protocol in ("http", "https")
        if _is_by_protocol(options):
            own = self._by_origin().get(origin) or options.get(protocol)
            if web and not own:
                own = options.get("https") or options.get("http")
            return dict(own or {})
        suit_web = options.keys() <= _HTTP_OPTIONS and "endpoint_url" not in options.get("client_kwargs", {})
        if web:
            return dict(options) if suit_web else {}
        only_for_web = suit_web and options.keys() != {"client_kwargs"}  # which other stores take too
        return {} if only_for_web else dict(options)

    def __reduce__(self) -> tuple[Any, ...]:
        settings = {own.name: getattr(self, own.name) for own in fields(self) if own.init}
        settings["options"] = (
            Withheld(dict(self.options), _WITHHELD) if may_hold_secrets(self.options) else dict(self.options)
        )
        if any(redacted(address) != address for address in self.versions):
            settings["versions"] = Withheld(self.versions, {})
        settings["origins"] = sorted(self.origins)
        return _restored, (registered.pickled(), cloudpickle.dumps(settings))


def _is_by_protocol(options: Mapping[str, Any]) -> bool:
    """Whether `options` are a dict of options for each of some protocols or origins."""
    if not options:
        return True
    import fsspec

    def is_protocol(name: str) -> bool:
        return "://" in name or name in fsspec.available_protocols() or name in fsspec.registry

    return all(isinstance(own, Mapping) and is_protocol(name) for name, own in options.items())


def _restored(filesystems: bytes, settings: bytes) -> Access:
    registered.restore(filesystems)
    values = pickle.loads(settings)
    return Access(**values | {"origins": frozenset(values["origins"])})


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

    def __reduce__(self) -> tuple[Any, ...]:
        return Location, (
            withheld_url(str(self)),
            self.access,
            self.folder,
            self.column,
            self.root and withheld_url(self.root),
        )


def withheld_url(url: str) -> object:
    """Return what stands for a URL or a path in a pickle. Elsewhere it has stars in place of a login or a query."""
    return url if redacted(url) == url else Withheld(url, redacted(url))


def located(location: str) -> Location:
    """`location` as a `Location`, with the default settings if it is a plain string."""
    return location if isinstance(location, Location) else Location(location)
