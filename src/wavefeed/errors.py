"""The errors that wavefeed raises, the shared checks of settings, and the removal of secrets from messages."""

import errno
import inspect
import logging
import math
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeGuard, TypeVar

_AnyError = TypeVar("_AnyError", bound=BaseException)

# Matches a URL's login and its query. A password may contain a slash, but a port number is not a password.
_SECRETS = re.compile(
    r"""(?<=://)(?:[^\s/@:"']+:(?!\d+/)[^\s@"']*|[^\s/@"']+)@|(?<=\?)[^\s"'#<>|\\]*[^\s"'#<>|\\:,.)]"""
)
_URL = re.compile(r"""://[^\s"'<>]+""")
_COMMAND_SECRETS = re.compile(r"""( (?:-H|--header|-u|--user|--password)[ =])(?:'[^']*'|"[^"]*"|\S+)""")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_RUN_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT)


def replace_secrets(text: str, replacement: Callable[[str], str]) -> str:
    """Return `text` with `replacement` applied to the login and the query of each URL in it."""
    return _URL.sub(lambda url: _SECRETS.sub(lambda secret: replacement(secret[0]), url[0]), text)


def redacted(text: str) -> str:
    """Return `text` with stars in place of each URL's login and query, and of curl's or wget's credentials."""
    if "://" not in text:
        return text
    text = _COMMAND_SECRETS.sub(r"\1***", text) if "curl " in text or "wget " in text else text
    return replace_secrets(text, lambda secret: "***@" if secret.endswith("@") else "***")


def printable(text: str) -> str:
    """Return `text` without secrets, and with control characters escaped so that a terminal does not obey them."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], redacted(text))


class Error(Exception):
    """The base class of wavefeed's errors about data or settings.

    The message says where the problem is, what is wrong, and how to fix it. It never contains a URL's login or query.
    An error about a setting is also a `ValueError`, and an error about an unknown column is also a `KeyError`.

    Args:
        *arguments: The message, as for `Exception`.
        kind: The kind of finding that `wavefeed.check` reports for this error, such as "missing_audio".
    """

    kind: str | None = None
    """The kind of finding that `wavefeed.check` reports for this error, such as "missing_audio", or None."""

    def __init__(self, *arguments: object, kind: str | None = None) -> None:
        self.kind = kind
        super().__init__(*(printable(text) if isinstance(text, str) else text for text in arguments))


def copy_of(error: _AnyError) -> _AnyError:
    """Return a copy of an error. `__init__` is not called, because a subclass may give it any signature."""
    return rebuilt(type(error), error.args, vars(error))


def rebuilt(error_type: type[_AnyError], arguments: tuple[Any, ...], attributes: dict[str, Any]) -> _AnyError:
    """Build an error from its type, arguments and attributes, without calling `__init__`."""
    error = error_type.__new__(error_type, *arguments)
    error.args = arguments
    vars(error).update(attributes)
    return error


class SettingError(Error, ValueError):
    """An invalid setting or call, which would fail with any data."""


class RunError(Error):
    """A failure of the machine or of remote storage. No row causes it, so `on_error="skip"` never skips it."""


def is_run_error(error: BaseException) -> bool:
    """Return whether an error comes from the machine or the storage, so that a good row could also have met it."""
    return isinstance(error, RunError | MemoryError) or (isinstance(error, OSError) and error.errno in _RUN_ERRNOS)


class ColumnError(Error, KeyError):
    """The corpus has no column or row of the requested name."""

    __str__ = Exception.__str__  # KeyError would print the message's repr


def is_list(value: object) -> TypeGuard[Sequence[Any]]:
    """Return whether a setting is a sequence other than text: a list, a tuple, or a list from Hydra."""
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)


def as_list_or_dict(value: object) -> list[Any] | dict[Any, Any]:
    """Convert any sequence or mapping, such as Hydra's, to a list or a dict. Use it as `default=` of `json.dumps`."""
    if isinstance(value, Mapping):
        return dict(value)
    if is_list(value):
        return list(value)
    raise SettingError(f"expected text, numbers, or lists or dicts of those, not {type(value).__name__}.")


def whole_number(name: str, value: object, *, minimum: int) -> int:
    """Return the setting `name` as an int. Raise `SettingError` unless it is a whole number within the bound."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise SettingError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def real_number(name: str, value: object, *, minimum: float = -math.inf, above: float = -math.inf) -> float:
    """Return the setting `name` as a float. Raise `SettingError` unless it is a finite number within the bound."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if math.isfinite(number) and number >= minimum and number > above:
        return number
    bound = ""
    if minimum > -math.inf:
        bound = f" of at least {minimum:g}"
    elif above > -math.inf:
        bound = f" above {above:g}"
    raise SettingError(f"{name} must be a finite number{bound}, not {value!r}.")


def fraction(name: str, value: object) -> float:
    """Return the setting `name` as a float. Raise `SettingError` unless it is a number from 0 to 1."""
    number = real_number(name, value, minimum=0)
    if number > 1:
        raise SettingError(f"{name} must be from 0 to 1, not {value!r}.")
    return number


def one_of(name: str, value: object, choices: Collection[str]) -> None:
    """Raise `SettingError` unless the setting `name` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise SettingError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def says_skip(on_error: str | None) -> bool | None:
    """Check an optional `on_error`, and return whether it is "skip". None leaves the choice to the corpus."""
    if on_error is None:
        return None
    one_of("on_error", on_error, ("raise", "skip"))
    return on_error == "skip"


def _make_record_printable(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


_log = logging.getLogger("wavefeed")
_log.addFilter(_make_record_printable)


def log_note(message: str) -> None:
    """Log a note about the data that needs no action. The `wavefeed` command prints it too."""
    _log.warning(message, extra={"is_note": True})


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the line of the user's code that called wavefeed."""
    level = 1
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "wavefeed":
        frame = frame.f_back
        level += 1
    warnings.warn(printable(message), category, stacklevel=level)
