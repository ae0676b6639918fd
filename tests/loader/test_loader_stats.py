"""`loader.stats()`."""

import time

import pytest
from helpers import Draws, make_corpus, table_of

import wavefeed as wf


def test_stats_on_a_clock_that_only_the_work_moves(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def spend(seconds, result=None):
        now[0] += seconds
        return result

    class Slow(wf.tasks.ASR):
        def collate(self, examples):
            return spend(0.5, super().collate(examples))

    corpus = wf.open(make_corpus(tmp_path, [0.5] * 8))
    (tmp_path / "7.wav").unlink()
    task = Slow(features=lambda samples: spend(1, samples[:, None]), augment=[lambda samples, *_: spend(0.25, samples)])
    loader = wf.Loader(corpus, task, batch_rows=2, shuffle=False, workers=0, on_error="skip")
    for _ in range(2):
        for _ in loader:
            spend(5)
        spend(1000)
    waited = 3 + 3 + 1.75
    assert loader.stats(reset=True) == {
        "batches": 8,
        "rows": 14,
        "skipped_rows": 2,
        "audio_seconds": 7,
        "sources": {str(tmp_path / "train.jsonl"): {"rows": 14, "audio_seconds": 7}},
        "audio_seconds_per_second": pytest.approx(2.5 / (15 + waited)),
        "waited_share": pytest.approx(waited / (15 + waited)),
        "first_batch_seconds": 6,
        "stage_seconds": {
            "fetch": 0,
            "decode": 0,
            "resample": 0,
            "augment": 3.5,
            "features": 14,
            "task": 0,
            "collate": 4,
        },
    }
    assert loader.stats()["batches"] == 0


def test_stats_from_workers_and_without_audio(manifest, tmp_path):
    with wf.Loader(
        wf.open(manifest), wf.tasks.ASR(features=wf.features.Fbank(rate=8000)), batch_seconds=3, workers=1
    ) as loader:
        list(loader)
    assert loader.stats()["audio_seconds"] == pytest.approx(wf.open(manifest).durations.sum())
    assert [name for name, seconds in loader.stats()["stage_seconds"].items() if not seconds] == ["fetch", "augment"]
    list(silent := wf.Loader(table_of(tmp_path / "u", [2, 3]), Draws(), batch_rows=1, workers=0))
    assert silent.stats()["audio_seconds"] == 5
