"""A loop never waits in silence, and says when it is used in a way that repeats rows."""

import os
import threading
import time
import warnings
from itertools import islice

import pytest
from helpers import ids_of, make_corpus, table_of
from stand_ins import ArrayDraws
from torch.utils.data import DataLoader

import wavefeed as wf
from wavefeed.workers.worker import Worker


@pytest.fixture
def stalled(tmp_path):
    """Four rows, of which the third is a pipe that nobody writes to."""
    corpus = wf.open(make_corpus(tmp_path, [0.1] * 4))
    (tmp_path / "2.wav").rename(tmp_path / "kept.wav")
    os.mkfifo(tmp_path / "2.wav")
    return corpus


@pytest.mark.system
def test_a_stalled_read_is_logged_and_then_an_error_that_skipping_does_not_hide(stalled, tmp_path, caplog):
    options = {"batch_rows": 1, "shuffle": False, "workers": 1, "deadline": 6, "on_error": "skip"}
    with wf.Loader(stalled, wf.tasks.ASR(), **options) as loader:
        batches = iter(loader)
        assert ids_of(islice(batches, 2)) == ["u0", "u1"]
        with pytest.raises(wf.Error, match=r"(?s)within deadline=6 s.*row 'u2'.*Worker process \d+ is on.*in _local"):
            next(batches)
        assert "A batch has not come in 3 s. Its rows: " in caplog.text
        (tmp_path / "kept.wav").replace(tmp_path / "2.wav")
        assert ids_of(batches) == ["u2", "u3"]


def test_without_workers_a_late_batch_is_logged(tmp_path, caplog):
    class Slow(ArrayDraws):
        def example(self, row, rng):
            while "This process is on" not in caplog.text:
                time.sleep(0.05)
            return super().example(row, rng)

    assert ids_of(wf.Loader(table_of(tmp_path / "u", [1]), Slow(), batch_rows=1, workers=0, deadline=0.4)) == ["u0"]
    assert "row 'u0'" in caplog.text


def test_a_thread_that_dies_fails_its_jobs_and_the_loop_can_go_on(tmp_path, monkeypatch):
    def broken(worker, spans):
        assert threading.current_thread().name == "wavefeed-worker"
        raise SystemError("broken")

    with wf.Loader(table_of(tmp_path / "u", [1] * 3), ArrayDraws(), batch_rows=1, shuffle=False, workers=1) as loader:
        batches = iter(loader)
        with monkeypatch.context() as patch:
            patch.setattr(Worker, "_collect", broken)
            with pytest.raises(wf.Error, match=r"(?s)the thread that serves.*broken"):
                next(batches)
        assert ids_of(batches) == ["u0", "u1", "u2"]


def test_a_look_a_new_epoch_and_an_unshuffled_loop_are_not(tmp_path):
    corpus = table_of(tmp_path / "u", [1] * 9)
    shuffled, in_order = (wf.Loader(corpus, ArrayDraws(), batch_rows=1, workers=0, shuffle=on) for on in (True, False))
    with warnings.catch_warnings(record=True, action="always") as caught:
        next(iter(shuffled))
        for epoch in range(3):
            shuffled.set_epoch(epoch)
            list(islice(shuffled, 4))
            list(islice(in_order, 4))
    assert caught == []


def test_a_data_loader_says_what_to_use(tmp_path):
    loader = wf.Loader(table_of(tmp_path / "u", [1]), ArrayDraws(), batch_rows=1)
    with pytest.raises(wf.Error, match="Loop over it in place of a DataLoader"):
        list(DataLoader(loader))


def test_a_manifests_control_characters_are_spelt_out_in_errors_and_logs(manifest, caplog):
    rows = [{"audio": "/none/\x1b[2J\r.wav", "duration": 1}, {"audio": str(manifest.with_name("0.wav"))}]
    rows = [row | {"text": "a"} for row in rows]
    with pytest.raises(wf.Error, match=r"/none/\\x1b\[2J\\r\.wav"):
        list(wf.Loader(wf.open(rows), wf.tasks.ASR(), batch_rows=2, workers=0))
    list(wf.Loader(wf.open(rows), wf.tasks.ASR(), batch_rows=2, workers=0, on_error="skip"))
    assert r"/none/\x1b[2J\r.wav" in caplog.text
