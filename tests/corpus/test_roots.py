"""A column of paths keeps its root. The folders here hold different audio under the same names."""

import pickle

import numpy as np
import pytest
import soundfile
from helpers import only_batch, write_jsonl

import wavefeed as wf

LEVELS = {"noisy": 0.25, "clean": 0.5, "elsewhere": 0.125}


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name, level in LEVELS.items():
        (tmp_path / name).mkdir()
        for key in "ab":
            soundfile.write(tmp_path / name / f"{key}.wav", np.full(round(3200 * level), level), 16_000)
    for name, column in (("noisy", "audio"), ("clean", "clean")):
        write_jsonl(tmp_path / name / "rows.jsonl", [{"id": key, column: f"{key}.wav"} for key in "ab"])
    monkeypatch.chdir(tmp_path / "elsewhere")
    return tmp_path


@pytest.fixture
def pairs(home):
    return wf.open(home / "noisy/rows.jsonl").join(home / "clean/rows.jsonl")


def folders(corpus, column="audio"):
    """The folder that each row's clip is really from."""
    by_level = {level: name for name, level in LEVELS.items()}
    return [by_level[float(row.clip(column).audio().mean())] for row in corpus]


class CleanLevel(wf.Task):
    def example(self, row, rng):
        return row.clip("clean").audio()[:1]

    def collate_arrays(self, examples):
        return {"level": np.concatenate(examples)}


@pytest.mark.parametrize(
    "through",
    [
        lambda pairs, out: pairs,
        lambda pairs, out: pickle.loads(pickle.dumps(pairs)),
        lambda pairs, out: wf.mix([pairs[:1], pairs[1:]]),
        lambda pairs, out: wf.open(pairs),
        lambda pairs, out: wf.open(list(pairs)),
        lambda pairs, out: wf.open(row for row in pairs),
        lambda pairs, out: pairs.with_columns(speaker="anna", text=lambda row: row.id),
        lambda pairs, out: pairs.join([{"id": "a", "speaker": "anna"}], missing="keep"),
        lambda pairs, out: wf.pack(pairs, out, workers=0),
        lambda pairs, out: wf.prepare(pairs, "fbank", out, workers=0),
    ],
)
def test_each_column_keeps_its_own_root(pairs, home, through):
    corpus = through(pairs, home / "out")
    assert (folders(corpus), folders(corpus, "clean")) == (["noisy"] * 2, ["clean"] * 2)


def test_a_joined_path_stays_as_it_was_typed_and_reaches_workers(pairs):
    assert pairs[0]["clean"] == "a.wav"
    assert only_batch(pairs, CleanLevel(), workers=1)["level"].tolist() == [LEVELS["clean"]] * 2


def test_a_column_that_is_made_of_a_joined_one_takes_its_root(pairs):
    swapped = pairs.with_columns(audio=lambda row: row["clean"], clean=lambda row: row["audio"])
    assert (folders(swapped), folders(swapped, "clean")) == (["clean"] * 2, ["noisy"] * 2)
    assert (pairs.durations.tolist(), swapped.durations.tolist()) == ([0.05] * 2, [0.1] * 2)
    assert (
        folders(pairs.with_columns(next=lambda row: row["clean"].replace("a", "b", 1)[:1] + ".wav"), "next")
        == ["clean"] * 2
    )
    either = pairs.with_columns(audio=lambda row: row["clean"] if row.id == "a" else row["audio"])
    assert folders(either) == ["clean", "noisy"]
    assert folders(pairs.with_columns(clean="a.wav"), "clean") == ["noisy"] * 2


def test_rows_that_a_join_leaves_alone_keep_their_root(home):
    better = write_jsonl(home / "clean/better.jsonl", [{"id": "b", "audio": "b.wav"}])
    assert folders(wf.open(home / "noisy/rows.jsonl").join(better, missing="keep")) == ["noisy", "clean"]


def test_joining_a_corpus_of_several_roots(home):
    parts = [
        write_jsonl(home / name / "p.jsonl", [{"id": key, "x": "a.wav"}])
        for key, name in [("a", "clean"), ("b", "elsewhere")]
    ]
    assert folders(wf.open(home / "noisy/rows.jsonl").join(wf.open(parts)), "x") == ["clean", "elsewhere"]


def test_a_table_of_labels_may_name_files_as_the_corpus_does(home):
    (home / "labels").mkdir()
    np.save(home / "noisy/a.npy", np.arange(3))
    labels = write_jsonl(home / "labels/rows.jsonl", [{"id": "a", "codes": "a.npy", "clean": "a.wav"}])
    row = wf.open(home / "noisy/rows.jsonl")[:1].join(labels)[0]
    assert row.array("codes").tolist() == [0, 1, 2]
    with pytest.raises(wf.Error, match=r"labels/a\.wav does not exist"):  # and is not taken for the row's own audio
        row.clip("clean").audio()


def test_opening_a_corpus_again(pairs, home):
    mixture = wf.mix([pairs[:1], pairs[1:]], [3, 1], by="rows", until="all")
    assert wf.open(mixture).sources == mixture.sources
    assert folders(wf.open(pairs, columns={"audio": "clean", "duration": None})) == ["clean"] * 2
    assert folders(wf.open(pairs, root=home / "elsewhere", columns={"duration": None})) == ["elsewhere"] * 2
    other = wf.open(write_jsonl(home / "clean/own.jsonl", [{"id": "c", "audio": "a.wav"}]))
    assert folders(wf.open([pairs[0], other[0], {"audio": "a.wav"}])) == ["noisy", "clean", "elsewhere"]
