"""A corpus's storage settings, and `Location`: a path or a URL that carries those settings."""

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
    """The indexed version of each file that holds many rows, such as a tar, by address."""
    edition: str = ""
    """A key for the manifest's version, so that the disk cache serves no old bytes after the manifest changes."""
    origins: frozenset[str] = frozenset()
    """The servers that the options were given for.

    If no server of the same kind (web or not) is listed, the options are for the first one that gets a request.
    """
    known: dict[Any, Any] = field(default_factory=dict, repr=False, init=False)
    """What this process has learnt about the corpus's files, such as the sizes of remote ones."""

    def __post_init__(self) -> None:
        if not isinstance(self.options, Mapping):
            raise SettingError(
                "storage_options must be a dict of the filesystem's options, or of such dicts by protocol, "
                f"not {type(self.options).__name__}."
            )
        if not isinstance(self.allow_commands, bool):
            raise SettingError(f"allow_commands must be True or False, not {self.allow_commands!r}.")
        real_number("timeout", self.timeout, above=0)
        whole_number("retries", self.retries, minimum=0)
        if self.cache_gb is not None:
            real_number("cache_gb", self.cache_gb, above=0)
        real_number("patience", self.patience, minimum=0)

    def for_addresses(self, addresses: Iterable[str]) -> "Access":
        """Return a copy whose options are also for the origins of these URLs, which the user has given."""
        return replace(self, origins=self.origins | {origin_of(url) for url in addresses if protocol_of(url)})

    def for_audio_at(self, origins: Iterable[str], name: str) -> "Access":
        """Return a copy for a manifest's audio, which is stored at `origins`.

        Credentials that have no origin yet are assigned to the audio's origin. Raise an error if there are several.
        """
        unknown = [
            origin for origin in origins if self._needs_origin_check(origin) and not self._origins_of_same_kind(origin)
        ]
        for similar in ([origin for origin in unknown if is_web(origin) == web] for web in (True, False)):
            if len(similar) > 1:
                raise SettingError(
                    f"{name}: its audio is on several servers: {' and '.join(similar[:3])}. Say which one the "
                    f"credentials are for, as in storage_options={{{similar[0]!r}: {{...}}}}."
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
        if not self._needs_origin_check(origin):
            return options
        allowed = self._origins_of_same_kind(origin) or [
            self.known.setdefault(("first origin", is_web(origin)), origin)
        ]
        return options if origin in allowed else without_credentials(origin, options)

    def _origins_of_same_kind(self, origin: str) -> list[str]:
        return [known for known in self.origins if is_web(known) == is_web(origin)]

    def _needs_origin_check(self, origin: str) -> bool:
        """Return whether an origin would get credentials that are not listed under its name in the options."""
        if _is_by_protocol(self.options) and (not has_host(origin) or origin in self._by_origin()):
            return False
        options = self._options_at(origin, origin.partition(":")[0])
        return may_hold_secrets(options) and options != without_credentials(origin, options)

    def _by_origin(self) -> dict[str, Any]:
        return {origin_of(name): options for name, options in self.options.items() if "://" in name}

    def _options_at(self, origin: str, protocol: str) -> dict[str, Any]:
        """Return an origin's options. Flat options go either to web servers or to other stores, never to both."""
        options = self.options
        web = protocol in ("http", "https")
        if _is_by_protocol(options):
            specific = self._by_origin().get(origin) or options.get(protocol)
            if web and not specific:
                specific = options.get("https") or options.get("http")
            return dict(specific or {})
        are_http_options = options.keys() <= _HTTP_OPTIONS and "endpoint_url" not in options.get("client_kwargs", {})
        if web:
            return dict(options) if are_http_options else {}
        only_for_web = are_http_options and options.keys() != {"client_kwargs"}  # other stores take client_kwargs too
        return {} if only_for_web else dict(options)

    def __reduce__(self) -> tuple[Any, ...]:
        settings = {setting.name: getattr(self, setting.name) for setting in fields(self) if setting.init}
        settings["options"] = (
            Withheld(dict(self.options), _WITHHELD) if may_hold_secrets(self.options) else dict(self.options)
        )
        if any(redacted(address) != address for address in self.versions):
            settings["versions"] = Withheld(self.versions, {})
        settings["origins"] = sorted(self.origins)
        return _restored, (registered.pickled(), cloudpickle.dumps(settings))


def _is_by_protocol(options: Mapping[str, Any]) -> bool:
    """Return whether `options` maps protocols or origins to dicts of options."""
    if not options:
        return True
    import fsspec

    def is_protocol(name: str) -> bool:
        return "://" in name or name in fsspec.available_protocols() or name in fsspec.registry

    return all(isinstance(value, Mapping) and is_protocol(name) for name, value in options.items())


def _restored(filesystems: bytes, settings: bytes) -> Access:
    registered.restore(filesystems)
    values = pickle.loads(settings)
    return Access(**values | {"origins": frozenset(values["origins"])})


class Location(str):
    """A path, URL or command from a corpus, with the settings for opening it."""

    access: Access
    folder: str
    """The folder that relative paths in a command start from."""
    column: str
    root: str | None
    """The folder that the manifest's path was joined to: "" if the path was absolute, and None without a manifest."""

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
    """Return a URL or a path as it should be pickled. Unrelated processes get stars in place of a login or a query."""
    return url if redacted(url) == url else Withheld(url, redacted(url))


def located(location: str) -> Location:
    """Return `location` as a `Location`. An ordinary string gets the default settings."""
    return location if isinstance(location, Location) else Location(location)
