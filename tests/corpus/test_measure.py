"""What is measured of rows is found once, for the rows that are asked for, and is never stale."""

import os
import time

import numpy as np
import pytest
from helpers import make_corpus, table_of

import wavefeed as wf
from wavefeed.tables import mapper


@pytest.fixture
def probed(monkeypatch):
    """The ids of the rows whose durations are probed."""
    seen = []
    probe = wf.Row.probe_duration
    monkeypatch.setattr(wf.Row, "probe_duration", lambda row: seen.append(row.id) or probe(row))
    return seen


@pytest.mark.parametrize(
    "ask",
    [
        lambda rows: rows[0].duration,
        lambda rows: dict(rows[1]),
        lambda rows: rows.filter(lambda row: row.duration > 0),
        lambda rows: rows.with_columns(id=lambda row: f"{row.duration}"),
        lambda rows: wf.mix([rows, rows])[3].duration,
    ],
)
def test_no_row_outside_a_slice_is_probed(tmp_path, probed, ask):
    ask(wf.open(make_corpus(tmp_path, [0.1, 0.2, 0.3, 0.4], state_durations=False))[1:3])
    assert set(probed) == {"u1", "u2"}


def test_a_measure_is_found_once_and_follows_its_key_and_its_values(tmp_path):
    corpus = table_of(tmp_path / "t.jsonl", np.ones(300), text=lambda n: "x" * n)
    calls = []

    def size(text):
        calls.append(text)
        return len(text)

    def measured(rows, key="a"):
        calls.clear()
        return rows.measure(wf.Row.text, size, key=key).tolist(), len(calls) >= len(rows)

    assert measured(corpus) == (list(range(300)), True)
    assert measured(corpus) == (list(range(300)), False)
    assert measured(corpus, key="b") == (list(range(300)), True)
    edited = corpus.with_columns(text=lambda row: "edit" if row.id == "t1" else row["text"])
    assert measured(edited) == ([0, 4, *range(2, 300)], True)
    assert corpus.measure(wf.Row.text, lambda text: 2 * len(text), key="a")[1] == 2  # the spot checks see this one


def test_a_change_deep_within_an_array_is_seen(tmp_path):
    corpus = table_of(tmp_path / "t.jsonl", np.ones(40))

    def sums(middle):
        rows = corpus.with_columns(x=lambda row: np.r_[np.zeros(2000), middle * (row.id == "t1"), np.zeros(2000)])
        return rows.measure(lambda row: row["x"], np.sum, key="sum")[1]

    assert (sums(1), sums(2)) == (1, 2)


def test_the_durations_of_another_column(tmp_path):
    corpus = wf.open(make_corpus(tmp_path, [0.1, 0.2])).with_columns(clean=lambda row: f"{1 - int(row.id[1])}.wav")
    assert corpus.measure(lambda row: row.clip("clean"), lambda clip: clip.duration, key="s").tolist() == [0.2, 0.1]


class TooOdd(Exception):
    pass


@pytest.mark.system
def test_workers_measure_in_order_and_an_error_keeps_its_type_and_names_its_row(tmp_path, monkeypatch):
    monkeypatch.setattr(mapper, "_WORTH_WORKERS_SECONDS", 0)
    monkeypatch.setattr(mapper, "_MAX_JOB_ROWS", 256)
    corpus = table_of(tmp_path / "t.jsonl", np.ones(3000), n=lambda n: n)
    parent = os.getpid()
    started = tmp_path / "a-worker-has-started"

    def size(number):
        if number == 2999:
            raise TooOdd
        if os.getpid() != parent:
            started.touch()
        elif number > 256 and not started.exists():
            time.sleep(0.05)  # until a worker has started, this process does the jobs
        return number + 0.5 * (os.getpid() != parent)

    found = corpus[:-1].measure(lambda row: row["n"], size, key="n")
    assert (found.astype(int).tolist(), (found % 1).any()) == (list(range(2999)), True)
    with pytest.raises(TooOdd) as raised:
        corpus[2990:].measure(lambda row: row["n"], size, key="n")
    assert "row 't2999'" in raised.value.__notes__[0]


def test_a_measure_must_be_a_number(tmp_path):
    corpus = table_of(tmp_path / "t.jsonl", [1])
    for size in (lambda _: None, lambda _: float("nan"), lambda _: "3"):
        with pytest.raises(wf.Error, match="row 't0': its measure must be a finite number"):
            corpus.measure(lambda row: row.id, size, key="bad")
