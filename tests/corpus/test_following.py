"""A cut row's id, clips, words and frame labels agree with its times, after any change of them."""

import numpy as np
import pytest
import soundfile
from helpers import noise, write_jsonl

import wavefeed as wf
from wavefeed.tables.column import Stored

SAMPLES = noise(6)


@pytest.fixture
def chunks(tmp_path):
    soundfile.write(tmp_path / "a.wav", SAMPLES, 16_000)
    soundfile.write(tmp_path / "b.wav", SAMPLES[::-1], 16_000)
    np.save(tmp_path / "pitch.npy", np.arange(600.0))
    words = [{"start": n + 0.25, "end": n + 0.75, "word": str(n)} for n in range(6)]
    row = {"id": "a", "audio": "a.wav", "clean": "b.wav", "km": list(range(300)), "pitch": "pitch.npy", "words": words}
    return wf.open(write_jsonl(tmp_path / "m.jsonl", [row])).chunks(2)


@pytest.mark.parametrize("by_join", [False, True])
@pytest.mark.parametrize(("start", "seconds"), [(3, 1), (1, 2), (1, 4)])
def test_everything_follows_new_times(chunks, start, seconds, by_join):
    times = {"start": start, "duration": seconds}
    (row,) = chunks[1:2].join([{"id": "a@2-4", **times}]) if by_join else chunks[1:2].with_columns(**times)
    end = start + seconds
    assert row.id == f"a@{start}-{end}"
    assert np.array_equal(row.clip("clean").audio(), SAMPLES[::-1][start * 16_000 : end * 16_000])
    assert row["km"] == list(range(start * 50, end * 50))
    assert row.array("pitch").tolist() == list(range(start * 100, end * 100))
    assert [(word["start"], word["word"]) for word in row["words"]] == [
        (n - start + 0.25, str(n)) for n in range(start, end)
    ]


def test_stored_labels_cannot_be_widened(chunks, tmp_path):
    chunks.save(tmp_path / "chunks.jsonl")
    stored = wf.open(tmp_path / "chunks.jsonl")[1:2]
    assert stored.with_columns(start=3, duration=1)[0]["km"] == list(range(150, 200))
    with pytest.raises(wf.Error, match="reaches outside the 2 s that its 'km' covers"):
        stored.with_columns(start=3)[0]["km"]


def test_a_clip_that_is_added_to_cut_rows_may_be_as_long_as_those(chunks, tmp_path):
    soundfile.write(tmp_path / "enhanced.wav", SAMPLES[:32_000], 16_000)
    row = chunks[1:2].with_columns(enhanced="enhanced.wav").chunks(1)[1]
    assert np.array_equal(row.clip("enhanced").audio(), SAMPLES[16_000:32_000])


def test_different_spans_have_different_ids():
    segments = [{"start": 0, "end": 1, "text": text, "speaker": text} for text in "xy"]
    corpus = wf.open([{"id": "a", "audio": "a.wav", "duration": 4, "segments": segments}])
    both = corpus.segments() + corpus.chunks(2) + corpus.chunks(3) + corpus.chunks(4, random=True)
    assert both.column("id").to_pylist() == ["a@0-1", "a@0-1#2", "a@0-2", "a@2-4", "a@0-3", "a@3-4", "a@~0-4"]


@pytest.mark.parametrize("as_text", [False, True])
def test_a_long_recordings_values_are_not_read_for_each_row(monkeypatch, as_text):
    units = list(range(30_000))
    words = [{"start": n / 2, "end": n / 2 + 0.4, "word": str(n)} for n in range(1200)]
    row = {"audio": "a.wav", "duration": 600, "km": " ".join(map(str, units)) if as_text else units, "words": words}
    chunks = wf.open([row]).chunks(7)
    read, at = [], Stored.at
    monkeypatch.setattr(Stored, "at", lambda column, number: read.append(column.identity) or at(column, number))
    assert [unit for chunk in chunks for unit in chunk.array("km")] == units
    assert [word["word"] for chunk in chunks for word in chunk["words"]] == [word["word"] for word in words]
    assert read
    assert not [name for name in read if name.endswith(("/km", "/words"))]


def test_a_transcript_is_kept_where_segments_only_mark_speech():
    row = {"audio": "a.wav", "duration": 5, "text": "hello", "segments": [{"start": 1, "end": 2}]}
    assert [(window["text"], window.duration) for window in wf.open([row]).windows(30)] == [("hello", 5)]
