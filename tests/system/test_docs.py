"""Every code block of the manual and every example in a docstring runs, and prints what is shown."""

import doctest
import io
import re
import shlex
import tomllib
from contextlib import ExitStack, redirect_stdout
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest
from helpers import run_wavefeed, torchrun, write_shards
from manual import PAGES, PROJECT, blocks_of, is_as_shown, public_names

import wavefeed as wf
from benchmarks import servers
from wavefeed.demo.files import MANIFEST, write_demo

EXTRAS = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def start_store(stack, folder, monkeypatch):
    if not servers.WEED:
        pytest.skip("SeaweedFS is not installed")
    write_shards(folder / "demo/manifest.jsonl", 2)
    (folder / "server").mkdir()
    port, filesystem = stack.enter_context(servers.seaweed(folder / "server"))
    filesystem.put(str(folder / "demo/tar"), f"{servers.BUCKET}/train", recursive=True)
    for name, option in (("S3_KEY", "key"), ("S3_SECRET", "secret"), ("S3_URL", "endpoint_url")):
        monkeypatch.setenv(name, servers.s3_options(port)[option])


def printed_by_command(line):
    program, *arguments = shlex.split(line, comments=True)
    if program == "wavefeed":
        done = run_wavefeed(*arguments)
    elif program == "torchrun":
        done = torchrun(*arguments[1:])
    else:  # the commands that set the project up
        assert set(re.findall(r"\[(\w+)\]", line)) <= set(EXTRAS)
        assert re.sub(r"'\.\[\w+\]'", ".", line) in (PROJECT / ".ci/run").read_text()
        return ""
    assert done.returncode == 0, done.stderr
    return done.stdout


def printed_by_blocks(page, folder, monkeypatch):
    """Each block of a page, and what it has printed."""
    monkeypatch.chdir(folder)
    if not any("--copy-to demo" in block.code for block in blocks_of(page)):
        write_demo(folder / "demo")
    names = {"__name__": "__main__"}
    with patch.dict(import_module("fsspec.registry")._registry), ExitStack() as stack:  # a page registers a filesystem
        for block in blocks_of(page):
            if "S3_URL" in block.code:
                start_store(stack, folder, monkeypatch)
            if block.file:
                Path(block.file).write_text(block.code)
            elif block.language == "json":
                assert block.code in MANIFEST.read_text()
            elif block.language == "python":
                with redirect_stdout(io.StringIO()) as printed:
                    exec(block.code, names)
                yield block, printed.getvalue()
            else:
                assert block.language == "sh"
                yield block, "".join(map(printed_by_command, block.code.splitlines()))


@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=lambda page: page.name)
def test_the_blocks_of_a_page_run_in_turn(page, tmp_path, monkeypatch):
    wrong = [
        f"{block.code}\nprints:\n{printed}"
        for block, printed in printed_by_blocks(page, tmp_path, monkeypatch)
        if (block.shown is not None or block.language == "python") and not is_as_shown(printed, block.shown or "")
    ]
    assert not wrong, "\n".join(wrong)


DOCSTRINGS = {value.__doc__: name for name, value in public_names("wavefeed", wf) if ">>>" in (value.__doc__ or "")}


@pytest.mark.parametrize("docstring", DOCSTRINGS, ids=DOCSTRINGS.get)
def test_the_example_in_a_docstring(docstring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_demo(tmp_path / "demo")
    names = {"wf": wf, "__name__": "__main__"}
    test = doctest.DocTestParser().get_doctest(docstring, names, DOCSTRINGS[docstring], None, 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(test).failed == 0
