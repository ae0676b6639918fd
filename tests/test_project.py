"""Imports point one way, and exported names exist."""

import re
from pathlib import Path

import wavefeed as wf

PROJECT = Path(__file__).parents[1]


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
