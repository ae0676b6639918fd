"""`group_by=` and `group_rows=`"""

import json
from collections import Counter
from itertools import combinations, islice

import numpy as np
import pytest
from helpers import Draws, ids_of, logged, make_corpus, on_ranks
from hypothesis import given, settings
from hypothesis import strategies as st

import wavefeed as wf


def speakers(counts, seed=0, name="s", varied=True):
    rng = np.random.default_rng(seed)
    return wf.open(
        [
            {
                "id": f"{name}{speaker}/{n}",
                "speaker": f"{name}{speaker}",
                "duration": float(rng.uniform(1, 9) if varied else 2),
            }
            for speaker, count in enumerate(counts)
            for n in range(count)
        ]
    )


def loader_of(corpus, **options):
    return wf.Loader(corpus, Draws(), group_by="speaker", workers=0, **options)


def groups_in(batch, size):
    """Its speakers, once it is checked to hold whole groups of different ones."""
    groups = np.array([row["speaker"] for row in batch.rows]).reshape(-1, size)
    assert (groups == groups[:, :1]).all()
    assert len(set(groups[:, 0])) == len(groups)
    assert batch.filler or len(set(batch.ids)) == len(batch.ids)
    return groups[:, 0].tolist()


COUNTS = st.lists(st.integers(0, 14), min_size=1, max_size=20)
BUDGETS = st.sampled_from(
    [{"batch_rows": 4}, {"batch_rows": 13}, {"batch_seconds": 40}, {"batch_seconds": 90, "batch_rows": 16}]
)


@settings(max_examples=60)
@given(COUNTS, st.integers(1, 4), BUDGETS, st.integers(1, 4), st.integers(1, 4), st.integers(0, 9), st.booleans())
def test_epochs_on_any_ranks_with_a_resize(counts, size, budget, ranks, later_ranks, stop, bucket):
    counts = [count + size for count in counts]
    corpus = speakers(counts)

    def make(**where):
        return loader_of(corpus, group_rows=size, bucket=bucket, **budget, **where)

    whole, state = on_ranks(make, ranks)
    steps = len(make(rank=0, world_size=ranks))
    assert len(whole) == steps * ranks == len(on_ranks(make, ranks, state)[0])
    seen = Counter(key.partition("/")[0] for key in set(ids_of(whole)))
    assert seen == {f"s{speaker}": count - count % size for speaker, count in enumerate(counts)}
    assert len(ids_of(whole)) == sum(seen.values())

    before, state = on_ranks(make, ranks, steps=stop % steps)
    assert [batch.ids for batch in before + on_ranks(make, ranks, state)[0]] == [batch.ids for batch in whole]
    after, _ = on_ranks(make, later_ranks, state)
    assert sorted(ids_of(before + after)) == sorted(ids_of(whole))
    for batch in whole + after:
        groups_in(batch, size)
        assert len(batch.rows) <= budget.get("batch_rows", 99)
        assert len(batch.rows) * max(row.duration for row in batch.rows) <= budget.get("batch_seconds", 999)


@settings(max_examples=30)
@given(COUNTS, COUNTS, st.integers(1, 3), BUDGETS, st.integers(1, 3), st.sampled_from([0.02, 0.7, 5]))
def test_streams_and_epochs_of_mixtures(first, second, size, budget, ranks, weight):
    parts = {
        "a": speakers([count + size for count in first]),
        "b": speakers([count + size for count in second], name="t"),
    }
    mixture = wf.mix(parts, [weight, 1], by="rows")

    def make(**where):
        return loader_of(mixture, group_rows=size, steps=12, **budget, **where)

    whole, _ = on_ranks(make, ranks)
    before, state = on_ranks(make, ranks, steps=5)
    assert [(batch.ids, batch["draw"].tolist()) for batch in before + on_ranks(make, ranks, state)[0]] == [
        (batch.ids, batch["draw"].tolist()) for batch in whole
    ]
    resized, _ = on_ranks(make, ranks + 1, state)
    assert (len(whole), len(resized)) == (12 * ranks, 7 * (ranks + 1))
    loader = loader_of(mixture, group_rows=size, **budget)
    epochs = [list(loader) for _ in range(3)]
    assert set(map(len, epochs)) == {len(loader)}
    for batch in [*whole, *resized, *(batch for epoch in epochs for batch in epoch)]:
        groups_in(batch, size)


def test_batches_are_full_and_every_epoch_has_other_company():
    loader = loader_of(speakers([10 + n % 7 for n in range(40)], varied=False), batch_rows=32, group_rows=4)
    epochs = [list(loader) for _ in range(4)]
    assert all(sorted(len(batch.rows) for batch in epoch)[1:] == [32] * (len(loader) - 1) for epoch in epochs)
    assert len({key for epoch in epochs for key in ids_of(epoch)}) == sum(10 + n % 7 for n in range(40))
    met = {pair for epoch in epochs for batch in epoch for pair in combinations(sorted(groups_in(batch, 4)), 2)}
    assert len(met) > 0.8 * 40 * 39 / 2
    groups = [frozenset(batch.ids[first : first + 4]) for epoch in epochs for batch in epoch for first in (0,)]
    assert len(set(groups)) > 0.95 * len(groups)


def test_rows_are_still_bucketed_by_length():
    batches = list(loader_of(speakers([5] * 600), batch_seconds=100))
    seconds = [[row.duration for row in batch.rows] for batch in batches]
    assert sum(map(sum, seconds)) > 0.95 * sum(len(batch) * max(batch) for batch in seconds)
    assert sum(map(sum, seconds)) > 0.9 * 100 * len(batches)


def test_drop_last_keeps_only_full_batches():
    def make(**where):
        return loader_of(speakers([9] * 21), batch_rows=8, group_rows=2, drop_last=True, **where)

    batches, _ = on_ranks(make, 4)
    assert [len(batch.rows) for batch in batches] == [8] * 20
    with pytest.raises(wf.Error, match="drop_last=True leaves nothing"):
        loader_of(speakers([30, 2, 2, 2]), batch_rows=8, group_rows=2, drop_last=True)


def test_a_frequent_value_makes_batches_smaller_and_loses_no_row():
    with logged(r"75% of the rows have the speaker 's0'.*corpus.balance"):
        loader = loader_of(speakers([30, 4, 4, 2]), batch_rows=8, group_rows=2)
    assert (len(loader), len(set(ids_of(loader)))) == (15, 40)


def test_the_weights_of_a_mixture_hold_and_all_rows_come():
    mixture = wf.mix({"a": speakers([1] * 400), "b": speakers([1] * 100, name="t")}, [1, 1], by="rows")
    loader = loader_of(mixture, batch_rows=10)
    epochs = [ids_of(loader) for _ in range(12)]
    assert all(sum(key[0] == "t" for key in ids) == 100 and 97 <= len(ids) - 100 <= 100 for ids in epochs)
    assert len({key for ids in epochs for key in ids}) == 500

    stream = loader_of(mixture, batch_rows=10, steps=300)
    list(islice(stream, 7))
    stream.set_weights({"a": 9, "b": 1})
    resumed = loader_of(mixture, batch_rows=10, steps=300)
    resumed.load_state_dict(json.loads(json.dumps(stream.state_dict())))
    assert resumed.weights == pytest.approx({"a": 0.9, "b": 0.1})
    ids = ids_of(stream)
    assert ids == ids_of(resumed)
    assert np.mean([key[0] == "t" for key in ids]) == pytest.approx(0.1, abs=0.015)


def test_a_skipped_row_takes_its_group_with_it(tmp_path):
    corpus = wf.open(make_corpus(tmp_path, [0.1] * 12)).with_columns(speaker=lambda row: int(row.id[1:]) % 3)
    (tmp_path / "4.wav").unlink()
    loader = wf.Loader(
        corpus, wf.tasks.ASR(), batch_rows=6, group_by="speaker", group_rows=2, on_error="skip", workers=0
    )
    assert sorted(len(groups_in(batch, 2)) for batch in loader) == [2, 3]
    assert [row.id for row in loader.skipped] == ["u4"]


def test_the_heaviest_batch_is_one_of_groups():
    loader = loader_of(speakers([8] * 30), batch_seconds=60, group_rows=2)
    heaviest = loader.heaviest()
    assert all(groups_in(batch, 2) for batch in heaviest)
    sizes = [
        [len(batch.rows) * max(row.duration for row in batch.rows) for batch in batches]
        for batches in (loader, heaviest)
    ]
    assert max(sizes[0]) <= max(sizes[1]) <= 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_rows": 8, "group_rows": 4}, r"'s1', has 3 rows, fewer than group_rows=4.*corpus.filter"),
        ({"batch_rows": 2, "group_rows": 3}, "more than batch_rows=2"),
        ({"batch_seconds": 5, "group_rows": 3}, "a group of 3 rows of its length costs 6 seconds"),
        ({"batch_rows": 2, "shortest_first": True}, "shortest_first"),
    ],
)
def test_settings_that_cannot_be_met(options, message):
    with pytest.raises(wf.Error, match=message):
        loader_of(speakers([4, 3], varied=False), **options)


def test_a_state_knows_its_groups():
    corpus = speakers([4] * 6)
    for steps in (None, 9):
        state = loader_of(corpus, batch_rows=4, group_rows=2, steps=steps).state_dict()
        for other in ({}, {"group_by": "speaker"}):
            with pytest.raises(wf.Error, match="group"):
                wf.Loader(corpus, Draws(), batch_rows=4, steps=steps, **other).load_state_dict(state)


def test_lists_of_labels_are_counted_and_balanced_as_ast_does():
    lists = [["speech"]] * 800 + [["speech", "dog"]] * 150 + [["dog"]] * 30 + [["harp", "speech", "harp"]] * 20
    corpus = wf.open([{"id": n, "duration": 3.6, "labels": labels} for n, labels in enumerate(lists)])
    rows = {"speech": 970, "dog": 180, "harp": 20}
    assert corpus.counts("labels") == {
        label: pytest.approx({"rows": n, "hours": n / 1000}) for label, n in rows.items()
    }
    weights = Counter()
    for labels in lists:
        weights[tuple(labels)] += sum(1 / rows[label] for label in set(labels)) / 3
    loader = wf.Loader(corpus.balance("labels"), Draws(), batch_rows=50, workers=0)
    drawn = Counter(tuple(row["labels"]) for batch in loader for row in batch.rows)
    assert dict(drawn) == pytest.approx({labels: 1000 * weight for labels, weight in weights.items()}, abs=1)
    only_dogs = corpus.balance("labels", {"speech": 0, "dog": 1, "harp": 0})
    assert {source["name"]: source["epoch_rows"] for source in only_dogs.sources} == {
        "speech and 1 more": 0,
        "speech+dog and 1 more": 1000,
    }


def test_evaluation_never_omits_the_rows_that_fill_no_group():
    corpus = wf.open([{"id": f"r{n}", "duration": 1, "speaker": "ab"[n % 2]} for n in range(9)])
    options = {"batch_rows": 4, "group_by": "speaker", "group_rows": 2, "workers": 0}
    with pytest.raises(wf.Error, match="1 rows do not fill a group"):
        wf.Loader(corpus, Draws(), **options).for_evaluation()
    assert sorted(ids_of(wf.Loader(corpus[:8], Draws(), **options).for_evaluation())) == [f"r{n}" for n in range(8)]
