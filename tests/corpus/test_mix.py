"""Mixtures: their shares, columns and saved states."""

import json
import pickle
import shutil
from collections import Counter
from functools import partial

import numpy as np
import pyarrow.compute as pc
import pytest
from helpers import Draws, assert_same_batches, ids_of, make_corpus, on_ranks, table_of, write_jsonl

import wavefeed as wf


@pytest.fixture
def three(tmp_path):
    """400 s in 200 rows, 100 s in 10 rows, and 40 s in 40 rows."""
    return [table_of(tmp_path / name, [s] * rows) for name, s, rows in (("a", 2, 200), ("b", 10, 10), ("c", 1, 40))]


def drawn(corpus):
    counts = Counter(key[0] for key in ids_of(wf.Loader(corpus, Draws(), batch_seconds=40, workers=0)))
    assert sorted(counts.values()) == sorted(s["epoch_rows"] for s in corpus.sources if s["epoch_rows"])
    return dict(counts)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"a": 200, "b": 10}),
        ({"until": "all", "by": "rows"}, {"a": 200, "b": 10}),
        ({"weights": [1, 1]}, {"a": 50, "b": 10}),
        ({"weights": [1, 1], "until": "all"}, {"a": 200, "b": 40}),
        ({"weights": [3, 1], "by": "rows"}, {"a": 30, "b": 10}),
        ({"weights": [3, 1], "by": "rows", "until": "all"}, {"a": 200, "b": 67}),
        ({"weights": [3, 1], "hours": 1}, {"a": 1350, "b": 90}),
        ({"weights": [4, 1], "by": "rows", "hours": 0.5}, {"a": 400, "b": 100}),
        ({"temperature": 2}, {"a": 100, "b": 10}),
        ({"weights": [9, 1], "temperature": 2, "by": "rows"}, {"a": 30, "b": 10}),
        ({"weights": [1, 0], "until": "all"}, {"a": 200}),
    ],
)
def test_an_epoch_has_each_source_in_its_share(three, options, expected):
    assert drawn(wf.mix(three[:2], **options)) == expected


def test_nesting_and_the_source_column(three):
    a, b, c = three
    inner = wf.mix({"a": a, "b": b}, {"b": 1, "a": 3}, by="rows")  # 60 s and 100 s
    outer = wf.mix({"ab": inner, "c": c}, [2, 1])
    assert drawn(outer) == {"a": 15, "b": 5, "c": 40}
    assert Counter(row["source"] for row in outer) == {"ab/a": 200, "ab/b": 10, "c": 40}
    assert [source["name"] for source in outer.sources] == ["ab/a", "ab/b", "c"]
    assert outer.sources[1] == pytest.approx(
        {"name": "ab/b", "rows": 10, "hours": 100 / 3600, "epoch_rows": 5, "epoch_hours": 50 / 3600, "repeats": 0.5}
    )
    listed = wf.mix([inner, c, c])
    assert list(dict.fromkeys(row["source"] for row in listed)) == [source["name"] for source in listed.sources]
    assert len(listed.sources) == len({source["name"] for source in listed.sources}) == 4


def test_weights_apply_to_what_filters_and_splits_leave(three, caplog):
    corpus = wf.mix(dict(zip("abc", three, strict=True)), [1, 1, 1], by="rows")
    assert drawn(corpus.filter(lambda row: row.id not in ("b0", "b1"))) == {"a": 8, "b": 8, "c": 8}
    assert drawn(corpus.filter(pc.field("source") != "b")) == {"a": 40, "c": 40}
    assert "'b' has no rows left" in caplog.text
    assert drawn(corpus[::-1].with_columns(language="de")) == {"a": 10, "b": 10, "c": 10}
    assert [part.columns for part in corpus.split([1, 1], apart="source")] == [corpus.columns] * 2


def test_sources_keep_their_own_roots_columns_and_audio(tmp_path):
    one = wf.open(make_corpus(tmp_path / "one", [0.3, 0.4], state_durations=False)).with_columns(snr=3)
    make_corpus(tmp_path / "two", [0.5])
    rooted = write_jsonl(tmp_path / "m.jsonl", [{"audio": "0.wav", "source": "x", "text": "y", "offset": 0.25}])
    funasr = write_jsonl(tmp_path / "two" / "f.jsonl", [{"key": "k", "source": "0.wav", "target": "z"}])
    corpus = wf.mix({"a": one, "b": wf.open(rooted, root={"x": tmp_path / "two"}), "c": wf.open(funasr)})
    corpus = pickle.loads(pickle.dumps(corpus.with_columns(source=lambda row: row["source"].upper())))
    assert [(row["source"], row["original_source"], row["snr"], row["start"]) for row in corpus] == [
        ("A", None, 3, None),
        ("A", None, 3, None),
        ("B", "x", None, 0.25),
        ("C", None, None, None),
    ]
    assert all(tuple(row) == corpus.columns for row in corpus)
    with wf.Loader(corpus, wf.tasks.ASR(), batch_tokens=99, batch_seconds=9, workers=1) as loader:
        (batch,) = loader
    found = sorted(zip(batch["speech_lengths"].tolist(), batch["text"], strict=True))
    assert found == [(4000, "y"), (4800, "c"), (6400, "ab c"), (8000, "z")]


@pytest.fixture
def make(tmp_path):
    rng = np.random.default_rng(0)
    sources = [table_of(tmp_path / "a", rng.uniform(1, 9, 60)), table_of(tmp_path / "b", rng.uniform(1, 3, 7))]
    return partial(wf.Loader, wf.mix(sources, [3, 2], by="rows", hours=0.05), Draws(), batch_seconds=20, workers=0)


@pytest.mark.parametrize("world_size", [1, 3])
def test_restoring_at_every_step_is_bit_exact(make, world_size):
    first, state = on_ranks(make, world_size)
    whole = first + on_ranks(make, world_size, state)[0]
    assert len({draw for batch in whole for draw in batch["draw"].tolist()}) == len(ids_of(whole))
    stepwise, state = [], None
    while len(stepwise) < len(whole):
        batches, state = on_ranks(make, world_size, state, steps=1)
        stepwise += batches
    assert_same_batches(stepwise, whole)
    assert (state["epoch"], state["consumed"], len(json.dumps(state)) < 1000) == (2, 0, True)


def test_from_two_ranks_to_three_to_one(make):
    seen, state = [], None
    for world_size, steps in ((2, 2), (3, 1), (1, None)):
        batches, state = on_ranks(make, world_size, state, steps)
        seen += [pair for batch in batches for pair in zip(batch.ids, batch["draw"].tolist(), strict=True)]
    assert sorted(seen) == sorted(
        pair for batch in make() for pair in zip(batch.ids, batch["draw"].tolist(), strict=True)
    )


def test_a_state_survives_a_move_and_names_other_shares(tmp_path, make):
    def loader(folder, **options):
        corpus = wf.mix([wf.open(folder / "a"), wf.open(folder / "b")], **options)
        return wf.Loader(corpus, Draws(), batch_seconds=20, workers=0)

    next(iter(source := loader(tmp_path, weights=[1, 1])))
    moved = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-moved"))
    loader(moved, weights=[2, 2]).load_state_dict(source.state_dict())
    with pytest.raises(wf.Error, match=r"settings: the mixture's sources or weights differ, "):
        loader(moved, weights=[2, 1]).load_state_dict(source.state_dict())


def test_the_order_of_a_saved_mixture_keeps_its_meaning(three):
    """Users hold states of mixtures. If this fails, migrate them; do not edit the expectation."""
    loader = wf.Loader(wf.mix(three, [1, 9, 2], hours=0.05), Draws(), batch_seconds=30, seed=4, workers=0)
    loader.set_epoch(3)
    assert loader.state_dict()["costs"] == "f861ac1e349c0803/cc9ddaf82dd3abee of 52"
    assert [" ".join(batch.ids[:3]) for batch in loader] == [
        "b9 b2 b1",
        "c17 c0 c35",
        "c8 a73 a71",
        "b3 b5 b7",
        "b0 b4 b2",
        "a36 a108 a86",
        "b1 a125 a15",
        "a118 b5 c14",
        "b3 b8 b6",
        "c20 c24 c22",
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": [1]}, "one number for each of the 3"),
        ({"weights": [0, 0, 0]}, "not all 0"),
        ({"weights": [1, -1, 1]}, "a weight must"),
        ({"weights": {"x": 1}}, "but the sources are"),
        ({"by": "hours"}, "by must"),
        ({"temperature": 0}, "temperature must"),
        ({"until": "all", "hours": 3}, "Give only one of them"),
        ({"column": "text"}, "cannot name the source"),
    ],
)
def test_bad_settings(three, options, cause):
    with pytest.raises(wf.Error, match=cause):
        wf.mix(three, **options)


def test_bad_sources(three):
    with pytest.raises(wf.Error, match="list or a dict of corpora"):
        wf.mix(three[0])
    with pytest.raises(wf.Error, match="'b' has no rows"):
        wf.mix({"a": three[0], "b": three[1][:0]})
