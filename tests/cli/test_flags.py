"""The commands' flags follow from the Python options, and the commands' messages name flags."""

import inspect
import json
import re
import shlex

import pytest
import typer.main
from command import wavefeed
from helpers import make_corpus, write_jsonl

import wavefeed as wf
from wavefeed.cli import app
from wavefeed.cli.flags import with_flags

COMMANDS = typer.main.get_command(app).commands
FLAGS = {"root": "--root", "columns": "--column", "on_error": "--on-error", "layouts": "--layouts"}
FLAGS |= {"time_rate": "--time-rate", "refresh": "--refresh", "annotations": "--annotations"}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ('Fix it, or pass on_error="skip".', "Fix it, or pass --on-error skip."),
        ("Pass root=. Or pass root=FOLDER", "Pass --root. Or pass --root FOLDER"),
        (
            "The row's audio needs time_rate=16_000, or refresh=True.",
            "The row's audio needs --time-rate 16000, or --refresh.",
        ),
        ("Pass `layouts=False`.", "Pass `--no-layouts`."),
        ("Pass columns={'text': 'my words', 'duration': None}.", "Pass --column 'text=my words' --column duration=."),
        ('Pass columns={"audio": NAME}.', "Pass --column audio=NAME."),
        ('Pass annotations=["a.rttm", "$b.uem"].', "Pass --annotations a.rttm --annotations '$b.uem'."),
        ("on_error must be one of 'raise', 'skip'.", "--on-error must be one of 'raise', 'skip'."),
    ],
)
def test_an_option_becomes_its_flag(message, expected):
    assert with_flags(message, FLAGS) == expected


@pytest.mark.parametrize(
    "message",
    [
        "row 'pass root= to it': it has no transcript.",
        "root=a/b.wav is missing, and so is /data/root=/c.wav.",
        'Use corpus.windows(30, on_error="skip").',
        "Pass batch_tokens=100.",
        "The root must be a folder.",
    ],
)
def test_users_text_and_python_calls_stay(message):
    assert with_flags(message, FLAGS) == message


def test_the_advice_of_a_command_works_as_typed(tmp_path):
    make_corpus(tmp_path / "clips", [0.5])
    manifest = write_jsonl(tmp_path / "m.jsonl", [{"audio": "0.wav", "text": "hello", "duration": 9}])
    (missing,) = json.loads(wavefeed("check", manifest, "--json", status=1).stdout)["findings"]
    assert ("--root" in missing["remedy"], "root=" in missing["message"] + missing["remedy"]) == (True, False)
    arguments = ["check", manifest, "--root", tmp_path / "clips"]
    printed = wavefeed(*arguments, "--report", tmp_path / "out.html", status=1).stdout
    assert "columns=" not in printed + (tmp_path / "out.html").read_text()
    advice = re.search(r"--column \w+=", printed)[0]
    assert "1 of 1 rows can be used" in wavefeed(*arguments, *shlex.split(advice)).stdout
    assert "root=" in wf.check(manifest).findings[0].remedy


def test_every_option_of_open_is_a_flag_with_the_help_of_its_docstring():
    options = set(inspect.signature(wf.open).parameters) - {"path", "engine"}
    for name in COMMANDS.keys() - {"demo"}:
        assert options <= {parameter.name for parameter in COMMANDS[name].params}
    (patience,) = (parameter for parameter in COMMANDS["ls"].params if parameter.name == "patience")
    assert f"patience: {patience.help}\n" in wf.open.__doc__
    (storage,) = (parameter for parameter in COMMANDS["pack"].params if parameter.name == "storage_options")
    assert "output" not in storage.help
    assert [flag.name for command in COMMANDS.values() for flag in command.params if not flag.help] == []


def test_the_demo_writes_its_files_again_but_replaces_no_other(tmp_path):
    for _ in range(2):
        wavefeed("demo", "--copy-to", tmp_path)
    assert [len(wf.open(tmp_path / name)) for name in ("read.jsonl", "calls.jsonl", "talks")] == [72, 24, 1]
    (tmp_path / "test.jsonl").write_text("mine")
    assert "test.jsonl already exists" in wavefeed("demo", "--copy-to", tmp_path, status=2).stderr
    assert (tmp_path / "test.jsonl").read_text() == "mine"
