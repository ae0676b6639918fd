"""`prepare` with a task: a function of a batch."""

import json
import sys
from functools import partial

import numpy as np
import pytest
import torch
from helpers import arrays_of, contents_of, logged, make_corpus, noise, write_jsonl

import wavefeed as wf
from wavefeed.preparation import job, last_run

FBANK = wf.features.Fbank()
calls = []


@pytest.fixture
def corpus(manifest):
    calls.clear()
    return wf.open(manifest)


def prepare(corpus, function, out, **options):
    options = {"task": wf.tasks.ASR(), "batch_seconds": 4, "workers": 0, "version": "1"} | options
    return wf.prepare(corpus, function, out, **options)


def described(batch):
    """The column `padded` shows which batch a row was in, as a model's results may."""
    calls.append(batch.ids)
    speech, lengths = batch["speech"], batch["speech_lengths"]
    return {"samples": lengths, "head": speech[:, :5], "padded": [speech.shape[1]] * len(speech)}


def test_each_row_gets_its_result_in_the_order_of_the_corpus(corpus, tmp_path):
    stored = prepare(corpus, described, tmp_path / "out")
    assert [row.id for row in stored] == [row.id for row in corpus]
    assert [row["samples"] for row in stored] == [len(row.audio()) for row in corpus]
    np.testing.assert_array_equal(stored.arrays("head"), [row.audio()[:5] for row in corpus])
    assert sorted(key for ids in calls for key in ids) == sorted(row.id for row in corpus)


@pytest.mark.parametrize(("budget", "most"), [({"batch_seconds": 4}, 4), ({"batch_seconds": 0.5}, 1)])
def test_batches_have_similar_lengths_within_the_budget(corpus, tmp_path, budget, most):
    prepare(corpus, described, tmp_path / "out", **budget)
    seconds = [[corpus[key].duration for key in ids] for ids in calls]
    assert all(len(batch) * max(batch) <= most for batch in seconds)
    in_turn = [length for batch in seconds for length in batch]
    assert in_turn == sorted(in_turn, reverse=True)
    assert len(calls) == 7 if most == 4 else len(calls) > 35


def test_a_list_gives_one_column_and_segments_can_be_cut(corpus, tmp_path):
    counted = prepare(corpus, lambda batch: [len(text) for text in batch["text"]], tmp_path / "a", batch_rows=3)
    assert counted.column("result").to_pylist() == [len(row["text"]) for row in corpus]

    def halves(batch):
        return [{"segments": [{"start": 0.1, "end": row.duration, "text": row.id}]} for row in batch.rows]

    cut = prepare(corpus, halves, tmp_path / "b").segments()
    assert cut.column("text").to_pylist() == [row.id for row in corpus]
    np.testing.assert_array_equal(cut[3].audio(), corpus[3].audio()[1600:])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: batch.ids[1:], "gave 2 results for a batch of 3 rows"),
        (lambda batch: {"a": batch.ids, "b": [*batch.ids, ""]}, "gave 4 results under 'b' for a batch of 3 rows"),
        (lambda batch: "abc", "gave a str for a batch of 3 rows"),
        (lambda batch: batch["speech"].mean(), "for a batch of 3 rows"),
    ],
)
def test_a_wrong_number_of_results_is_an_error(corpus, tmp_path, function, message):
    with pytest.raises(wf.Error, match=message):
        prepare(corpus, function, tmp_path / "out", batch_rows=3, on_error="skip")


def test_a_batch_that_fails_is_tried_row_by_row(corpus, tmp_path):
    def fussy(batch):
        if "u7" in batch.ids:
            raise ValueError("too quiet")
        return described(batch)

    with pytest.raises(wf.Error, match=r"(?s)u7.*too quiet.*Rows that failed: 1"):
        prepare(corpus, fussy, tmp_path / "out")
    assert len([key for ids in calls for key in ids]) == 39
    calls.clear()
    assert len(prepare(corpus, described, tmp_path / "out")) == 40
    assert calls == [["u7"]]


def test_a_row_that_cannot_be_read_costs_its_batch_nothing(tmp_path):
    corpus = wf.open(make_corpus(tmp_path, [0.5] * 4))
    (tmp_path / "2.wav").unlink()
    calls.clear()
    with pytest.warns(UserWarning, match="1"):
        assert len(prepare(corpus, described, tmp_path / "out", on_error="skip")) == 3
    assert calls == [["u0", "u1", "u3"]]
    assert json.loads((tmp_path / "out/failed.jsonl").read_text())["id"] == "u2"


def test_a_batch_that_runs_out_of_memory_is_halved(corpus, tmp_path):
    def small(batch):
        if len(batch.rows) > 5:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return described(batch)

    with logged("ran out of memory"):
        stored = prepare(corpus, small, tmp_path / "out", batch_seconds=None, batch_rows=16)
    assert list(map(len, calls)) == [4] * 10
    assert [row["samples"] for row in stored] == [len(row.audio()) for row in corpus]


def test_an_interrupted_job_continues_with_the_batches_of_an_unbroken_one(corpus, tmp_path):
    def interrupted(batch):
        if len(calls) == 5:
            raise KeyboardInterrupt
        return described(batch)

    options = {"batch_seconds": 2, "shard_rows": 5}
    with pytest.raises(KeyboardInterrupt):
        prepare(corpus, interrupted, tmp_path / "out", **options)
    resumed = prepare(corpus, described, tmp_path / "out", **options)
    assert 40 <= sum(map(len, calls)) < 46
    assert contents_of(resumed, "head") == contents_of(
        prepare(corpus, described, tmp_path / "whole", **options), "head"
    )


def test_only_rows_whose_inputs_have_changed_are_computed_again(corpus, tmp_path):
    prepare(corpus, described, tmp_path / "out")
    calls.clear()
    edited = corpus.join([{"id": "u5", "text": "new"}], missing="keep").with_columns(mood="calm")[::-1]
    assert prepare(edited, described, tmp_path / "out")["u5"]["mood"] == "calm"
    assert calls == [["u5"]]


def test_a_task_is_part_of_what_is_prepared(corpus, tmp_path):
    def frames(batch):
        return batch["speech_lengths"]

    for _ in range(2):
        prepare(corpus, frames, tmp_path / "out", task=wf.tasks.ASR(features=FBANK), version=None)
    with pytest.raises(wf.Error, match="other settings"):
        prepare(corpus, frames, tmp_path / "out", version=None)


def test_a_class_is_built_once_in_each_worker(corpus, tmp_path):
    class Scaled:
        def __init__(self, device, factor):
            self.model = torch.nn.Linear(1, 1, bias=False, device=device)
            torch.nn.init.constant_(self.model.weight, factor)
            with (tmp_path / "built").open("a") as file:
                print(device, file=file)

        def __call__(self, batch):
            return self.model(batch["speech"][:, :1])

    stored = prepare(corpus, partial(Scaled, factor=2), tmp_path / "out", workers=1, shard_rows=4)
    np.testing.assert_array_equal(stored.arrays("result"), [2 * row.audio()[:1] for row in corpus])
    assert (tmp_path / "built").read_text() == "cpu\n"


@pytest.mark.parametrize(
    ("what", "options", "message"),
    [
        (described, {"batch_rows": 2}, "Give task="),
        (described, {"task": wf.tasks.ASR()}, "batch_seconds"),
        (described, {"task": "asr", "batch_rows": 2}, "must be a task"),
        (described, {"clip": "audio", "task": wf.tasks.ASR(), "batch_rows": 2, "codebooks": 2}, "for a codec"),
        ("fbank", {"batch_rows": 2}, "padding would change"),
        ("fbank", {"task": wf.tasks.ASR(), "batch_rows": 2}, "task= is for a function"),
    ],
)
def test_options_that_do_not_fit(corpus, tmp_path, what, options, message):
    with pytest.raises(wf.Error, match=message):
        wf.prepare(corpus, what, tmp_path / "out", **options)


def test_the_command_takes_a_task(corpus, manifest, tmp_path, monkeypatch):
    from command import wavefeed

    (tmp_path / "counting.py").write_text("def frames(batch):\n    return {'frames': batch['speech_lengths']}\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    wavefeed(
        "prepare", manifest, "counting:frames", "out", "--task=wavefeed.tasks:ASR", "--batch-rows=8", "--workers=0"
    )
    assert wf.open("out").column("frames").to_pylist() == [len(row.audio()) for row in corpus]


def test_several_clips_of_a_row_are_prepared_into_one_corpus(corpus, tmp_path):
    pairs = corpus[:3].with_columns(answer=lambda row: None if row.id == "u1" else f"1{row['audio']}")
    stored = wf.prepare(wf.prepare(pairs, FBANK, tmp_path / "a"), FBANK, tmp_path / "b", clip="answer", workers=0)
    assert sorted(stored.prepared) == ["answer_features", "features"]
    np.testing.assert_array_equal(stored[2].array("features"), FBANK(corpus[2].audio()))
    np.testing.assert_array_equal(stored[2].array("answer_features"), FBANK(corpus[12].audio()))
    assert stored[1]["answer_features"] is None
    changed = stored.with_columns(answer=corpus[5].path("audio"))
    assert (changed[2]["answer_features"], changed[2]["features"]) == (None, stored[2]["features"])


def test_a_conversations_clips_are_prepared_by_their_index(corpus, tmp_path):
    turns = [{"role": "user", "content": "<audio> or <audio>?"}, {"role": "assistant", "content": "Both."}]
    rows = [{"id": "a", "messages": turns, "audios": [corpus[n].path("audio") for n in (4, 9)]}]
    talks = wf.open(write_jsonl(tmp_path / "talks.jsonl", rows))
    with pytest.raises(wf.Error, match=r"has 2 clips\. Choose one with clip=0"):
        wf.prepare(talks, FBANK, tmp_path / "unclear", workers=0)
    stored = wf.prepare(talks, FBANK, tmp_path / "out", clip=1, workers=0)
    np.testing.assert_array_equal(arrays_of(stored, "clip1_features")["a"], FBANK(corpus[9].audio()))


def test_a_large_job_tells_at_once_that_it_has_nothing_to_do(tmp_path, monkeypatch):
    import soundfile

    monkeypatch.setattr(last_run, "_MIN_ROWS", 1)
    corpus, out = wf.open(make_corpus(tmp_path / "data", [0.5] * 3)), tmp_path / "out"
    prepare(corpus, described, out)
    with monkeypatch.context() as patch:
        patch.setattr(job, "_Job", None)
        assert len(prepare(corpus, described, out)) == 3
    soundfile.write(tmp_path / "data/1.wav", noise(0.5, seed=9), 16_000)
    np.testing.assert_array_equal(prepare(corpus, described, out)[1].array("head"), noise(0.5, seed=9)[:5])
    assert prepare(corpus.with_columns(mood="calm"), described, out)[0]["mood"] == "calm"
    (out / "arrays-000000.tar").unlink()
    assert prepare(corpus.with_columns(mood="calm"), described, out).arrays("head").shape == (3, 5)


def test_arrays_of_different_shapes_are_not_stacked(corpus, tmp_path):
    with pytest.raises(wf.Error, match=r"u1.*is shaped \(32, 80\), but the first row's is \(18, 80\)"):
        wf.prepare(corpus[:2], FBANK, tmp_path / "out", workers=0).arrays("features")
