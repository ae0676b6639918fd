"""Takes each flag's help from the docstring of the Python option that it stands for."""

import ast
import inspect
import re
from collections.abc import Callable, Sequence
from copy import copy
from functools import cache, wraps
from importlib.resources import files
from typing import Annotated, Any, get_args

from typer.models import OptionInfo

from wavefeed.cli.flags import use_flags, with_flags

_DEFINED_IN = {
    "open": "corpus/open.py",
    "mix": "corpus/mix.py",
    "check": "checks/check.py",
    "prepare": "preparation/prepare.py",
    "pack": "preparation/pack.py",
    "Loader": "loader/loader.py",
}


def described(command: Callable[..., None], functions: Sequence[str]) -> Callable[..., None]:
    """Return the command with help for each flag that has none, and with messages that name its flags.

    Such a flag's parameter has the name of an option of one of `functions`. The first that has it describes it.
    """
    signature = inspect.signature(command)
    declared = {name: get_args(parameter.annotation) for name, parameter in signature.parameters.items()}
    options = {name: info for name, (_, info) in declared.items() if isinstance(info, OptionInfo)}
    # In `Annotated`, Typer keeps a flag's first spelling as `default`.
    flags = {
        name: info.default if isinstance(info.default, str) else f"--{name.replace('_', '-')}"
        for name, info in options.items()
    }
    sentences = {name: text for function in reversed(functions) for name, text in _first_sentences(function).items()}
    sentences["storage_options"] = _first_sentences("open")["storage_options"]  # the output's have another flag
    parameters = dict(signature.parameters)
    for name, info in options.items():
        if info.help is None:
            kind, helped = declared[name][0], copy(info)
            repeats = " May be repeated." if str(kind).startswith("list[") else ""
            helped.help = with_flags(sentences[name], flags).replace("`", "") + repeats
            parameters[name] = parameters[name].replace(annotation=Annotated[kind, helped])

    @wraps(command)
    def run(**given: Any) -> None:
        use_flags(flags)
        command(**given)

    return with_parameters(run, list(parameters.values()))


def with_parameters(command: Callable[..., None], parameters: list[inspect.Parameter]) -> Callable[..., None]:
    """Give a command the parameters from which Typer makes its arguments and flags."""
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


@cache
def _first_sentences(function: str) -> dict[str, str]:
    """Return the first sentence about each argument. The source is parsed, because importing it can take seconds."""
    module = ast.parse(files("wavefeed").joinpath(_DEFINED_IN[function]).read_bytes())
    definitions = (node for node in module.body if isinstance(node, ast.FunctionDef | ast.ClassDef))
    docstring = next(ast.get_docstring(node) for node in definitions if node.name == function) or ""
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", docstring.partition("\nArgs:\n")[2], re.MULTILINE)
    return {name: re.split(r"(?<=\.) (?=[A-Z`])", " ".join(text.split()))[0] for name, text in entries}
