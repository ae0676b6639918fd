"""Hints for wrong option names: names that other libraries use, and misspellings."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from functools import wraps
from typing import Any, TypeVar, cast

from wavefeed.errors import SettingError

_Function = TypeVar("_Function", bound=Callable[..., Any])


class UnknownOption(SettingError, TypeError):
    """A keyword argument that the function does not take."""


def nearest(name: object, names: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the closest of `names`, or "" if none is similar to `name`."""
    by_lower = {known.lower(): known for known in names}
    close = get_close_matches(str(name).lower(), by_lower, n=1)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def with_hints(hints: Mapping[str, str]) -> Callable[[_Function], _Function]:
    """Make a function reject an unknown keyword with its sentence in `hints`, or else with the closest valid name."""

    def decorate(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters
        names = [
            name
            for name, parameter in parameters.items()
            if parameter.kind != parameter.POSITIONAL_ONLY and name != "self"
        ]
        title = function.__qualname__.removesuffix(".__init__")

        @wraps(function)
        def hinting(*arguments: Any, **options: Any) -> Any:
            for name in options:
                if name not in names:
                    hint = f" {hints[name]}" if name in hints else nearest(name, names)
                    raise UnknownOption(f"{title} has no option {name}=.{hint or ' It has ' + ', '.join(names) + '.'}")
            return function(*arguments, **options)

        return cast(_Function, hinting)

    return decorate
