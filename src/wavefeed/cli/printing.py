"""Printing in which the data's own text stays text: no markup or control code in it takes effect."""

import json
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from wavefeed.cli.flags import with_flags
from wavefeed.shown_text import visible


def complain(kind: str, message: str) -> None:
    """Print an error, a warning or a note to stderr, with flags in place of Python's options."""
    text = "\n".join(visible(line) for line in with_flags(message).split("\n"))
    print(f"{kind}: {text}", file=sys.stderr)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, right: Sequence[str] = ()) -> None:
    """Print a table, whose long cells wrap on a terminal. In a pipe or a file, each row is one line."""
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(visible(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 100_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
