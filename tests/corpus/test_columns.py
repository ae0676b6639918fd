"""with_columns, join and filter by a function."""

import pickle

import datasets
import numpy as np
import pandas
import pyarrow
import pytest
from helpers import make_corpus, only_batch, write_jsonl

import wavefeed as wf


@pytest.fixture
def corpus(tmp_path):
    return wf.open(make_corpus(tmp_path, [0.1, 0.2, 0.3], state_durations=False))


def test_constants_and_functions_chain_and_reach_workers(corpus):
    changed = corpus.with_columns(language="de", text=lambda row: row["text"].upper(), old=lambda row: row["text"])
    changed = changed[1:].with_columns(text=lambda row: f"{row['language']} {row['text']}")
    assert dict(changed[0]) == dict(corpus[1]) | {"text": "de AB C", "language": "de", "old": "ab c"}
    assert (corpus[1]["text"], "language" in corpus.columns) == ("ab c", False)
    assert only_batch(changed, wf.tasks.ASR(), workers=1)["text"] == ["de AB C", "de AB AB C"]
    assert pickle.loads(pickle.dumps(changed))[0]["text"] == "de AB C"


def test_the_manifests_own_name_is_the_same_column(tmp_path):
    row = wf.open(write_jsonl(tmp_path / "m.jsonl", [{"source": "a.wav", "target": "x"}])).with_columns(target="y")[0]
    assert (row["target"], row["text"]) == ("y", "y")


def test_new_audio_gets_new_durations(corpus):
    assert corpus.durations.tolist() == [0.1, 0.2, 0.3]
    assert corpus.with_columns(audio="2.wav").durations.tolist() == [0.3] * 3
    assert corpus[1:].with_columns(audio=lambda row: "0.wav").durations.tolist() == [0.1] * 2
    segments = corpus.with_columns(start=0.05, channel=0)
    assert segments.durations.tolist() == [0.05, 0.15, 0.25]
    assert len(segments.with_columns(duration=0.01)[2].audio()) == 160


def test_new_ids_change_the_state(corpus):
    renamed = corpus.with_columns(id=lambda row: row.id.upper())
    assert only_batch(renamed, wf.tasks.ASR()).ids == ["U0", "U1", "U2"]
    with pytest.raises(wf.Error, match="ids or their order"):
        wf.Loader(renamed, wf.tasks.ASR(), batch_rows=1).load_state_dict(
            wf.Loader(corpus, wf.tasks.ASR(), batch_rows=1).state_dict()
        )


def test_bad_columns(corpus):
    for columns, cause in [
        ({"duration": "long"}, "row 'u0': the new duration"),
        ({"text": ["a", "b", "c"]}, "use join"),
    ]:
        with pytest.raises(wf.Error, match=cause):
            corpus.with_columns(**columns)
    with pytest.raises(wf.Error, match="row 'u0': 'text' must be text"):
        only_batch(corpus.with_columns(text=5), wf.tasks.ASR())


ROWS = [{"id": f"u{n}", "text": f"new {n}", "scores": [n, 1]} for n in (2, 9, 0, 1)]


@pytest.mark.parametrize(
    "table",
    [
        lambda path: ROWS,
        lambda path: {key: np.array([row[key] for row in ROWS]) for key in ROWS[0]},
        lambda path: pyarrow.Table.from_pylist(ROWS),
        lambda path: pandas.DataFrame(ROWS),
        lambda path: pandas.DataFrame(ROWS).set_index("id"),
        lambda path: datasets.Dataset.from_list(ROWS),
        lambda path: write_jsonl(path, ROWS),
        lambda path: wf.open(write_jsonl(path, ROWS)),
    ],
)
def test_join_matches_by_id_not_by_place(corpus, tmp_path, table):
    joined = corpus[::-1].join(table(tmp_path / "more.jsonl"))
    assert [dict(row) for row in joined] == [
        dict(corpus[n]) | {"text": f"new {n}", "scores": [n, 1]} for n in (2, 1, 0)
    ]


def test_join_on_another_column(corpus, tmp_path):
    speakers = write_jsonl(tmp_path / "speakers.jsonl", [{"speaker": "7", "accent": "Welsh"}])
    joined = corpus.with_columns(speaker=7).join(speakers, on="speaker")
    assert [(row.id, row["accent"]) for row in joined] == [(f"u{n}", "Welsh") for n in range(3)]
    assert only_batch(joined, wf.tasks.ASR(), workers=1).ids == ["u0", "u1", "u2"]


def test_join_loses_nothing_silently(corpus):
    for table, cause in [
        (ROWS[:3], r"train\.jsonl:2: row 'u1': the table to join has no row"),
        (ROWS + ROWS[:1], "'u2' twice"),
        ([{"key": "u0"}], "no column 'id'"),
        ({"u0": "text"}, "as columns"),
    ]:
        with pytest.raises(wf.Error, match=cause):
            corpus.join(table)
    kept = corpus.join(ROWS[:1], missing="keep")
    assert [(row["text"], row["scores"]) for row in kept] == [("c", None), ("ab c", None), ("new 2", [2, 1])]


def test_a_function_filters_before_anything_is_probed(corpus, tmp_path):
    (tmp_path / "0.wav").unlink()
    assert [row.id for row in corpus.filter(lambda row: row.id != "u0", max_seconds=0.2)] == ["u1"]


def test_new_messages_or_sources_get_new_durations(corpus, tmp_path):
    talks = corpus.with_columns(audio=None)
    for n, seconds in enumerate([0.1, 0.2]):
        turn = {"role": "user", "content": f"<|startofspeech|>!{n}.wav<|endofspeech|>"}
        assert talks.with_columns(messages=lambda row, turn=turn: [turn])[0].duration == seconds
    roots = {"here": tmp_path, "there": make_corpus(tmp_path / "there", [0.5]).parent}
    mapped = wf.open(write_jsonl(tmp_path / "m.jsonl", [{"audio": "0.wav", "source": "here"}]), root=roots)
    assert [mapped[0].duration, mapped.with_columns(source="there")[0].duration] == [0.1, 0.5]
