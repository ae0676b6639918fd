"""The `wavefeed` command. Each subcommand imports what it needs when it runs, so that --help is quick."""

import io
import logging
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

from wavefeed import __version__
from wavefeed.cli import bench, check, demo, ls, prepare, stats
from wavefeed.cli.printing import complain
from wavefeed.errors import Error, SettingError

_EXAMPLES: dict[Callable[..., None], list[str]] = {
    demo.demo: ["", "--copy-to demo"],
    ls.ls: ["train.jsonl", "train.jsonl --limit 2 --json"],
    stats.stats: ["train.jsonl --batch-seconds 200 --ranks 8", "recipe.yaml --batch-seconds 200 --steps 1000"],
    check.check: [
        "train.jsonl --deep --report report.html",
        "train.jsonl --against test.jsonl --write-clean clean.jsonl",
    ],
    prepare.prepare: ["train.jsonl fbank fbank/ --set n_mels=128"],
    prepare.pack: ["train.jsonl shards/ --codec flac"],
    bench.bench: ["train.jsonl"],
}

_app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command, _examples in _EXAMPLES.items():
    _lines = (f"  wavefeed {_command.__name__} {arguments}".rstrip() for arguments in _examples)
    _app.command(epilog="\n".join(["\b", "Examples:", *_lines]))(_command)  # \b keeps the lines apart


def _print_version(asked: bool) -> None:
    if asked:
        print(f"wavefeed {__version__}")
        raise typer.Exit


@_app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Fast, exact batches for speech and audio models. Exit status: 0 fine, 1 errors in the data, 2 wrong usage."""


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    complain("warning", str(message))


class _Notes(logging.Handler):
    """Prints the notes about the data. Each command shows the rest of the log in its own way."""

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "is_note", False):
            complain("note", record.getMessage())


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = _show_warning
    logging.getLogger("wavefeed").addHandler(_Notes())
    try:
        _app(prog_name="wavefeed")
    except Error as error:
        complain("error", str(error))
        sys.exit(2 if isinstance(error, SettingError) else 1)
