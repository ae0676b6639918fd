"""A rerun of `prepare` never returns the results of another function."""

import argparse
import functools
import importlib
import re
import sys
import threading

import numpy as np
import pytest
import torch
from helpers import logged

import wavefeed as wf


def with_layer(n, folder):
    layer = torch.nn.AvgPool1d(n)
    return lambda row: {"value": layer(torch.ones(1, 8)).shape[1]}


def with_pattern(n, folder):
    pattern = re.compile(str(n))
    return lambda row: {"value": pattern.sub("", "12")}


def with_arguments(n, folder):
    arguments = argparse.Namespace(hop=n)
    return lambda row: {"value": arguments.hop}


def with_class_constant(n, folder):
    class Counter:
        HOP = n

        def __call__(self, row):
            return {"value": self.HOP}

    return Counter()


def with_cached_helper(n, folder):
    helper = functools.cache(lambda: n)
    return lambda row: {"value": helper()}


def with_large_array(n, folder):
    table = np.zeros(100_000)
    table[50_000] = n
    return functools.partial(lambda table, row: {"value": float(table.sum())}, table)


def with_own_module(n, folder):
    (folder / "own_helpers.py").write_text(f"def hop():\n    return {'1' * n}\n")
    sys.modules.pop("own_helpers", None)
    importlib.invalidate_caches()
    own_helpers = importlib.import_module("own_helpers")
    return lambda row: {"value": own_helpers.hop()}


def with_import_inside(n, folder):
    with_own_module(n, folder)

    def function(row):
        from own_helpers import hop

        return {"value": hop()}

    return function


@pytest.mark.parametrize("make", [own for name, own in list(globals().items()) if name.startswith("with_")])
def test_the_same_function_continues_and_an_edit_is_refused(tmp_path, manifest, monkeypatch, make):
    monkeypatch.syspath_prepend(tmp_path)
    corpus = wf.open(manifest)[:1]
    values = [wf.prepare(corpus, make(1, tmp_path), tmp_path / "out", workers=0)[0]["value"] for _ in range(2)]
    assert values[0] == values[1] != make(2, tmp_path)(corpus[0])["value"]
    with pytest.raises(wf.Error, match="version"):
        wf.prepare(corpus, make(2, tmp_path), tmp_path / "out", workers=0)


def test_what_cannot_be_fingerprinted_needs_a_version_and_the_remedy_works(tmp_path, manifest):
    lock = threading.Lock()
    calls = tmp_path / "calls"

    def function(row):
        with lock, calls.open("a") as file:
            file.write("x")
        return {"value": 1}

    run = functools.partial(wf.prepare, wf.open(manifest)[:2], function, tmp_path / "out", workers=0)
    with logged("you will need version="):
        run()
    with pytest.raises(wf.Error, match="uses a lock") as refused:
        run()
    assert len(run(version=re.search(r"version='(\w+)'", str(refused.value))[1])) == 2
    assert calls.read_text() == "xx"
