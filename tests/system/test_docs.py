"""Every code block of the manual runs, and prints what the manual shows."""

import io
import json
import shlex
from contextlib import ExitStack, redirect_stdout
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import soundfile
from helpers import noise, run_wavefeed, torchrun, write_jsonl, write_shards
from manual import PAGES, PROJECT, blocks_of, is_as_shown

import wavefeed as wf
from benchmarks import servers
from wavefeed.demo import copied_to


def start_store(stack, folder, monkeypatch):
    if not servers.WEED:
        pytest.skip("SeaweedFS is not installed")
    write_shards(folder / "train.jsonl", 2)
    (folder / "server").mkdir()
    port, filesystem = stack.enter_context(servers.seaweed(folder / "server"))
    filesystem.put(str(folder / "tar"), f"{servers.BUCKET}/train", recursive=True)
    for name, option in (("S3_KEY", "key"), ("S3_SECRET", "secret"), ("S3_URL", "endpoint_url")):
        monkeypatch.setenv(name, servers.s3_options(port)[option])


def write_inputs(folder):
    """The demo corpus under the names that the manual uses, and its first clips as a long talk."""
    rows = list(map(json.loads, copied_to(folder).read_text().splitlines()))
    for name, own in {"train": rows, "read": rows[:72], "calls": rows[72:], "test": rows[:3]}.items():
        write_jsonl(folder / f"{name}.jsonl", own)
    soundfile.write(folder / "a.flac", noise(2), 16_000)
    talk = np.zeros(50 * 16_000, np.float32)
    cues = []
    for number, row in enumerate(wf.open(folder / "train.jsonl").filter(max_seconds=4)[:10]):
        samples = row.audio(16_000)
        talk[5 * number * 16_000 :][: len(samples)] = samples
        times = (f"00:00:{seconds:06.3f}".replace(".", ",") for seconds in (5 * number, 5 * number + row.duration))
        cues.append(f"{number + 1}\n{' --> '.join(times)}\n{row['text']}\n")
    (folder / "talks").mkdir()
    soundfile.write(folder / "talks/a.mp3", talk, 16_000)
    (folder / "talks/a.srt").write_text("\n".join(cues))
    (folder / "recordings").mkdir()
    for number, half in enumerate(np.split(talk, 2)):
        soundfile.write(folder / f"recordings/{number}.flac", half, 16_000)


def printed_by_command(line):
    program, *arguments = shlex.split(line, comments=True)
    if program == "wavefeed":
        done = run_wavefeed(*arguments)
    elif program == "torchrun":
        done = torchrun(*arguments[1:])
    else:  # the commands that set the project up
        assert line.partition("#")[0].strip() in (PROJECT / ".ci/run").read_text()
        return ""
    assert done.returncode == 0, done.stderr
    return done.stdout


def printed_by_blocks(page, folder, monkeypatch):
    """Each block of a page, and what it has printed."""
    monkeypatch.chdir(folder)
    write_inputs(folder)
    names = {"__name__": "__main__"}
    with patch.dict(import_module("fsspec.registry")._registry), ExitStack() as stack:  # a page registers a filesystem
        for block in blocks_of(page):
            if "S3_URL" in block.code:
                start_store(stack, folder, monkeypatch)
            if block.file:
                Path(block.file).write_text(block.code)
            elif block.language == "python":
                with redirect_stdout(io.StringIO()) as printed:
                    exec(block.code, names)
                yield block, printed.getvalue()
            else:
                assert block.language == "sh"
                yield block, "".join(map(printed_by_command, block.code.splitlines()))


@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=lambda page: page.name)
def test_the_blocks_of_a_page_run_in_turn(page, tmp_path, monkeypatch):
    for block, printed in printed_by_blocks(page, tmp_path, monkeypatch):
        if block.shown is not None or block.language == "python":
            assert is_as_shown(printed, block.shown or ""), f"{block.code}\nprints:\n{printed}"
