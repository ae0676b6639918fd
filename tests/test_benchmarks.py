"""The benchmarks' own arithmetic: the clock, the check of an epoch, the size of the corpora and the summary."""

import numpy as np
import pytest

import wavefeed as wf
from benchmarks import laps, shape_corpus, summary
from benchmarks.shape_run import checked_seconds
from benchmarks.shapes import COMMON_SHAPES, SHAPES

DURATIONS = {"a": 1.0, "b": 2.0, "c": 3.0}


class Simulated:
    """A loader that makes a batch each second, and whose first `ahead` batches are ready together."""

    def __init__(self, steps, ahead):
        self.steps = steps
        self.ahead = ahead
        self.given = 0

    def now(self):
        return max(self.given, self.ahead)

    def epoch(self, number):
        for _ in range(self.steps[number % len(self.steps)]):
            self.given += 1
            yield number


@pytest.mark.parametrize("ahead", [0, 8, 45])
@pytest.mark.parametrize("steps", [[30], [6, 4, 5]])
def test_batches_that_were_made_ahead_are_not_credited(monkeypatch, steps, ahead):
    loader = Simulated(steps, ahead)
    monkeypatch.setattr(laps, "perf_counter", loader.now)
    timed = laps.timed_laps(loader.epoch, warm_up_seconds=5, least_seconds=40)
    assert timed.seconds >= 40
    assert len(timed.batches) == timed.seconds
    assert timed.count * np.mean(steps) == pytest.approx(len(timed.batches), abs=2)


def batch_of(**frames):
    lengths = np.array(list(frames.values()))
    return {"speech": np.zeros((len(frames), lengths.max(), 80)), "speech_lengths": lengths, "text": list(frames)}


def test_each_batch_is_credited_with_its_rows_seconds():
    assert list(checked_seconds([batch_of(c=298), batch_of(a=100, b=198)], DURATIONS, "peer")) == [3.0, 3.0]


@pytest.mark.parametrize(
    ("epoch", "message"),
    [
        ([batch_of(a=100, b=200)], "left out 1 of 3 rows"),
        ([batch_of(a=100, b=200), batch_of(a=100)], "'a' twice"),
        ([batch_of(a=100, b=200, c=290)], "290 frames for the row 'c'"),
        ([batch_of(a=100) | {"speech": np.zeros((1, 100, 40))}], r"a batch of \(1, 100, 40\)"),
    ],
)
def test_a_wrong_epoch_ends_the_run(epoch, message):
    with pytest.raises(SystemExit, match=message):
        list(checked_seconds(epoch, DURATIONS, "peer"))


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_has_at_least_30_batches(name):
    shape = SHAPES[name]
    assert len(wf.Plan(shape_corpus.durations(shape), batch_seconds=shape.batch_seconds)) >= 30


def test_the_mean_is_of_the_common_shapes_against_the_faster_lhotse(capsys):
    races = {name: {"wavefeed": [800.0], "Lhotse 1.33": [100.0]} for name in SHAPES}
    for name in list(COMMON_SHAPES)[:4]:
        races[name] |= {"Lhotse 2.0": [400.0], "DALI": [640.0]}
    summary.report(races)
    printed = capsys.readouterr().out
    assert "over 8 of the 8 common shapes: a geometric mean of 4.00×, and at least 2.00×" in printed
    assert printed.count("1.25× DALI") == 4
