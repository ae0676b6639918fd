"""`Corpus.without`"""

import re
import shutil

import pytest
import soundfile
from helpers import logged, noise, write_jsonl
from hypothesis import given, settings
from hypothesis import strategies as st

import wavefeed as wf
from wavefeed.leaks import audio, texts

TEN = "one two three four five six seven eight nine ten"


def of_texts(name, rows):
    rows = [row if isinstance(row, dict) else {"text": row} for row in rows]
    return wf.open([{"id": f"{name}{n}", "duration": 5} | row for n, row in enumerate(rows)])


def ids(corpus):
    return corpus.column("id").to_pylist()


@pytest.mark.parametrize(
    ("ours", "theirs", "leaks"),
    [
        ("The baker waited.", "the  BAKER waited", True),
        ("It's the baker’s boat", "its the bakers boat", True),
        ("the baker waited", "the baker waited long", False),
        ("Well. The night train was late again! So what?", "the night train was late again", True),
        ("the night train was late again", "Well. The night train was late again! So what?", True),
        ("Thank you. We begin.", "Thank you. We end.", False),
        (f"and {TEN}, he said", f"so: {TEN.upper()} eleven", True),
        (f"and {TEN[4:]}, he said", f"so {TEN}", False),
        ("今天天气很好。", "今天 天气 很好", True),
        ("他说我们明天早上八点在火车站门口集合然后出发吧", "通知我们明天早上八点在火车站门口集合然后出发。", True),
        ("他说我们明天早上八点在机场见", "通知我们明天早上八点在火车站集合", False),
        ("Ｃａｆé au lait", "cafe\u0301 au lait", True),
        ("...", "...", False),
    ],
)
def test_shared_text(ours, theirs, leaks):
    train, test = of_texts("a", ["something else entirely", ours]), of_texts("b", [theirs])
    assert ids(train.without(test)) == ["a0", "a1"][: 2 - leaks]
    assert len(train.without(test, by="audio")) == 2


def test_a_short_text_that_many_rows_have_is_no_leak():
    train, test = of_texts("a", ["yes", "yes", "seven"]), of_texts("b", ["yes", "Seven."])
    assert ids(train.without(test)) == ["a0", "a1"]


def test_text_inside_segments_counts_on_both_sides():
    def timed(*lines):
        return {"segments": [{"start": n, "end": n + 1, "text": line} for n, line in enumerate(lines)]}

    recordings = of_texts(
        "a", [timed("so", TEN[:18], TEN[18:]), timed("well", "the night train was late"), timed("no")]
    )
    clips = of_texts("b", [f"{TEN} eleven", "The night train was late.", "a small boat"])
    assert ids(recordings.without(clips)) == ["a2"]
    assert ids(clips.without(recordings)) == ["b2"]


@settings(max_examples=40)
@given(*[st.lists(st.lists(st.sampled_from(["a", "b"]), min_size=3, max_size=13), min_size=1, max_size=12)] * 2)
def test_against_a_comparison_of_all_pairs(ours, theirs):
    def phrases(words):
        return {("whole", *words), *(tuple(words[n : n + 10]) for n in range(len(words) - 9))}

    known = set().union(*map(phrases, theirs))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(texts, "_BLOCK_ROWS", 5)
        patch.setattr(texts, "_BLOCK_CHARACTERS", 40)
        kept = of_texts("a", map(" ".join, ours)).without(of_texts("b", map(" ".join, theirs)))
    assert ids(kept) == [f"a{n}" for n, words in enumerate(ours) if not phrases(words) & known]


@pytest.fixture
def sides(tmp_path, monkeypatch):
    monkeypatch.setattr(audio, "_BLOCK_ROWS", 3)
    for seed, name in enumerate(["talk.wav", "clip.wav", "other.wav"]):
        soundfile.write(tmp_path / name, noise(3, seed=seed), 16_000)
    soundfile.write(tmp_path / "call.wav", noise(3, channels=2), 16_000)
    soundfile.write(tmp_path / "converted.flac", noise(3, seed=1), 16_000)
    shutil.copy(tmp_path / "clip.wav", tmp_path / "copy.wav")
    shutil.copy(tmp_path / "talk.wav", tmp_path / "talk again.wav")
    train = {
        "neighbour": {"audio": "talk.wav", "start": 0, "duration": 1.05},
        "overlap": {"audio": "./talk.wav", "start": 1.5, "duration": 1},
        "whole": {"audio": "talk.wav"},
        "copy": {"audio": "copy.wav"},
        "converted": {"audio": "converted.flac"},
        "of equal size": {"audio": "other.wav"},
        "overlap in a copy": {"audio": "talk again.wav", "start": 0.5, "duration": 1},
        "apart in a copy": {"audio": "talk again.wav", "start": 2, "duration": 1},
        "other channel": {"audio": "call.wav", "channel": 1},
        "both channels": {"audio": "call.wav"},
        "sentence": {"audio": "other.wav", "text": "The baker waited."},
    }
    test = [
        {"audio": "talk.wav", "start": 1, "duration": 1, "text": "the baker waited"},
        {"audio": "clip.wav"},
        {"audio": "call.wav", "channel": 0},
    ]
    train = [{"id": key, "text": key} | row for key, row in train.items()]
    return wf.open(write_jsonl(tmp_path / "a.jsonl", train)), wf.open(write_jsonl(tmp_path / "b.jsonl", test))


KEPT = ["neighbour", "of equal size", "apart in a copy", "other channel"]


def test_shared_audio_and_the_counts_by_cause(sides):
    train, test = sides
    with logged("Dropped 7 of 11 rows for .*: 3 overlap a test clip .*; 3 have a copy .*; 1 have a test sentence"):
        assert ids(train.without(test)) == KEPT
    assert ids(train.without(test, by="audio")) == [*KEPT, "sentence"]
    assert len(train.without(test, by="text")) == 10


def test_check_finds_the_same_rows(sides):
    train, test = sides
    found = {
        finding.id
        for finding in wf.check(train, against=test).findings
        if re.match("shared_(audio|text)", finding.kind)
    }
    assert found == set(ids(train)) - set(KEPT)


def test_a_packed_corpus_still_overlaps_its_source(sides, tmp_path):
    train, test = sides
    packed = wf.pack(train[:2], tmp_path / "packed", codec="opus", workers=0)
    assert ids(packed.without(test)) == ["neighbour"]
    assert len(test.without(packed)) == 2


def test_the_test_set_must_be_a_corpus(sides):
    with pytest.raises(wf.Error, match="takes a corpus"):
        sides[0].without("test.jsonl")
