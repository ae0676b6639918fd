"""The arguments that several commands share."""

import inspect
import json
import os
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Annotated, Any

import typer

from wavefeed.cli.descriptions import with_parameters
from wavefeed.errors import SettingError, one_of

Manifest = Annotated[str, typer.Argument(metavar="CORPUS", help="A manifest, recipe, folder, URL or quoted glob.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Engine = Annotated[str, typer.Option(metavar="local|ray")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="An option of the features, as in n_mels=128 or lfr=7,6."),
]

_BOOLEANS = {"true": True, "false": False}


def opening(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags of `wavefeed.open` to a command, which receives them as one argument, `options`."""
    signature = inspect.signature(command)
    shared = inspect.signature(_open_options).parameters

    @wraps(command)
    def run(**given: Any) -> None:
        flags = {name: given.pop(name) for name in shared}
        command(options=_open_options(**flags), **given)

    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "options"]
    return with_parameters(run, [*parameters, *shared.values()])


def _open_options(
    root: Annotated[str | None, typer.Option(metavar="FOLDER")] = None,
    columns: Annotated[list[str] | None, typer.Option("--column", metavar="ROLE=NAME")] = None,
    format: Annotated[str | None, typer.Option(metavar="NAME|MODULE:FUNCTION")] = None,
    annotations: Annotated[list[str] | None, typer.Option(metavar="PATH")] = None,
    transcripts: Annotated[str | None, typer.Option(metavar="PATH")] = None,
    time_rate: Annotated[float, typer.Option(metavar="N")] = 1.0,
    config: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    split: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    layouts: Annotated[bool, typer.Option()] = True,
    refresh: Annotated[bool, typer.Option("--refresh")] = False,
    encoding: Annotated[str, typer.Option(metavar="NAME")] = "utf-8",
    on_error: Annotated[str, typer.Option(metavar="raise|skip")] = "raise",
    allow_commands: Annotated[bool, typer.Option("--allow-commands")] = False,
    storage_options: Annotated[list[str] | None, typer.Option("--storage-option", metavar="NAME=VALUE")] = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS")] = None,
    retries: Annotated[int | None, typer.Option(metavar="N")] = None,
    patience: Annotated[float | None, typer.Option(metavar="SECONDS")] = None,
    cache_gb: Annotated[float | None, typer.Option(metavar="GB")] = None,
) -> dict[str, Any]:
    """Return the keyword arguments for `wavefeed.open`. This signature declares their flags."""
    given = {name: value for name, value in locals().items() if value is not None}
    choices = _pairs("--column takes ROLE=NAME, or ROLE= for no column", columns)
    return given | {
        "columns": {role: name or None for role, name in choices},
        "format": imported(format) if format and ":" in format else format,
        "annotations": annotations or None,
        "storage_options": parsed_storage_options(storage_options),
    }


def imported(name: str) -> Any:
    """Import the function that MODULE:FUNCTION names. The module may be in the working folder."""
    module, _, function = name.partition(":")
    sys.path.append(os.getcwd())
    try:
        return getattr(import_module(module.removesuffix(".py")), function)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise SettingError(f"{name} is not a function that can be imported from here: {error}.") from None


def parsed_storage_options(given: list[str] | None) -> dict[str, Any]:
    pairs = _pairs("--storage-option takes NAME=VALUE", given)
    return {name: _BOOLEANS.get(value.lower(), value) for name, value in pairs}


def extractor(name: str | None, settings: list[str] | None) -> Any:
    """Return the feature extractor of this name with the values of --set, or None without a name."""
    from wavefeed.features.named import EXTRACTORS

    if name is None:
        if settings:
            raise SettingError(f"--set applies only to features: {', '.join(EXTRACTORS)}. Remove it.")
        return None
    one_of("the features", name, EXTRACTORS)
    values = {key: _value(text) for key, text in _pairs("--set takes NAME=VALUE", settings)}
    try:
        return EXTRACTORS[name](**values)
    except TypeError as error:
        raise SettingError(f"--set does not fit {name}: {error}.") from None


def _value(text: str) -> Any:
    """Parse a value of --set: a number, a list of numbers, true, false or null; or else keep the text."""
    items = text.strip("()[]").lower().replace("none", "null")
    try:
        values = json.loads(f"[{items}]")
    except ValueError:
        return text
    return values[0] if len(values) == 1 else values


def _pairs(usage: str, given: list[str] | None) -> list[tuple[str, str]]:
    """Split each NAME=VALUE. `usage` begins the error for one without an equals sign."""
    pairs = []
    for pair in given or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise SettingError(f"{usage}.")
        pairs.append((name, value))
    return pairs
