"""Budgets for attention's cost, and the search for the largest that a step survives."""

import numpy as np
import pytest
import torch
from streams import Words, lognormal, source, stream

import wavefeed as wf


@pytest.fixture(scope="module")
def corpus():
    return source("a", lognormal(3000))


def longest(batch, column="duration"):
    return max(row[column] for row in batch.rows)


@pytest.mark.parametrize("steps", [None, 300])
@pytest.mark.parametrize(
    ("unit", "column", "most", "doubling"), [("seconds", "duration", 300, 15), ("tokens", "words", 2000, 40)]
)
def test_a_quadratic_budget_bounds_and_levels_the_work(corpus, steps, unit, column, most, doubling):
    loader = stream(corpus, steps=steps, **{f"batch_{unit}": most, f"quadratic_{unit}": doubling})
    work = [len(batch.ids) * (longest(batch, column) + longest(batch, column) ** 2 / doubling) for batch in loader]
    assert max(work) <= most
    assert np.mean(work) > 0.88 * most


@pytest.mark.parametrize("steps", [None, 300])
def test_the_remedy_for_a_row_over_a_quadratic_budget_works(corpus, steps):
    with pytest.raises(wf.Error, match=r"Use batch_seconds=90 or more, .* corpus.filter\(max_seconds=23.42\)"):
        stream(corpus, steps=steps, batch_seconds=60, quadratic_seconds=15)
    assert len(stream(corpus, steps=steps, batch_seconds=90, quadratic_seconds=15))
    assert len(stream(corpus.filter(max_seconds=23.42), steps=steps, batch_seconds=60, quadratic_seconds=15))
    with pytest.raises(wf.Error, match="Give batch_seconds= too"):
        stream(corpus, steps=steps, batch_rows=4, quadratic_seconds=15)


def memory_of(batch):
    return len(batch.ids) * (longest(batch) ** 2 + 3 * longest(batch, "words"))


def step_within(memory, error=torch.cuda.OutOfMemoryError):
    def step(batch):
        if memory_of(batch) > memory:
            raise error("CUDA out of memory.")

    return step


@pytest.mark.parametrize("steps", [None, 400])
@pytest.mark.parametrize(
    ("vary", "guess"), [("batch_seconds", None), ("batch_seconds", 5), ("batch_tokens", 10**5), ("batch_rows", None)]
)
def test_no_batch_fails_at_the_budget_found_and_some_does_a_little_above(corpus, steps, vary, guess):
    found = wf.largest_budget(corpus, Words(), step_within(40_000), vary=vary, steps=steps, **{vary: guess})
    assert max(map(memory_of, stream(corpus, steps=steps, **{vary: found}))) <= 40_000
    assert max(map(memory_of, stream(corpus, steps=steps, **{vary: int(1.03 * found) + 1}).heaviest(6))) > 40_000


def test_the_search_ends_at_both_extremes_and_hides_no_other_error(corpus, caplog):
    with pytest.raises(wf.Error, match="runs out of memory even at batch_seconds=30"):
        wf.largest_budget(corpus, Words(), step_within(10, RuntimeError))
    assert wf.largest_budget(corpus[:20], Words(), step_within(np.inf)) >= 20 * corpus[:20].durations.max()
    assert "memory sets no limit" in caplog.text
    with pytest.raises(RuntimeError, match="size of tensor"):
        wf.largest_budget(corpus, Words(), lambda batch: torch.ones(2) + torch.ones(3))


@pytest.mark.gpu
def test_the_search_on_a_real_gpu(corpus):
    bytes_a_second = torch.cuda.mem_get_info()[0] // 1000

    def step(batch):
        torch.empty(int(len(batch.ids) * longest(batch) * bytes_a_second), dtype=torch.uint8, device="cuda")

    assert 850 < wf.largest_budget(corpus, Words(), step) < 1100
