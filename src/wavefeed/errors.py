"""The errors that wavefeed raises, and the checks of settings that every part shares."""

import errno
import inspect
import logging
import math
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeGuard, TypeVar

_Raised = TypeVar("_Raised", bound=BaseException)

# A URL's login and its query. A password may hold a slash, but a port is no password.
_SECRETS = re.compile(
    r"""(?<=://)(?:[^\s/@:"']+:(?!\d+/)[^\s@"']*|[^\s/@"']+)@|(?<=\?)[^\s"'#<>|\\]*[^\s"'#<>|\\:,.)]"""
)
_URL = re.compile(r"""://[^\s"'<>]+""")
_OF_A_COMMAND = re.compile(r"""( (?:-H|--header|-u|--user|--password)[ =])(?:'[^']*'|"[^"]*"|\S+)""")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT)


def replace_secrets(text: str, replacement: Callable[[str], str]) -> str:
    """`text` with `replacement` applied to the login and the query of each URL in it."""
    return _URL.sub(lambda url: _SECRETS.sub(lambda secret: replacement(secret[0]), url[0]), text)


def redacted(text: str) -> str:
    """`text` with stars in place of the login and the query of each URL in it, and of curl's headers."""
    if "://" not in text:
        return text
    text = _OF_A_COMMAND.sub(r"\1***", text) if "curl " in text or "wget " in text else text
    return replace_secrets(text, lambda secret: "***@" if secret.endswith("@") else "***")


def fit_to_show(text: str) -> str:
    """`text` without secrets, and with control characters spelt out, as a terminal would obey them."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], redacted(text))


class Error(Exception):
    """Base of every error about data or settings. Its message says where, what, and what to do."""

    kind: str | None = None
    """The kind of finding that `wavefeed.check` makes of it."""

    def __init__(self, *arguments: object, kind: str | None = None) -> None:
        self.kind = kind
        super().__init__(*(fit_to_show(text) if isinstance(text, str) else text for text in arguments))


def copy_of(error: _Raised) -> _Raised:
    """An error of the same type, arguments and attributes. Its `__init__` is not called, as that may take anything."""
    return rebuilt(type(error), error.args, vars(error))


def rebuilt(kind: type[_Raised], arguments: tuple[Any, ...], attributes: dict[str, Any]) -> _Raised:
    """An error from its parts."""
    error = kind.__new__(kind, *arguments)
    error.args = arguments
    vars(error).update(attributes)
    return error


class SettingError(Error, ValueError):
    """The caller asked for something that cannot be done, whatever the data."""


class RunError(Error):
    """The machine or a store is at fault, and no row is. So no row is ever skipped for it."""


def is_fault_of_the_run(error: BaseException) -> bool:
    """Whether a good row could have met this error too."""
    return isinstance(error, RunError | MemoryError) or (isinstance(error, OSError) and error.errno in _SHORTAGES)


class ColumnError(Error, KeyError):
    """A column or a row was asked for by a name that the corpus does not have."""

    __str__ = Exception.__str__  # KeyError would print the message's repr


def is_list(value: object) -> TypeGuard[Sequence[Any]]:
    """Whether a setting is a list, a tuple or any other sequence but text, such as one from Hydra."""
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)


def as_list_or_dict(value: object) -> list[Any] | dict[Any, Any]:
    """For `json.dumps` as `default=`: any other sequence or mapping, such as one from Hydra, as a plain one."""
    if isinstance(value, Mapping):
        return dict(value)
    if is_list(value):
        return list(value)
    raise SettingError(f"expected text, numbers, or lists or dicts of those, not {type(value).__name__}.")


def whole_number(name: str, value: object, *, least: int) -> int:
    """Return the setting `name` as an int, refusing anything but a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise SettingError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def real_number(name: str, value: object, *, least: float = -math.inf, above: float = -math.inf) -> float:
    """Return the setting `name` as a float, refusing anything but a finite number within the bound given."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if math.isfinite(number) and number >= least and number > above:
        return number
    bound = ""
    if least > -math.inf:
        bound = f" of at least {least:g}"
    elif above > -math.inf:
        bound = f" above {above:g}"
    raise SettingError(f"{name} must be a finite number{bound}, not {value!r}.")


def share(name: str, value: object) -> float:
    """Return the setting `name` as a float, refusing anything but a number from 0 to 1."""
    number = real_number(name, value, least=0)
    if number > 1:
        raise SettingError(f"{name} must be from 0 to 1, not {value!r}.")
    return number


def one_of(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a setting that is not among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise SettingError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def says_skip(on_error: str | None) -> bool | None:
    """Check an optional `on_error`, and return whether it is "skip". None leaves the choice to the corpus."""
    if on_error is None:
        return None
    one_of("on_error", on_error, ("raise", "skip"))
    return on_error == "skip"


def _with_text_fit_to_show(record: logging.LogRecord) -> bool:
    record.msg, record.args = fit_to_show(record.getMessage()), ()
    return True


_log = logging.getLogger("wavefeed")
_log.addFilter(_with_text_fit_to_show)


def log_note(message: str) -> None:
    """Log something about the data that needs no action. The command prints it too."""
    _log.warning(message, extra={"is_note": True})


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Give a warning at the line of the user's code that led here, however many calls of ours lie between."""
    level = 1
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "wavefeed":
        frame = frame.f_back
        level += 1
    warnings.warn(fit_to_show(message), category, stacklevel=level)
