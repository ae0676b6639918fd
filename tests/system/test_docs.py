"""Every code block of the docs runs."""

import json
import re
import shlex
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest
import soundfile
from helpers import make_corpus, noise, run_wavefeed, write_jsonl, write_shards

from benchmarks import servers

PROJECT = Path(__file__).parents[2]
PAGES = pytest.mark.parametrize(
    "page", [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))], ids=lambda page: page.name
)


def start_store(stack, folder, monkeypatch):
    if not servers.WEED:
        pytest.skip("SeaweedFS is not installed")
    write_shards(folder / "train.jsonl", 2)
    (folder / "server").mkdir()
    port, filesystem = stack.enter_context(servers.seaweed(folder / "server"))
    filesystem.put(str(folder / "tar"), f"{servers.BUCKET}/train", recursive=True)
    for name, option in (("S3_KEY", "key"), ("S3_SECRET", "secret"), ("S3_URL", "endpoint_url")):
        monkeypatch.setenv(name, servers.s3_options(port)[option])


@PAGES
def test_the_blocks_of_a_page_run_in_turn(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = make_corpus(tmp_path, [1.0, 1.5, 2.0]).read_text().splitlines()
    for name in ("train", "test", "read", "calls"):
        write_jsonl(tmp_path / f"{name}.jsonl", [json.loads(line) | {"caption": "A calm voice."} for line in lines])
    soundfile.write("a.flac", noise(2), 16_000)
    Path("talks").mkdir()
    soundfile.write("talks/a.mp3", noise(6), 16_000)
    Path("talks/a.srt").write_text("1\n00:00:01,000 --> 00:00:02,500\nHello.\n")
    names = {"__name__": "__main__"}
    with patch.dict(import_module("fsspec.registry")._registry), ExitStack() as stack:  # a page registers a filesystem
        for language, block in re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL):
            assert language in ("python", "sh")
            if "S3_URL" in block:
                start_store(stack, tmp_path, monkeypatch)
            if language == "python":
                exec(block, names)
            for words in (shlex.split(line, comments=True) for line in block.splitlines() if language == "sh"):
                if words[0] == "wavefeed":
                    done = run_wavefeed(*words[1:])
                    assert done.returncode == 0, done.stderr
                else:  # the commands that set the project up
                    assert " ".join(words) in (PROJECT / ".ci/run").read_text()
