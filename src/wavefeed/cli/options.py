"""The arguments that several commands share."""

from typing import TYPE_CHECKING, Annotated

import typer

import wavefeed
from wavefeed.errors import SettingError

if TYPE_CHECKING:
    from wavefeed import Corpus

Manifest = Annotated[str, typer.Argument(metavar="CORPUS", help="A manifest, or the folder that holds it.")]
Root = Annotated[str | None, typer.Option(metavar="FOLDER", help="Where relative audio paths start from.")]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="ROLE=NAME", help="A column's name, as in audio=clip. May be repeated."),
]
Format = Annotated[str | None, typer.Option(metavar="NAME", help="The manifest's format, if it is not recognised.")]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="The manifest's text encoding.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def open_corpus(path: str, root: str | None, columns: list[str] | None, format: str | None, encoding: str) -> "Corpus":
    choices = {}
    for column in columns or []:
        role, equals, name = column.partition("=")
        if not equals:
            raise SettingError(f"--column takes ROLE=NAME, or ROLE= for no column, not {column!r}.")
        choices[role] = name or None
    return wavefeed.open(path, root=root, columns=choices, format=format, encoding=encoding)
