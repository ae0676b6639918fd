"""The loader runs any Order, and does with each visit what that says."""

import numpy as np
from helpers import noise

import wavefeed as wf
from wavefeed.plan.order import Order, Step


class Halves(Order):
    """Row 1 alone: its second half at variant 0, then its first half at variant 2."""

    visits = 2

    def __init__(self):
        self.identity = {"costs": "halves"}

    def length(self, ranks):
        return 2

    def steps(self, start, ranks):
        steps = [
            Step(np.array([1]), [0], False, 1, variants=[0], spans=[(0.17, 0.17)]),
            Step(np.array([1]), [1], False, 2, variants=[2], spans=[(0.0, 0.17)]),
        ]
        return iter(steps[start.consumed :])

    def steps_left(self, start, ranks):
        return 2 - start.consumed

    def heaviest(self, lengths, count):
        return []


class Seen(wf.Task):
    def example(self, row, rng):
        clips = [clip.audio() for clip in row.clips]
        return {"variant": row.variant, "duration": row.duration, "draw": rng.random(), "clips": clips}

    def collate(self, examples):
        return examples[0]


def test_a_visit_decides_the_span_the_variant_and_the_draws(manifest):
    loader = wf.Loader(wf.open(manifest).with_columns(clean="2.wav"), Seen(), batch_rows=1, workers=0)
    loader._order = Halves()
    first = next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    (second,) = loader
    own, clean = noise(0.34, seed=1), noise(0.48, seed=2)
    assert np.array_equal(first["clips"], [own[2720:], clean[2720:5440]])
    assert np.array_equal(second["clips"], [own[:2720], clean[:2720]])
    assert [(batch["variant"], batch["duration"]) for batch in (first, second)] == [(0, 0.17), (2, 0.17)]
    assert first["draw"] != second["draw"]
    assert loader.state_dict() == {"version": 1, "epoch": 1, "consumed": 0, "costs": "halves"}
