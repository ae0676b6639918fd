"""With allow_changes, an epoch resumes at the same fraction over other rows or settings."""

from itertools import islice

import pytest
from helpers import Draws, as_version_1, ids_of, table_of

import wavefeed as wf


@pytest.fixture
def corpus(tmp_path):
    return table_of(tmp_path / "m", [1 + n % 5 for n in range(200)])


def loader_of(corpus, **options):
    return wf.Loader(corpus, Draws(), workers=0, **{"batch_rows": 5} | options)


def state_at(corpus, fraction):
    loader = loader_of(corpus)
    loader.set_epoch(3)
    list(islice(loader, round(fraction * len(loader))))
    return loader.state_dict()


@pytest.mark.parametrize(("rows", "options"), [(100, {}), (200, {"seed": 1}), (160, {"batch_rows": 4})])
def test_it_resumes_at_the_same_fraction_of_the_same_epoch(corpus, caplog, rows, options):
    state = state_at(corpus, 0.25)
    loader = loader_of(corpus[:rows], **options)
    with pytest.raises(wf.Error, match="same fraction of epoch 3, pass allow_changes=True"):
        loader.load_state_dict(state)
    loader.load_state_dict(state, allow_changes=True)
    assert "Epoch 3 resumes at 25%" in caplog.text
    whole = loader_of(corpus[:rows], **options)
    whole.set_epoch(3)
    assert ids_of(loader) == ids_of(whole)[rows // 4 :]
    assert ids_of(loader) == ids_of(whole)


def test_a_state_that_matches_resumes_exactly(corpus, caplog):
    exact, allowed = loader_of(corpus), loader_of(corpus, allow_changes=True)
    for loader in exact, allowed:
        loader.load_state_dict(state_at(corpus, 0.6))
    assert (ids_of(allowed), caplog.text) == (ids_of(exact), "")


def test_a_mixtures_fraction_is_of_its_epoch(corpus):
    def mixture(weights, rows=200):
        return wf.mix({"a": corpus[: rows // 2], "b": corpus[rows // 2 : rows]}, weights, by="rows", until="all")

    state = state_at(mixture([1, 3]), 0.5)
    for saved, changed, left in (state, mixture([1, 2]), 150), (as_version_1(state), mixture([1, 3], 100), 100):
        loader = loader_of(changed, allow_changes=True)
        loader.load_state_dict(saved)
        assert len(ids_of(loader)) == left


def test_the_end_of_an_epoch_does_not_skip_the_next(corpus):
    loader = loader_of(corpus[:5], allow_changes=True)
    loader.load_state_dict(state_at(corpus, 0.975))
    assert (loader.state_dict()["epoch"], len(ids_of(loader))) == (3, 5)
