"""A mixture's quotas and a split's parts are the same on every machine, and the first release's states load."""

import math
import os
import subprocess
import sys
from fractions import Fraction
from itertools import islice

import pytest
from helpers import Draws, as_version_1
from hypothesis import given
from hypothesis import strategies as st

import wavefeed as wf
from wavefeed import exact
from wavefeed.tables import mixture

SOURCES = {"a": (2.0, 200), "b": (10.0, 10), "c": (1.0, 40)}
# Release 0.1 saved this after six batches, where BLAS rounded the quotas of 7.5, 13.5 and 30 rows to 7, 13 and 30.
SAVED = {
    "version": 1,
    "epoch": 0,
    "consumed": 38,
    "rows": 250,
    "corpus": "2023cf545466f8f3",
    "costs": "f861ac1e349c0803/d9265f007bfad54a",
    "batch_seconds": 30.0,
    "batch_rows": None,
    "batch_tokens": None,
    "shuffle": True,
    "seed": 4,
}
REST_OF_THAT_EPOCH = ["a92 a27 c1", "b4 b6 b3", "b2 b1 b7", "a190 a15 c36"]
TOP_OF_THE_NEXT = ["a170 c36 c14", "b9 b1 b0"]


def loader_of(weights=(1, 9, 2)):
    parts = {
        name: wf.open([{"id": f"{name}{n}", "duration": seconds} for n in range(rows)])
        for name, (seconds, rows) in SOURCES.items()
    }
    return wf.Loader(wf.mix(parts, weights, hours=0.05), Draws(), batch_seconds=30, seed=4, workers=0)


@pytest.mark.parametrize("most_ties", [8, 0])
def test_a_state_goes_on_under_the_rounding_that_it_was_saved_under(monkeypatch, most_ties):
    monkeypatch.setattr(mixture, "_MAX_TIES", most_ties)
    loader = loader_of()
    fresh = loader.state_dict()
    assert fresh["costs"] == "f861ac1e349c0803/cc9ddaf82dd3abee of 52"  # as that release had it with 8, 14 and 30 rows
    loader.load_state_dict(SAVED)
    assert as_version_1(loader.state_dict()) == SAVED
    assert [" ".join(batch.ids) for batch in loader] == REST_OF_THAT_EPOCH
    assert [" ".join(batch.ids) for batch in islice(loader, 2)] == TOP_OF_THE_NEXT
    loader.load_state_dict(fresh)
    assert sum(len(batch.ids) for batch in loader) == 8 + 14 + 30


def test_other_quotas_that_no_rounding_explains_are_refused():
    with pytest.raises(wf.Error, match="weights differ"):
        loader_of().load_state_dict(loader_of((1, 8, 3)).state_dict())


def test_quotas_do_not_depend_on_the_kernels_of_blas_or_numpy():
    script = f"""
import wavefeed as wf
parts = [wf.open([{{"duration": seconds}}] * rows) for seconds, rows in {SOURCES}.values()]
for weights, temperature in [([1, 9, 2], 1), ([1, 81, 4], 2), ([1, 729, 8], 3)]:
    print([source["epoch_rows"] for source in wf.mix(parts, weights, temperature=temperature, hours=0.05).sources])
"""
    printed = set()
    for kernels in ({}, {"OPENBLAS_CORETYPE": "Nehalem", "NPY_DISABLE_CPU_FEATURES": "AVX2 AVX512F AVX512_SKX"}):
        done = subprocess.run([sys.executable, "-c", script], env=os.environ | kernels, capture_output=True, check=True)
        printed.add(done.stdout.decode())
    (lines,) = printed
    assert lines.startswith("[8, 14, 30]")


@given(st.floats(1e-9, 1))
def test_a_power_is_rounded_once(base):
    assert exact.power(base, 1.0) == base
    assert exact.power(base, 0.5) == math.sqrt(base)  # which IEEE 754 has rounded once
    assert exact.power(base, 3.0) == float(Fraction(base) ** 3)


def test_sums_are_exact_or_in_turn():
    assert exact.dot([1e16, 1.0, -1e16], [1.0, 1.0, 1.0]) == 1
    assert exact.ordered_sum([0.7, 0.2, 0.1]) == 0.7 + 0.2 + 0.1 != math.fsum([0.7, 0.2, 0.1])


def test_whole_numbers_as_shares_give_a_split_of_just_those_sizes():
    corpus = wf.open([{"id": str(n)} for n in range(25)])
    for sizes in ([17, 5, 3], [18, 4, 3], [17, 6, 2]):
        assert [len(part) for part in corpus.split(sizes)] == sizes
