"""The ranks of a step get similar lengths, and any chain of resizes gives each row once."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
from helpers import Draws, on_ranks
from hypothesis import given, settings
from hypothesis import strategies as st

import wavefeed as wf
from wavefeed.plan.epochs import schedule


def lasting(seconds, name="r"):
    return wf.open({"id": [f"{name}{n}" for n in range(len(seconds))], "duration": list(map(float, seconds))})


def lognormal(rows, seed=0):
    return np.random.default_rng(seed).lognormal(np.log(7), 0.6, rows).clip(1, 30).round(2)


def visits(batches):
    real = (batch for batch in batches if not batch.filler)
    return Counter(visit for batch in real for visit in zip(batch.ids, batch["draw"].tolist(), strict=True))


@settings(max_examples=30)
@given(
    rows=st.integers(2, 250),
    kind=st.sampled_from(["plain", "mixed", "repeating"]),
    budget=st.sampled_from([{"batch_seconds": 31}, {"batch_seconds": 90}, {"batch_rows": 1}, {"batch_rows": 5}]),
    block=st.sampled_from([2, 3, 32]),
    resizes=st.lists(st.tuples(st.integers(1, 9), st.integers(1, 12)), max_size=6),
    seed=st.integers(0, 9),
)
def test_any_chain_of_resizes_gives_each_row_once_in_the_promised_steps(rows, kind, budget, block, resizes, seed):
    corpus = lasting(lognormal(rows, seed))
    if kind != "plain":
        corpus = wf.mix([corpus[::2], corpus[1::2]], [3, 1], by="rows", until="all" if kind == "repeating" else None)

    def make(**ranks):
        return wf.Loader(corpus, Draws(), seed=seed, workers=0, **budget, **ranks)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schedule, "BLOCK_STEPS", block)
        seen, state = [], make().state_dict()
        for ranks, steps in [*resizes, (3, None)]:
            unbroken, _ = on_ranks(make, ranks, state)
            last = make(rank=ranks - 1, world_size=ranks)
            last.load_state_dict(state)
            assert len(unbroken) == ranks * last.steps_left()
            assert state["consumed"] or len(last) == last.steps_left()
            batches, state = on_ranks(make, ranks, state, steps)
            seen += batches
            if state["epoch"]:
                break
            rest, _ = on_ranks(make, ranks, state)
            assert [batch.ids for batch in batches + rest] == [batch.ids for batch in unbroken]
    assert (state["epoch"], state["consumed"]) == (1, 0)
    assert visits(seen) == visits(make())


@pytest.mark.parametrize("ranks", [2, 8, 32])
def test_the_ranks_of_a_step_have_similar_work_in_the_batches_of_one_rank(ranks):
    seconds = lognormal(60_000)
    plans = [wf.Plan(seconds, batch_seconds=200, rank=rank, world_size=ranks) for rank in range(ranks)]
    steps = list(zip(*plans, strict=True))
    work = np.array([[(seconds[rows] + seconds[rows] ** 2 / 15).sum() for rows in step] for step in steps])
    assert work.mean(axis=1).sum() / work.max(axis=1).sum() > 0.94
    lengths = [seconds[step[0]].mean() for step in steps]
    assert abs(np.corrcoef(lengths[1:], lengths[:-1])[0, 1]) < 3 / len(steps) ** 0.5
    alone = set(map(tuple, wf.Plan(seconds, batch_seconds=200)))
    assert {tuple(rows) for step in steps[:-2] for rows in step} <= alone


def test_a_plan_and_a_loader_deal_alike():
    corpus = lasting(lognormal(2000))
    options = {"batch_seconds": 60, "rank": 2, "world_size": 4}
    loader = wf.Loader(corpus, Draws(), workers=0, **options)
    assert [[row.index for row in batch.rows] for batch in loader] == list(wf.Plan(corpus, **options))


def test_a_state_whose_batches_do_not_add_up_is_an_error():
    loader = wf.Loader(lasting(lognormal(2000)), Draws(), batch_seconds=60, workers=0, rank=0, world_size=4)
    list(islice(loader, 3))
    state = loader.state_dict()
    loader.load_state_dict(state | {"consumed": state["consumed"] + 1})
    with pytest.raises(wf.Error, match="damaged"):
        list(loader)
