"""Columns with a role mean the same when with_columns or join sets them as in a manifest."""

import warnings

import numpy as np
import pytest
import soundfile
import torch
from helpers import Numbers, logged, noise, only_batch, write_jsonl

import wavefeed as wf

SAMPLES = noise(4)
FBANK = wf.features.Fbank()


@pytest.fixture
def corpus(tmp_path):
    soundfile.write(tmp_path / "a.wav", SAMPLES, 16_000)
    soundfile.write(tmp_path / "quiet.wav", SAMPLES / 64, 16_000)
    rows = [{"id": key, "audio": "a.wav", "duration": 4.0, "text": "1 2", "other": "quiet.wav"} for key in "ab"]
    return wf.open(write_jsonl(tmp_path / "rows.jsonl", rows))


@pytest.mark.parametrize(
    "times", [{"start": 1.0, "end": 2.5}, {"end": 2}, {"start": 3, "end": -1}, {"start": "0,5", "end": "1,25"}]
)
def test_an_end_makes_the_segment_that_it_does_in_a_manifest(corpus, tmp_path, times):
    expected = wf.open([{"audio": str(tmp_path / "a.wav")} | times])[0]
    for change in (corpus.with_columns, lambda **values: corpus.join([{"id": key} | values for key in "ab"])):
        row = change(**times)[1]
        assert row.duration == expected.duration
        assert np.array_equal(row.audio(), expected.audio())


def test_an_end_changes_only_the_rows_that_get_one(corpus):
    joined = corpus.join([{"id": "b", "start": 1, "end": 2}], missing="keep")
    longer = joined.with_columns(end=lambda row: row["end"] and row["end"] + 1)
    assert (joined.durations.tolist(), longer.durations.tolist()) == ([4, 1], [4, 2])


def test_an_end_that_was_declared_a_label_stays_one(tmp_path, corpus):
    path = write_jsonl(tmp_path / "labelled.jsonl", [{"audio": "a.wav", "end": "noon"}])
    assert wf.open(path, columns={"end": None}).with_columns(end=1)[0].duration == 4


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"start": 2, "end": 1}, "the new end must come after the start"),
        ({"start": 1, "end": 2, "duration": 3}, "disagrees"),
        ({"end": "noon"}, "the new end must be a number"),
        ({"start": -1}, "the new start must be a number"),
        ({"duration": float("nan")}, "the new duration must be a number"),
        ({"channel": 0.5}, "a channel's number"),
        ({"id": None}, "the new id must be text"),
        ({"audio": 1.5}, "the new audio must be text"),
    ],
)
def test_what_a_manifest_may_not_hold_is_refused(corpus, values, cause):
    with pytest.raises(wf.Error, match=f"rows.jsonl:1: row 'a': .*{cause}"):
        corpus.with_columns(**values)


def test_cleared_text_is_no_transcript(corpus, tmp_path):
    cleared = corpus.with_columns(text=None)
    cropping = wf.tasks.ASR(augment=[wf.augment.Crop(1)])
    for rows in (cleared, wf.mix([cleared, cleared]), wf.pack(cleared, tmp_path / "out", workers=0)):
        assert list(only_batch(rows, cropping, workers=0)) == ["speech", "speech_lengths"]
    assert ("text" in cleared.columns, "text" in cleared[0], cleared[0]["text"]) == (False, False, None)
    assert "missing_text" not in {finding.kind for finding in wf.check(cleared).findings}
    assert only_batch(cleared.with_columns(text="new"), wf.tasks.ASR(), workers=0)["text"] == ["new"] * 2
    with pytest.raises(wf.Error, match="no transcript"):
        only_batch(wf.mix([corpus, cleared]), wf.tasks.ASR(), workers=0)


@pytest.fixture
def prepared(corpus, tmp_path):
    with_features = wf.prepare(corpus, FBANK, tmp_path / "features", workers=0)
    return wf.prepare(with_features, lambda row: {"codes": np.ones((2, 9), int)}, tmp_path / "both", workers=0)


@pytest.mark.parametrize(
    "change",
    [
        lambda rows, folder: rows.with_columns(start=1.0, duration=1.0),
        lambda rows, folder: rows.with_columns(audio=lambda row: row.path("other")),
        lambda rows, folder: rows.join([{"id": "b", "start": 2, "duration": 1}], missing="keep"),
        lambda rows, folder: wf.open(folder / "both", columns={"audio": "other"}),
    ],
)
def test_prepared_arrays_do_not_outlive_their_audio(prepared, tmp_path, change):
    with logged("'features', 'codes' can no longer be used"):
        changed = change(prepared, tmp_path)
    assert changed.prepared == {}
    batch = only_batch(changed[1:], wf.tasks.ASR(features=FBANK), workers=0)
    assert torch.equal(batch["speech"][0], FBANK(changed[1].audio(16_000)))
    for task in (wf.tasks.ASR(), wf.tasks.CodecTTS(Numbers())):
        with pytest.raises(wf.Error, match="prepared from other audio"):
            only_batch(changed.with_columns(caption="1"), task, workers=0)
    assert only_batch(changed.with_columns(features=None), wf.tasks.ASR(), workers=0)["speech"].ndim == 2
    assert "features" not in wf.pack(changed, tmp_path / "packed", workers=0).columns


def test_prepared_arrays_stay_while_their_audio_does(prepared, tmp_path):
    with warnings.catch_warnings(action="error"):
        same = [
            prepared.join(tmp_path / "rows.jsonl"),
            prepared.with_columns(audio=None),
            prepared.with_columns(duration=4.01, id=lambda row: row.id.upper(), text="3"),
        ]
    assert all(rows.prepared == prepared.prepared for rows in same)


def test_joined_codes_are_read_from_their_own_folder(corpus, prepared):
    assert corpus.join(prepared)[0].array("codes").shape == (2, 9)
