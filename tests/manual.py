"""The manual's pages, and their code blocks."""

import re
from pathlib import Path
from typing import NamedTuple

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", PROJECT / "CONTRIBUTING.md", *sorted(PROJECT.glob("docs/**/*.md"))]
_BLOCK = re.compile(r'```(\w*)(?: title="(.*?)")?\n(.*?)```\n(?:\n```text\n(.*?)```\n)?', re.DOTALL)


class Block(NamedTuple):
    language: str
    file: str | None
    code: str
    shown: str | None
    """What the page says that it prints."""


def blocks_of(page):
    return [Block(*found.groups()) for found in _BLOCK.finditer(page.read_text())]


def is_as_shown(printed, shown):
    """`...` stands for anything, and the amount of white space does not count."""
    pattern = ".*".join(map(re.escape, (" ".join(part.split()) for part in shown.split("..."))))
    return re.fullmatch(pattern, " ".join(printed.split())) is not None
