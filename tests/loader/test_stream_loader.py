"""A loader with `steps=`: its loop, new weights, and states that meet changes."""

import json
import logging
import pickle
import time
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from helpers import Draws, assert_same_batches, ids_of, logged, make_corpus, run_wavefeed, write_jsonl, write_shards
from stand_ins import ArrayDraws, Fussy, Starts
from streams import Words, lognormal, run, source, stream, visits_in

import wavefeed as wf
from wavefeed.plan.stream import sorting


@pytest.fixture(scope="module")
def parts():
    return {name: source(name, lognormal(rows, seed=rows)) for name, rows in {"a": 3000, "b": 2000, "c": 1000}.items()}


def mixture(parts, *names, weights=None):
    return wf.mix({name: parts[name] for name in names}, weights)


def test_a_stream_is_one_run_of_its_steps_however_it_is_looped_over(parts):
    whole = list(stream(parts["a"], batch_seconds=60, steps=12))
    loader = stream(parts["a"], batch_seconds=60, steps=12)
    early = iter(loader)
    batches = [next(early), next(early), *islice(loader, 4), next(early)]
    loader.set_epoch(3)
    assert_same_batches([*batches, *loader], whole)
    assert (len(loader), len(whole), loader.state_dict()["step"], list(early)) == (12, 12, 12, [])
    assert "12 steps on rank 0 of 1; at step 12" in repr(loader)
    with logged("has finished its 12 steps"):
        assert not list(loader)

    longer = stream(parts["a"], batch_seconds=60, steps=20)
    longer.load_state_dict(loader.state_dict())
    assert_same_batches(list(longer), list(stream(parts["a"], batch_seconds=60, steps=20))[12:])


def test_weights_and_resumes_give_the_same_batches_however_far_the_workers_had_run(parts):
    def batches(workers, pause, resume):
        corpus = mixture(parts, "a", "b", weights=[1, 1])
        seen = []
        state = None
        for stop in filter(None, [resume, 30]):
            with stream(corpus, ArrayDraws(), batch_seconds=60, steps=30, workers=workers) as loader:
                if state:
                    loader.load_state_dict(json.loads(state))
                for batch in islice(loader, stop - len(seen)):
                    seen.append(batch)
                    if len(seen) in (5, 12):
                        time.sleep(pause)
                        loader.set_weights({"a": 0, "b": 1} if len(seen) == 5 else [3, 1])
                state = json.dumps(loader.state_dict())
        return seen

    plain = batches(0, 0, None)
    assert {key[0] for key in ids_of(plain[5:12])} == {"b"}
    assert {key[0] for key in ids_of(plain[12:])} == {"a", "b"}
    assert_same_batches(batches(2, 0.3, None), plain)
    assert_same_batches(batches(1, 0, 5), plain)
    assert_same_batches(batches(0, 0, 14), plain)


def shares_in(batches):
    seconds = Counter()
    for batch in batches:
        for row in batch.rows:
            seconds[row["source"]] += row.duration
    return {name: own / seconds.total() for name, own in seconds.items()}


def test_the_name_of_an_inner_mixture_weighs_its_sources_together(parts):
    corpus = wf.mix({"inner": mixture(parts, "a", "b", weights=[1, 3]), "c": parts["c"]}, [0, 1])
    loader = stream(corpus, batch_seconds=60, steps=500)
    loader.set_weights({"inner": 4, "c": 1})
    assert shares_in(loader) == pytest.approx({"inner/a": 0.2, "inner/b": 0.6, "c": 0.2}, abs=0.02)


def test_setting_weights_at_every_step_keeps_the_shares(parts):
    loader = stream(mixture(parts, "a", "c"), batch_seconds=60, steps=400)
    batches = []
    loader.set_weights([1, 3])
    for step, batch in enumerate(loader):
        batches.append(batch)
        loader.set_weights([1, 3 + step % 2 / 100])
    assert shares_in(batches) == pytest.approx({"a": 0.25, "c": 0.75}, abs=0.02)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"a": 1}, r"the sources are \['a', 'b'\]"),
        ({"a": 1, "b": 1, "d": 1}, "the weights name"),
        ({"a": 0, "b": 0}, "must not all be 0"),
        ({"a": -1, "b": 2}, "a weight must be"),
        ([1], "one number for each"),
    ],
)
def test_wrong_weights(parts, weights, message):
    with pytest.raises(wf.Error, match=message):
        stream(mixture(parts, "a", "b"), batch_seconds=60).set_weights(weights)


def test_what_needs_a_stream_or_epochs_says_so(parts):
    epochs = wf.Loader(parts["a"], Words(), batch_seconds=60, workers=0)
    steps = stream(parts["a"], batch_seconds=60)
    for call, message in [
        (lambda: epochs.set_weights([1]), "Give the loader steps="),
        (lambda: steps.set_weights([1]), "one source"),
        (lambda: epochs.load_state_dict(steps.state_dict()), "from a stream.*Give the loader steps="),
        (lambda: steps.load_state_dict(epochs.state_dict(), allow_changes=True), "is from a loader with epochs"),
        (lambda: steps.load_state_dict(steps.state_dict() | {"sources": "[{"}), "damaged"),
        (lambda: steps.load_state_dict({"version": 2}), "not a loader's state"),
        (lambda: steps.load_state_dict(steps.state_dict() | {"seed": 1}, allow_changes=True), "seed was 1 and is 0"),
        (lambda: stream(parts["a"], batch_seconds=60, shuffle=False), "always shuffled"),
        (lambda: stream(parts["a"], batch_seconds=20), r"row 'a-\d+': it costs .* Use batch_seconds=30"),
    ]:
        with pytest.raises(wf.Error, match=message):
            call()


CHANGES = {
    "batch_seconds was 100.0 and is 60.0": lambda parts: (
        mixture(parts, "a", "b", weights=[1, 1]),
        {"batch_seconds": 60},
    ),
    "the weight of 'b' was 0.5 in seconds and is 0.75": lambda parts: (mixture(parts, "a", "b", weights=[1, 3]), {}),
    "the source 'c' is new": lambda parts: (mixture(parts, "c", "a", "b", weights=[1, 1, 1]), {}),
    "the source 'b' is gone": lambda parts: (mixture(parts, "a"), {}),
    "the sources are in another order": lambda parts: (mixture(parts, "b", "a", weights=[1, 1]), {}),
    "the source 'a' has lost 1,000 of its 3,000 rows": lambda parts: (
        wf.mix({"a": parts["a"][1000:], "b": parts["b"]}, [1, 1]),
        {},
    ),
    "the rows of the source 'a' have another order": lambda parts: (
        wf.mix({"a": parts["a"][::-1], "b": parts["b"]}, [1, 1]),
        {},
    ),
    "batch_tokens was None and is 400": lambda parts: (mixture(parts, "a", "b", weights=[1, 1]), {"batch_tokens": 400}),
}


@pytest.mark.parametrize("cell_rows", [8192, 8])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_refused_or_else_logged_and_no_row_is_lost_or_early(parts, change, cell_rows, caplog, monkeypatch):
    monkeypatch.setattr(sorting, "_CELL_ROWS", cell_rows)
    before, state = run(mixture(parts, "a", "b", weights=[1, 1]), 2, 40, batch_seconds=100)
    corpus, options = CHANGES[change](parts)
    loader = stream(corpus, **{"batch_seconds": 100, "steps": 2500} | options)
    with pytest.raises(wf.Error, match=f"{change}.*allow_changes=True"):
        loader.load_state_dict(state)
    assert loader.state_dict()["step"] == 0

    with caplog.at_level(logging.WARNING, "wavefeed"):
        loader.load_state_dict(state, allow_changes=True)
    assert change in caplog.text
    resumed = stream(corpus, **{"batch_seconds": 100, "steps": 2500} | options)
    resumed.load_state_dict(loader.state_dict())
    assert_same_batches(list(islice(resumed, 5)), list(islice(loader, 5)))

    # Each row's first lap is the visit that it had before, or else its next one.
    resumed.load_state_dict(state, allow_changes=True)
    ids = [row.id for row in corpus]
    steps = resumed._sampler.order.steps(resumed.sampler.position, resumed._ranks)
    in_first_lap = Counter(
        ids[visit.row] for step in islice(steps, 1700) for visit in step.visits() if not visit.repeat
    )
    seen = visits_in(before)
    assert max(seen.values()) == 1
    assert in_first_lap == Counter(key for key in ids if key not in seen)


@pytest.mark.parametrize("alter", ["longer", "more", "some replaced", "renamed"])
def test_an_altered_source_starts_at_its_top_and_the_others_go_on(parts, alter, caplog):
    before, state = run(mixture(parts, "a", "b"), 1, 100, batch_seconds=100)
    seconds = parts["b"].durations
    other = {
        "longer": {"b": source("b", seconds * 1.1)},
        "more": {"b": source("b", [*seconds, 5.0])},
        "some replaced": {"b": source("b", seconds[:-100], id=[f"b-{n + 5000 * (n % 9 == 0)}" for n in range(1900)])},
        "renamed": {"d": parts["b"]},
    }[alter]
    after, _ = run(wf.mix({"a": parts["a"]} | other), 1, 100, state, batch_seconds=100, allow_changes=True)
    again = Counter(key[0] for key in visits_in(before) & visits_in(after))
    assert again["b"] > 50
    assert again["a"] < 5
    assert "It starts over, in a new order." in caplog.text


def test_a_corpus_may_move_and_become_one_source_of_a_mixture(parts, tmp_path):
    rows = [{"id": f"u{n}", "duration": seconds} for n, seconds in enumerate(lognormal(3000))]
    here, there = (wf.open(write_jsonl(tmp_path / name, rows)) for name in ("here.jsonl", "there.jsonl"))
    whole, _ = run(here, 1, 40, task=Draws(), batch_seconds=100)
    before, state = run(here, 1, 20, task=Draws(), batch_seconds=100)
    assert_same_batches(sum(run(there, 1, 20, state, task=Draws(), batch_seconds=100)[0], ()), sum(whole[20:], ()))
    corpus = wf.mix({"new": parts["c"], "old": there[5:]})
    after, _ = run(corpus, 1, 40, state, task=Draws(), batch_seconds=100, allow_changes=True)
    assert not visits_in(before) & visits_in(after)


def test_set_weights_outlast_a_new_budget_but_not_a_new_mixture(parts, caplog):
    _, state = run(mixture(parts, "a", "b"), 1, 3, weights=[0, 1], batch_seconds=100)
    kept, _ = run(mixture(parts, "a", "b"), 1, 30, state, batch_seconds=60, allow_changes=True)
    assert {key[0] for key in visits_in(kept)} == {"b"}
    dropped, _ = run(mixture(parts, "a", "b", "c"), 1, 30, state, batch_seconds=60, allow_changes=True)
    assert {key[0] for key in visits_in(dropped)} == {"a", "b", "c"}
    assert "its weights replace the weights from set_weights" in caplog.text


@pytest.mark.filterwarnings("ignore")
def test_a_distributed_checkpoint_loads_into_a_stream_of_other_sources(parts, tmp_path):
    loader = stream(mixture(parts, "a"), batch_seconds=100)
    seen = ids_of(islice(loader, 10))
    dcp.save({"loader": loader}, checkpoint_id=tmp_path)
    resumed = stream(mixture(parts, "a", "b"), batch_seconds=60, allow_changes=True)
    dcp.load({"loader": resumed}, checkpoint_id=tmp_path)
    assert resumed.state_dict()["step"] == 10
    assert not set(seen) & set(ids_of(islice(resumed, 20)))


def test_a_pickled_stream_goes_on(parts):
    loader = stream(parts["a"], ArrayDraws(), batch_seconds=100)
    next(iter(loader))
    assert_same_batches(list(islice(pickle.loads(pickle.dumps(loader)), 5)), list(islice(loader, 5)))


def test_bad_rows_are_counted_once_however_many_laps_meet_them(tmp_path):
    manifest = make_corpus(tmp_path, [0.1] * 20, state_durations=False)
    corpus = wf.open(manifest)
    (tmp_path / corpus[3]["audio"]).write_bytes(b"no audio")
    loader = stream(corpus, Fussy(lambda number: number == 7), batch_rows=4, steps=25, on_error="skip", max_skipped=2)
    visits = Counter(ids_of(loader))
    assert sorted(row.id for row in loader.skipped) == ["u3", "u7"]
    assert set(visits) == {f"u{n}" for n in range(20)} - {"u3", "u7"}
    assert loader.stats()["skipped_rows"] >= 8
    with pytest.raises(wf.Error, match="2 bad rows in this run"):
        list(stream(corpus, Fussy(lambda number: number == 7), batch_rows=4, on_error="skip", max_skipped=1))


def test_speeds_take_turns_and_the_budget_holds_the_true_audio(tmp_path):
    write_shards(make_corpus(tmp_path, np.linspace(0.2, 1, 24).round(2)), 6)
    corpus = wf.open(tmp_path / "tar")
    task = wf.tasks.ASR(augment=[wf.augment.Speed([0.8, 1.0, 1.25])])
    loader = stream(corpus, task, batch_seconds=3, steps=60)
    lengths = {}
    for batch in [*loader, *loader.heaviest()]:
        assert batch["speech"].numel() <= 3 * 16_000 + len(batch.ids)
        for key, length in zip(batch.ids, batch["speech_lengths"].tolist(), strict=True):
            lengths.setdefault(key, []).append(length)
    assert [len(set(own[:3])) for own in lengths.values()] == [3] * 24


def test_random_chunks_move_in_each_lap_and_resume(tmp_path):
    corpus = wf.open(make_corpus(tmp_path, [3.0, 4.0])).chunks(1, random=True)
    whole, _ = run(corpus, 1, 12, task=Starts(), batch_rows=7)
    _, state = run(corpus, 1, 5, task=Starts(), batch_rows=7)
    assert_same_batches(sum(run(corpus, 1, 7, state, task=Starts(), batch_rows=7)[0], ()), sum(whole[5:], ()))
    assert len(torch.cat([batch["start"] for (batch,) in whole]).unique()) > 50


def test_the_forecast_is_of_the_very_stream(tmp_path):
    paths = [
        write_jsonl(
            tmp_path / f"{name}.jsonl", [{"id": f"{name}{n}", "duration": own} for n, own in enumerate(lognormal(rows))]
        )
        for name, rows in (("a", 900), ("b", 300))
    ]
    flags = ["--weight=1", "--weight=2", "--batch-seconds=150", "--quadratic-seconds=30", "--ranks=2", "--steps=50"]
    figures = json.loads(run_wavefeed("stats", *paths, *flags, "--json").stdout)["stream"]
    steps, _ = run(
        wf.mix(list(map(wf.open, paths)), [1, 2]), 2, 50, task=Draws(), batch_seconds=150, quadratic_seconds=30
    )
    seconds = [[row.duration for row in batch.rows] for batch in sum(steps, ())]
    assert figures["hours"] == pytest.approx(sum(map(sum, seconds)) / 3600)
    assert figures["padding"] == pytest.approx(1 - sum(map(sum, seconds)) / sum(len(own) * max(own) for own in seconds))
    assert figures["sources"][1]["laps"] == sum(count for key, count in visits_in(steps).items() if key[0] == "b") / 300
    assert "balance of ranks" in run_wavefeed("stats", *paths, *flags).stdout


def test_a_large_streams_cached_costs_follow_the_values_that_they_came_from(tmp_path, monkeypatch):
    monkeypatch.setattr("wavefeed.tables.view.View.is_large", True)
    corpus = wf.open([{"id": str(n), "audio": f"{n}.wav", "duration": 1.0} for n in range(200)])
    for seconds in (1.0, 9.0):
        changes = [{"id": str(n), "duration": seconds if n == 3 else 1.0} for n in range(200)]
        by_function = corpus.with_columns(duration=lambda row, seconds=seconds: seconds if row.id == "3" else 1.0)
        for changed in corpus.join(changes), by_function:
            batches = list(wf.Loader(changed, Draws(), batch_seconds=10, steps=40, workers=0))
            assert {len(batch.ids) > 1 for batch in batches if "3" in batch.ids} == {seconds == 1}
