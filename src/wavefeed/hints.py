"""Help for first guesses: the names that other libraries use, and misspellings of ours."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from functools import wraps
from typing import Any, TypeVar, cast

from wavefeed.errors import SettingError

_Function = TypeVar("_Function", bound=Callable[..., Any])


class UnknownOption(SettingError, TypeError):
    """A keyword that the function does not take."""


def nearest(name: object, names: Iterable[str]) -> str:
    """A sentence that asks whether one of `names` was meant, after a space. It is empty if none is like `name`."""
    by_lower = {own.lower(): own for own in names}
    close = get_close_matches(str(name).lower(), by_lower, n=1)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def with_hints(hints: Mapping[str, str]) -> Callable[[_Function], _Function]:
    """Make a function answer a keyword that it lacks with the sentence in `hints`, or with the nearest that it has."""

    def decorate(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters
        names = [name for name, own in parameters.items() if own.kind != own.POSITIONAL_ONLY and name != "self"]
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
