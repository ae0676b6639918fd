"""What release 0.2.0 stored of cut and balanced corpora still opens, resumes and continues."""

import os

import pytest

from . import cuts
from .recordings import assert_same, recorded

LONG_AGO = 1_000_000_000


@pytest.fixture(scope="module")
def pairs():
    with cuts.pairs_in_memory() as corpus:
        yield corpus


@pytest.mark.parametrize("case", recorded("cut-states"))
def test_a_state_gives_the_same_remaining_rows(case, tmp_path):
    name, _, kind = case.partition(": ")
    expected = recorded("cut-states")[case]
    assert cuts.rest(cuts.CORPORA[name](tmp_path), kind, expected["state"]) == expected["rest"]


@pytest.mark.parametrize("name", recorded("cut-files"))
def test_stored_cuts_open_whole(pairs, name, tmp_path):
    expected = recorded("cut-files")[name]
    corpus = cuts.opened(cuts.copy_of(name, tmp_path))
    assert_same(cuts.contents(corpus), expected["contents"])
    assert cuts.ids_after(corpus, expected["state"]) == expected["rest"]


@pytest.mark.parametrize("name", cuts.JOBS)
def test_a_rerun_does_no_work_again_and_its_state_loads(pairs, name, tmp_path):
    expected = recorded("cut-files")[name]
    folder = cuts.copy_of(name, tmp_path)
    done = [*folder.glob("*.tar"), *folder.glob("receipts/*")]
    for file in done:
        os.utime(file, (LONG_AGO, LONG_AGO))
    for _ in range(2):
        corpus = cuts.JOBS[name](pairs, folder)
        assert {file.stat().st_mtime for file in done} == {LONG_AGO}
        assert_same(cuts.contents(corpus), expected["contents"])
        assert cuts.ids_after(corpus, expected["state"]) == expected["rest"]
