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
from wavefeed.cli.descriptions import described
from wavefeed.cli.printing import complain
from wavefeed.errors import Error, SettingError

# For each command: the functions whose docstrings describe its flags, and its examples.
_COMMANDS: dict[Callable[..., None], tuple[list[str], list[str]]] = {
    demo.demo: ([], ["", "--copy-to demo"]),
    ls.ls: (["open"], ["train.jsonl", "train.jsonl --limit 2 --json"]),
    stats.stats: (
        ["mix", "Loader", "open"],
        ["train.jsonl --batch-seconds 200 --ranks 8", "recipe.yaml --batch-seconds 200 --steps 1000"],
    ),
    check.check: (
        ["check", "open"],
        ["train.jsonl --deep --report report.html", "train.jsonl --against test.jsonl --write-clean clean.jsonl"],
    ),
    prepare.prepare: (["prepare", "open"], ["train.jsonl fbank fbank/ --set n_mels=128"]),
    prepare.pack: (["pack", "open"], ["train.jsonl shards/ --codec flac"]),
    bench.bench: (["open", "Loader"], ["train.jsonl"]),
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command, (_functions, _examples) in _COMMANDS.items():
    _lines = (f"  wavefeed {_command.__name__} {arguments}".rstrip() for arguments in _examples)
    app.command(epilog="\n".join(["\b", "Examples:", *_lines]))(described(_command, _functions))  # \b: do not wrap


def _print_version(asked: bool) -> None:
    if asked:
        print(f"wavefeed {__version__}")
        raise typer.Exit


@app.callback()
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
        app(prog_name="wavefeed")
    except Error as error:
        complain("error", str(error))
        sys.exit(2 if isinstance(error, SettingError) else 1)
