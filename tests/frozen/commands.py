"""The command line: its arguments and flags, and the keys of what it prints with --json."""

import contextlib
import io
import json
import runpy
import sys
import warnings
from unittest import mock

import typer
import typer.main

from .signatures import as_json, key_paths


def run(*arguments):
    """Run `python -m wavefeed` in this process, and give what it printed."""
    printed = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["wavefeed", *map(str, arguments)]),
        mock.patch.object(sys, "excepthook", sys.excepthook),  # typer replaces it
        warnings.catch_warnings(),
        contextlib.redirect_stdout(printed),
        contextlib.suppress(SystemExit),
    ):
        runpy.run_module("wavefeed", run_name="__main__")
    return printed.getvalue()


def commands():
    """The arguments and flags of each command. The app is caught as it starts, wherever it is defined."""
    with mock.patch.object(typer.Typer, "__call__", autospec=True) as start:
        run()
    group = typer.main.get_command(start.call_args.args[0])
    found = {"wavefeed": usage_of(group)}
    return found | {f"wavefeed {name}": usage_of(command) for name, command in group.commands.items()}


def usage_of(command):
    """A command's arguments in order, and its flags by each spelling."""
    arguments, flags = [], {}
    for parameter in command.params:
        facts = {"required": parameter.required, "default": as_json(parameter.default)}
        if parameter.param_type_name == "argument":
            arguments.append(facts | {"count": parameter.nargs})
        else:
            facts |= {"takes a value": not parameter.is_flag, "repeats": parameter.multiple}
            flags |= dict.fromkeys([*parameter.opts, *parameter.secondary_opts], facts)
    return {"arguments": arguments, "flags": flags}


def changes_in_usage(old, new):
    """How `new` would break a command line that `old` took. It may have more that is optional."""
    changes = [flag for flag, facts in old["flags"].items() if new["flags"].get(flag) != facts]
    changes += [flag for flag, facts in new["flags"].items() if facts["required"] and flag not in old["flags"]]
    count = len(old["arguments"])
    if new["arguments"][:count] != old["arguments"] or any(added["required"] for added in new["arguments"][count:]):
        changes.append("the arguments")
    return changes


def printed_keys(inputs):
    """The keys of each quick command's JSON."""
    manifest = inputs.folder / "for-commands.jsonl"
    rows = [{"id": row.id, "audio": row.path("audio"), "text": "", "speaker": "a"} for row in inputs.clips]
    inputs.opened(manifest.stem, rows)
    lines = {
        "ls": [manifest],
        "stats": [manifest, "--batch-seconds", 4],
        "check": [manifest],
        "pack": [manifest, inputs.folder / "packed-by-command", "--workers", 0],
    }
    return {name: key_paths(json.loads(run(name, *line, "--json"))) for name, line in lines.items()}
