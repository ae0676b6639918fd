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

from wavefeed.errors import SettingError, one_of

Manifest = Annotated[str, typer.Argument(metavar="CORPUS", help="A manifest, recipe, folder, URL or quoted glob.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Engine = Annotated[str, typer.Option(metavar="local|ray", help="Local processes, or the running Ray cluster.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Of the features, as in n_mels=128 or lfr=7,6.")
]

_BOOLEANS = {"true": True, "false": False}


def opening(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags of `wavefeed.open` to a command, which receives them as one argument, `options`."""
    signature = inspect.signature(command)
    shared = inspect.signature(_open_options).parameters

    @wraps(command)
    def with_flags(**given: Any) -> None:
        flags = {name: given.pop(name) for name in shared}
        command(options=_open_options(**flags), **given)

    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "options"]
    parameters.extend(shared.values())
    with_flags.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def _open_options(
    root: Annotated[str | None, typer.Option(metavar="FOLDER", help="Where relative audio paths start from.")] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option("--column", metavar="ROLE=NAME", help="A column's name, as in audio=clip. May be repeated."),
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The manifest's format, if it is not recognised; or your own, as MODULE:FUNCTION."
        ),
    ] = None,
    annotations: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="RTTM, STM, CTM, UEM or subtitles for the audio. May be repeated."),
    ] = None,
    transcripts: Annotated[
        str | None, typer.Option(metavar="PATH", help="Lines of an id and its text, or a folder of NAME.txt.")
    ] = None,
    time_rate: Annotated[float, typer.Option(metavar="N", help="The units of its times in a second.")] = 1.0,
    config: Annotated[str | None, typer.Option(metavar="NAME", help="That of a dataset on the hub.")] = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Take only this split, such as train.")] = None,
    layouts: Annotated[bool, typer.Option(help="Read a known public corpus as such.")] = True,
    refresh: Annotated[bool, typer.Option("--refresh", help="Forget its cached index and durations.")] = False,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="The manifest's text encoding.")] = "utf-8",
    on_error: Annotated[str, typer.Option(metavar="raise|skip", help="With skip, go on without bad rows.")] = "raise",
    storage: Annotated[
        list[str] | None,
        typer.Option(
            "--storage-option", metavar="NAME=VALUE", help="For the filesystem, as in anon=true. May be repeated."
        ),
    ] = None,
    allow_commands: Annotated[
        bool, typer.Option("--allow-commands", help="Run the manifest's shell commands.")
    ] = False,
) -> dict[str, Any]:
    """Return the keyword arguments for `wavefeed.open`. This signature declares their flags."""
    choices = {role: name or None for role, name in _pairs("--column takes ROLE=NAME, or ROLE= for no column", columns)}
    return {
        "root": root,
        "columns": choices,
        "format": imported(format) if format and ":" in format else format,
        "annotations": annotations or None,
        "transcripts": transcripts,
        "time_rate": time_rate,
        "config": config,
        "split": split,
        "layouts": layouts,
        "refresh": refresh,
        "encoding": encoding,
        "on_error": on_error,
        "storage_options": storage_options(storage),
        "allow_commands": allow_commands,
    }


def imported(name: str) -> Any:
    """Import the function that MODULE:FUNCTION names. The module may be in the working folder."""
    module, _, function = name.partition(":")
    sys.path.append(os.getcwd())
    try:
        return getattr(import_module(module.removesuffix(".py")), function)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise SettingError(f"{name} is not a function that can be imported from here: {error}.") from None


def storage_options(given: list[str] | None) -> dict[str, Any]:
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
