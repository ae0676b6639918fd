"""The manual's pages, their code blocks, and the public names."""

import inspect
import re
from pathlib import Path
from typing import NamedTuple

PROJECT = Path(__file__).parents[1]
PAGES = [
    PROJECT / "README.md",
    PROJECT / "CONTRIBUTING.md",
    PROJECT / "benchmarks/README.md",
    *sorted(PROJECT.glob("docs/**/*.md")),
]
_BLOCK = re.compile(r'```(\w*)(?: title="(.*?)")?\n(.*?)```\n(?:\n```text\n(.*?)```\n)?', re.DOTALL)


class Block(NamedTuple):
    language: str
    file: str | None
    code: str
    shown: str | None
    """What the page says that it prints."""


def blocks_of(page):
    return [Block(*found.groups()) for found in _BLOCK.finditer(page.read_text())]


def public_names(name, value):
    yield name, value
    if inspect.ismodule(value):
        for member_name in value.__all__:
            yield from public_names(f"{name}.{member_name}", getattr(value, member_name))
    elif inspect.isclass(value):
        for member_name, member in inspect.getmembers(value):
            owner = (
                next(base for base in value.__mro__ if member_name in vars(base))
                if not member_name.startswith("_")
                else object
            )
            if owner.__module__.startswith("wavefeed") and (inspect.isroutine(member) or isinstance(member, property)):
                yield f"{name}.{member_name}", member


def is_as_shown(printed, shown):
    """`...` stands for anything, and the amount of white space does not count."""
    pattern = ".*".join(map(re.escape, (" ".join(part.split()) for part in shown.split("..."))))
    return re.fullmatch(pattern, " ".join(printed.split())) is not None
