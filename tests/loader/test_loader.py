import pickle
from collections import namedtuple

import numpy as np
import pytest
import soundfile
import torch
from helpers import Draws, assert_same_batches, make_corpus, noise

import wavefeed as wf


@pytest.mark.parametrize("workers", [1, 2, None])
def test_batches_are_bit_identical_for_any_workers(manifest, workers):
    features = wf.features.Fbank(dither=1.0, lfr=(7, 6))
    task = wf.tasks.ASR(tokenizer=wf.text.CharTokenizer(list(" abc")), features=features)
    epochs = []
    for count in (0, workers):
        with wf.Loader(wf.open(manifest).filter(min_seconds=0.3), task, batch_seconds=3, workers=count) as loader:
            epochs.append([batch for _ in range(3) for batch in loader])  # all held, while slots are used again
    assert_same_batches(*epochs)


class Sums(wf.Task):
    """Sums long enough for torch and BLAS to share them out among threads."""

    def example(self, row, rng):
        values = rng.standard_normal(1_000_003, np.float32)
        return [torch.from_numpy(values).sum().item(), float(values @ values), torch.get_num_threads()]

    def collate(self, examples):
        return {"sums": torch.tensor(examples, dtype=torch.float64)}


def test_work_runs_on_one_thread_and_leaves_this_process_as_it_was(manifest):
    def settings():
        return torch.get_num_threads(), torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()

    before = settings()
    here, there = (list(wf.Loader(wf.open(manifest)[:4], Sums(), batch_rows=2, workers=count)) for count in (0, 1))
    assert_same_batches(here, there)
    assert here[0]["sums"][0, 2] == 1
    assert settings() == before


def test_draws_depend_on_seed_epoch_and_row_alone(manifest):
    def draws(epoch=0, **options):
        loader = wf.Loader(wf.open(manifest), Draws(), workers=0, **options)
        loader.set_epoch(epoch)
        return {key: draw for batch in loader for key, draw in zip(batch.ids, batch["draw"].tolist(), strict=True)}

    first = draws(batch_rows=3)
    assert first == draws(batch_seconds=5, shuffle=False)
    assert len({*first.values(), *draws(1, batch_rows=3).values(), *draws(batch_rows=3, seed=1).values()}) == 120


@pytest.mark.parametrize("workers", [0, 1])
def test_faults_name_the_row_in_its_turn_and_lose_nothing(tmp_path, workers):
    corpus = wf.open(make_corpus(tmp_path, [0.1] * 5))
    (tmp_path / "1.wav").unlink()
    (tmp_path / "2.wav").write_text("not audio")
    soundfile.write(tmp_path / "3.wav", noise(399 / 16_000), 16_000)
    task = wf.tasks.ASR(features=wf.features.Fbank())
    with wf.Loader(corpus, task, batch_rows=1, shuffle=False, workers=workers) as loader:
        batches = iter(loader)
        assert next(batches).ids == ["u0"]
        for n, cause in [(1, "does not exist"), (2, "cannot be decoded"), (3, "too short for one frame")]:
            with pytest.raises(wf.Error, match=rf"train\.jsonl:{n + 1}: row 'u{n}': .*{cause}") as caught:
                next(batches)
            assert str(caught.value).count("train.jsonl") == 1
            assert loader.state_dict()["consumed"] == n
            soundfile.write(tmp_path / f"{n}.wav", noise(0.1), 16_000)
            assert next(batches).ids == [f"u{n}"]


def test_a_row_over_the_budget_is_refused_at_once(manifest):
    corpus = wf.open(manifest)
    with pytest.raises(wf.Error, match=r"train\.jsonl:\d+: row 'u\d+'.*5 of 40.*corpus\.filter\(max_seconds=0\.9\)"):
        wf.Loader(corpus, Draws(), batch_seconds=0.9)
    assert len(wf.Loader(corpus.filter(max_seconds=0.9), Draws(), batch_seconds=0.9)) > 0


def test_a_task_may_state_its_costs(manifest):
    class Window(Draws):
        def costs(self, corpus):
            return np.full(len(corpus), 30.0), lambda: 1 / 0  # the tokens are not needed

    assert [len(batch.ids) for batch in wf.Loader(wf.open(manifest), Window(), batch_seconds=120, workers=0)] == [
        4
    ] * 10


def test_a_batch_is_a_dict_with_attributes(manifest):
    pair = namedtuple("pair", "tensor name")

    class Nested(Draws):
        def collate(self, examples):
            return {"a": torch.ones(2), "b": {"c": [torch.ones(1), pair(torch.ones(1), "x")]}}

    batch = next(iter(wf.Loader(wf.open(manifest), Nested(), batch_rows=2, shuffle=False, workers=0)))
    moved = batch.to("meta")
    assert (type(moved), list(moved), moved.ids, moved.filler) == (wf.Batch, ["a", "b"], ["u0", "u1"], False)
    assert [moved["a"].is_meta, moved["b"]["c"][1].tensor.is_meta, batch["b"]["c"][0].is_meta] == [True, True, False]
    assert pickle.loads(pickle.dumps(moved.rows))[1]["text"] == "ab c"
    assert type(batch)({"a": 1}).ids == []  # as Trainer rebuilds it
    assert next(iter(wf.Loader(wf.open(manifest), Nested(), batch_rows=2, workers=0, device="meta")))["a"].is_meta


def test_mistakes_in_use(manifest):
    class Listing(Draws):
        def collate(self, examples):
            return examples

    corpus = wf.open(manifest)
    for arguments, options, cause in [
        ((manifest, Draws()), {}, "wavefeed.open"),
        ((corpus, wf.tasks.ASR), {}, "must be a task"),
        ((corpus, Draws()), {"workers": -1}, "workers must"),
        ((corpus, Draws()), {"device": "abacus"}, "not a device"),
        ((corpus, Listing()), {"workers": 0}, "must return a dict"),
        ((corpus[:0], Draws()), {}, "no rows"),
    ]:
        with pytest.raises(wf.Error, match=cause):
            next(iter(wf.Loader(*arguments, batch_rows=2, **options)))
