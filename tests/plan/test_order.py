"""The loader runs any Order, and does with each visit what that says."""

import numpy as np
from helpers import noise

import wavefeed as wf
from wavefeed.plan.order import Order, Step


class Ends(Order):
    """Row 0 alone: its last possible start at variant 0, then its first at variant 2."""

    visits = 2

    def __init__(self):
        self.identity = {"costs": "ends", "rows": 2}

    def length(self, ranks):
        return 2

    def steps(self, start, ranks):
        steps = [
            Step(np.array([0]), [0], False, 1, variants=[0], draws=[0.999]),
            Step(np.array([0]), [1], False, 2, variants=[2], draws=[0.0]),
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


def test_a_visit_decides_the_start_the_variant_and_the_draws(manifest):
    chunks = wf.open(manifest)[1:2].with_columns(clean="1.wav").chunks(0.24, random=True)
    loader = wf.Loader(chunks, Seen(), batch_rows=1, workers=0)
    loader._sampler.order = loader._sampler._usual = Ends()
    first = next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    (second,) = loader
    own = noise(0.34, seed=1)
    assert np.array_equal(first["clips"], [own[1600:]] * 2)
    assert np.array_equal(second["clips"], [own[:3840]] * 2)
    assert [(batch["variant"], batch["duration"]) for batch in (first, second)] == [(0, 0.24), (2, 0.24)]
    assert first["draw"] != second["draw"]
    assert loader.state_dict() == {"version": 1, "epoch": 1, "consumed": 0, "costs": "ends", "rows": 2}
