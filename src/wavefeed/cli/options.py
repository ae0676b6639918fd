"""The arguments that several commands share."""

from typing import Annotated, Any

import typer

from wavefeed.errors import SettingError

Manifest = Annotated[str, typer.Argument(metavar="CORPUS", help="A manifest, folder, URL or quoted glob.")]
Root = Annotated[str | None, typer.Option(metavar="FOLDER", help="Where relative audio paths start from.")]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="ROLE=NAME", help="A column's name, as in audio=clip. May be repeated."),
]
Format = Annotated[str | None, typer.Option(metavar="NAME", help="The manifest's format, if it is not recognised.")]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="The manifest's text encoding.")]
Storage = Annotated[
    list[str] | None,
    typer.Option(
        "--storage-option", metavar="NAME=VALUE", help="For the filesystem, as in anon=true. May be repeated."
    ),
]
Commands = Annotated[bool, typer.Option("--allow-commands", help="Run the manifest's shell commands.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def open_options(
    root: str | None,
    columns: list[str] | None,
    format: str | None,
    encoding: str,
    storage: list[str] | None,
    allow_commands: bool,
) -> dict[str, Any]:
    """The same for `wavefeed.open`."""
    choices = {role: name or None for role, name in _pairs("--column takes ROLE=NAME, or ROLE= for no column", columns)}
    options = {
        name: {"true": True, "false": False}.get(value.lower(), value)
        for name, value in _pairs("--storage-option takes NAME=VALUE", storage)
    }
    return {
        "root": root,
        "columns": choices,
        "format": format,
        "encoding": encoding,
        "storage_options": options,
        "allow_commands": allow_commands,
    }


def _pairs(usage: str, given: list[str] | None) -> list[tuple[str, str]]:
    if not all("=" in pair for pair in given or ()):
        raise SettingError(f"{usage}.")
    return [pair.partition("=")[::2] for pair in given or ()]
