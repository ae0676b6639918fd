"""The docs' examples run, and imports point one way."""

import re
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest
import soundfile
from helpers import make_corpus, noise

import wavefeed as wf

PROJECT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page", [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_the_examples_of_a_page_run_in_turn(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_corpus(tmp_path, [1.0, 1.5, 2.0])
    soundfile.write("a.flac", noise(2), 16_000)
    names = {"__name__": "__main__"}
    with patch.dict(import_module("fsspec.registry")._registry):  # a page registers a filesystem
        for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
            exec(block, names)
    for link in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists()


def test_no_folder_imports_from_one_below_it():
    table = (PROJECT / "docs/architecture.md").read_text()
    layers = re.findall(r"^\| `(\w+)/` \|", table, re.MULTILINE)
    package = PROJECT / "src/wavefeed"
    assert set(layers) == {path.parent.name for path in package.glob("*/__init__.py")}
    for place, layer in enumerate(layers):
        for source in (package / layer).rglob("*.py"):
            assert not set(re.findall(r"from wavefeed\.(\w+)", source.read_text())) & set(layers[place + 1 :]), source


def test_every_exported_name_exists():
    for module in (wf, wf.augment, wf.compat, wf.features, wf.tasks, wf.text):
        assert all(hasattr(module, name) for name in module.__all__)
