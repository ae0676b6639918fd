"""`num_targets`, loss weights, gathered results and the heaviest batches, in one process."""

import numpy as np
import pytest
import torch
from helpers import Draws, Numbers, make_corpus, only_batch, table_of

import wavefeed as wf


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    np.save(folder / "speaker.npy", np.ones(512, np.float32))
    columns = {"id": ["u0", "u1"], "text": ["5 6 7", "8"], "codes": [[[1, 2, 3]] * 2, [[1]] * 2]}
    corpus = wf.open(make_corpus(folder, [0.32, 0.16])).join(columns)
    return corpus.with_columns(caption="9", target_audio=lambda row: row["audio"], speaker_embedding="speaker.npy")


@pytest.mark.parametrize(
    ("task", "targets"),
    [
        (wf.tasks.ASR(tokenizer=Numbers()), 4),
        (wf.tasks.CTC(Numbers()), 2),
        (wf.tasks.CTC(), 2),
        (wf.tasks.SpeechLLM(Numbers(), slots=lambda n: 2), 6),
        (wf.tasks.SpeechLLM(Numbers(), layout="aligned"), 6),
        (wf.tasks.Captioning(Numbers()), 4),
        (wf.tasks.CodecTTS(Numbers()), 12),
        (wf.tasks.SpeechToSpeech(), 21 + 11),
        (wf.tasks.SpeechToSpeech(layout="huggingface"), 21 + 11),
        (Draws(), 2),
    ],
)
def test_each_family_counts_its_targets(two, task, targets):
    assert only_batch(two, task, workers=0).to("cpu").num_targets == targets
    filler = only_batch(two, task, workers=0, rank=2, world_size=3)
    assert (filler.filler, filler.num_targets) == (True, 0)


def test_weights_are_shares_of_the_targets(two):
    task = wf.tasks.ASR(tokenizer=Numbers())
    batches = [only_batch(two, task, workers=0, rank=rank, world_size=3) for rank in range(3)]
    assert wf.loss_weights(batches).tolist() == [0.75, 0.25, 0]
    assert wf.loss_weights(batches[2:]).tolist() == [0]
    with pytest.raises(wf.Error, match="drops its attributes"):
        wf.loss_weights([wf.Batch(batches[0])])


def test_results_come_once_in_the_corpus_order(tmp_path):
    corpus, results = table_of(tmp_path / "u", [1, 3, 2]).with_columns(id="same"), wf.Results()
    for rank in (4, 0, 1, 2, 3):
        for batch in wf.Loader(corpus, Draws(), batch_seconds=9, shuffle=False, workers=0, rank=rank, world_size=5):
            results.add(batch, torch.tensor([-1 if batch.filler else row.duration for row in batch.rows]))
    assert results.gather() == [("same", 1), ("same", 3), ("same", 2)]
    for wrong, cause in (([1, 2], "1 rows, but there are 2"), (torch.tensor(1.0), "one result for each row")):
        with pytest.raises(wf.Error, match=cause):
            results.add(batch, wrong)


def test_the_heaviest_batches_bound_every_epoch_and_leave_the_position(tmp_path):
    seconds = np.random.default_rng(0).lognormal(-1.5, 0.6, 80).clip(0.05, 0.9)
    loader = wf.Loader(wf.open(make_corpus(tmp_path, seconds)), wf.tasks.ASR(), batch_seconds=2, workers=0)
    running = iter(loader)
    batches, state = [next(running)], loader.state_dict()
    worst = loader.heaviest(6)
    assert loader.state_dict() == state
    batches += [*running, *loader, *loader]
    assert (len(batches), 2 <= len(worst) <= 6, len(loader.heaviest(1))) == (3 * len(loader), True, 1)
    assert max(batch["speech"].numel() for batch in batches) <= worst[0]["speech"].numel() <= 2 * 16_000 + 99
    for measure in (
        lambda b: len(b.rows),
        lambda b: b["speech"].numel() * b["speech"].shape[1],
        lambda b: len(b.rows) * b["text_lengths"].max(),
    ):
        assert max(map(measure, worst)) >= max(map(measure, batches))


def test_heaviest_without_transcripts(tmp_path):
    corpus = wf.open(make_corpus(tmp_path, [0.1, 0.3, 0.2]), columns={"text": None})
    assert wf.Loader(corpus, wf.tasks.ASR(), batch_rows=2, shuffle=False, workers=0).heaviest(1)[0].ids == ["u1", "u0"]
