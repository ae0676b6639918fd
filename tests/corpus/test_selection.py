"""Filters, `select` and `split`."""

import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import make_corpus, table_of

import wavefeed as wf


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.setattr("wavefeed.tables.view.PASS_ROWS", 64)
    return table_of(
        tmp_path / "u",
        1 + np.arange(300) % 17,
        txt=lambda n: None if n % 50 == 0 else "é字" * (n % 6),
        speaker=lambda n: f"s{n * n % 23}",
        snr=lambda n: None if n % 7 == 0 else n / 10,
        meta=lambda n: {"noisy": n % 3 == 0},
        mixed=lambda n: n if n % 2 else "x",
    )


def ids(corpus):
    return [row.id for row in corpus]


@pytest.mark.parametrize(
    ("expression", "function"),
    [
        (pc.field("snr") > 12, lambda row: row.get("snr", 0) > 12),
        (pc.field("snr").is_null(), lambda row: row["snr"] is None),
        (pc.field("speaker").isin(["s1", "s4"]), lambda row: row["speaker"] in ("s1", "s4")),
        (pc.utf8_length(pc.field("txt")) > pc.field("duration"), lambda row: len(row["text"] or "") > row.duration),
        (pc.field("meta", "noisy"), lambda row: row["meta"]["noisy"]),
        (pc.field("loud") == "S9", lambda row: row["speaker"] == "s9"),
    ],
)
def test_an_expression_keeps_what_the_same_function_keeps(corpus, expression, function):
    corpus = corpus[::-2].with_columns(loud=lambda row: row["speaker"].upper())
    assert 0 < len(corpus.filter(expression)) < len(corpus)
    assert ids(corpus.filter(expression)) == [row.id for row in corpus if function(row)]


def test_an_expression_probes_durations(tmp_path):
    corpus = wf.open(make_corpus(tmp_path, [0.2, 0.6, 0.4], state_durations=False))
    assert ids(corpus.filter(pc.field("duration") > 0.3)) == ["u1", "u2"]


@pytest.mark.parametrize(
    "expression", [pc.field("nope") > 1, pc.field("speaker") > 1, pc.field("snr"), pc.field("mixed") == 1]
)
def test_an_expression_that_cannot_be_applied(corpus, expression):
    with pytest.raises(wf.Error, match=r"cannot be applied|mixes types"):
        corpus.filter(expression)


def test_text_length_is_in_characters(corpus):
    assert ids(corpus.filter(min_chars=2, max_chars=6)) == [r.id for r in corpus if 2 <= len(r["text"] or "") <= 6]
    assert len(corpus.with_columns(text=lambda row: row.id).filter(max_chars=2)) == 10
    with pytest.raises(wf.Error, match="no text to measure"):
        wf.open(corpus.view.name, columns={"text": None}).filter(min_chars=1)


def test_select(corpus):
    back = corpus[::-1]
    assert ids(back.select([2, 0, -1, 2])) == ["u297", "u299", "u0", "u297"]
    assert ids(back.select(["u7", "u250", "u7"])) == ["u7", "u250", "u7"]
    assert ids(corpus.select(corpus.durations == 17)) == [f"u{n}" for n in range(16, 300, 17)]
    assert ids(corpus.select(range(2))) == ["u0", "u1"]
    assert ids(corpus.select([])) == []
    for rows, cause in (([300], "no row 300"), ([True], "each of the 300"), ([0.5], "whole"), ("u1", "a list")):
        with pytest.raises(wf.Error, match=cause):
            corpus.select(rows)
    with pytest.raises(wf.Error, match="no rows have the id 'v'"):
        corpus.select(["u1", "v"])
    with pytest.raises(wf.Error, match="2 rows have the id 'u1'"):
        corpus.select([1, 1]).select(["u1"])


def test_split(corpus):
    parts = corpus.split([0.8, 0.1, 0.1], seed=1)
    assert list(map(len, parts)) == [240, 30, 30]
    assert sorted(key for part in parts for key in ids(part)) == sorted(ids(corpus))
    assert ids(parts[1]) == sorted(ids(parts[1]), key=lambda key: int(key[1:]))
    assert ids(parts[1]) == ids(corpus.split([240, 30, 30], seed=1)[1]) != ids(corpus.split([8, 1, 1], seed=2)[1])
    assert list(map(len, corpus.split([1e-9, 1, 1e-9]))) == [1, 298, 1]


@pytest.mark.parametrize("seed", range(5))
def test_a_split_keeps_speakers_apart_whatever_the_order(corpus, seed):
    train, test = corpus.split([0.75, 0.25], seed=seed, apart="speaker")
    assert not {row["speaker"] for row in train} & {row["speaker"] for row in test}
    assert (len(train) + len(test), abs(len(test) - 75) <= 14) == (300, True)
    assert ids(corpus[::-1].split([0.75, 0.25], seed=seed, apart="speaker")[1]) == ids(test)[::-1]


@pytest.mark.parametrize(
    ("shares", "apart", "cause"),
    [
        (0.9, None, "relative size of each part"),
        ([1] * 13, "speaker", "13 parts cannot be made of 12"),
        ([1, 1], "snr", "'u0': it has no 'snr'"),
        ([1, 1], "who", "no column 'who'"),
    ],
)
def test_a_split_that_cannot_be_made(corpus, shares, apart, cause):
    with pytest.raises(wf.Error, match=cause):
        corpus.split(shares, apart=apart)


def test_none_copies_the_table(cache, corpus):
    files, held = set(cache.rglob("*")), pa.total_allocated_bytes()
    parts = (
        corpus.filter(pc.field("snr") > 1, min_chars=1, max_seconds=9).select(range(50)).split([1, 1], apart="speaker")
    )
    assert all(part.view.tables == corpus.view.tables for part in parts)
    for _ in range(500):  # Arrow's threads free a filter's scratch memory after it has returned
        time.sleep(0.01 * (pa.total_allocated_bytes() > held))
    assert (set(cache.rglob("*")), pa.total_allocated_bytes() <= held) == (files, True)
