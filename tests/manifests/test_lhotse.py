"""Lhotse's manifests, with Lhotse itself as the reference; and every other public sample."""

import warnings

import lhotse
import numpy as np
import pytest
import soundfile
from helpers import noise, only_batch, run_tool

import wavefeed as wf


@pytest.fixture
def fixtures(samples, monkeypatch):
    monkeypatch.chdir(samples / "lhotse")
    return samples / "lhotse/test/fixtures"


def assert_same_as_cuts(corpus, cuts):
    assert len(corpus) == len(cuts) > 0
    for row, cut in zip(corpus, cuts, strict=True):
        assert (row.id, row.duration) == (cut.id, pytest.approx(cut.duration))
        assert row.get("text", "") == " ".join(part.text or "" for part in cut.supervisions)
        np.testing.assert_allclose(row.audio(), cut.load_audio().mean(axis=0), atol=1e-7)


@pytest.mark.parametrize("name", ["ami/cuts.json", "libri/cuts.json", "libri/cuts_no_feats.json", "ljspeech/cuts.json"])
def test_published_cuts(fixtures, name):
    assert_same_as_cuts(wf.open(fixtures / name), lhotse.CutSet.from_file(fixtures / name))


def test_published_features(fixtures, tmp_path):
    (cut,) = lhotse.CutSet.from_file(fixtures / "libri/cuts_no_recording.json")
    for own in (cut, cut.truncate(offset=1.234, duration=2.005)):
        lhotse.CutSet.from_cuts([own]).to_file(tmp_path / "cuts.jsonl")
        assert np.array_equal(
            only_batch(wf.open(tmp_path / "cuts.jsonl"), wf.tasks.ASR())["speech"][0], own.load_features()
        )


@pytest.mark.parametrize("name", ["mini_librispeech", "mini_librispeech2"])
def test_a_published_kaldi_folder_and_its_manifests(fixtures, name):
    run_tool("sox", "--version")
    recordings = lhotse.load_manifest(fixtures / name / "lhotse/recordings.jsonl.gz")
    parts = lhotse.load_manifest(fixtures / name / "lhotse/supervisions.jsonl.gz")
    for path in (fixtures / name, fixtures / name / "lhotse", fixtures / name / "lhotse/recordings.jsonl.gz"):
        corpus = wf.open(path, allow_commands=True)
        assert [(row.id, row["text"], row["speaker"]) for row in corpus] == [(p.id, p.text, p.speaker) for p in parts]
        assert corpus.durations == pytest.approx([part.duration for part in parts], abs=0.025)
        expected = recordings[corpus[-1]["recording"]].load_audio(
            offset=corpus[-1]["start"], duration=corpus[-1].duration
        )
        np.testing.assert_allclose(corpus[-1].audio(), expected[0], atol=1e-4)  # sox dithers at random


def test_published_recordings_and_supervisions(fixtures):
    recordings, corpus = lhotse.load_manifest(fixtures / "audio.json"), wf.open(fixtures / "audio.json")
    assert np.array_equal(
        corpus.select(["recording-1-1"])[0].audio(), recordings["recording-1"].load_audio(channels=1)[0]
    )
    assert np.allclose(corpus.select(["recording-2"])[0].audio(), recordings["recording-2"].load_audio().mean(axis=0))
    row = wf.open(fixtures / "supervision.json")[2]
    assert np.array_equal(row.audio(), recordings["recording-2"].load_audio(channels=0, offset=0.1, duration=0.2)[0])


@pytest.fixture
def cut(tmp_path):
    soundfile.write(tmp_path / "a.flac", noise(2, channels=3), 16_000)
    whole = lhotse.Recording.from_file(tmp_path / "a.flac").to_cut()
    whole.supervisions = [
        lhotse.SupervisionSegment("s", "a", 0.5, 1, channel=[0, 1, 2], text="x", custom={"path": "p"})
    ]
    return whole


def saved(tmp_path, *cuts):
    lhotse.CutSet.from_cuts(cuts).to_file(tmp_path / "cuts.jsonl.gz")
    return tmp_path / "cuts.jsonl.gz"


def test_cuts_that_lhotse_makes(tmp_path, cut):
    cuts = [cut, cut.to_mono()[2].truncate(offset=0.25, duration=1.5)]
    assert_same_as_cuts(corpus := wf.open(saved(tmp_path, *cuts)), cuts)
    assert corpus[0]["original_path"] == "p"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda cut: cut.perturb_tempo(2), "the transform Tempo"),
        (lambda cut: cut.with_channels([0, 2]), r"channels \[0, 2\]"),
        (lambda cut: cut.truncate(duration=1), "reaches outside the cut"),
    ],
)
def test_cuts_that_cannot_be_reproduced_are_refused_by_name(tmp_path, cut, change, cause):
    with pytest.raises(wf.Error, match=f":2: row .*{cause}"):
        wf.open(saved(tmp_path, cut.with_id("good"), change(cut)))
    with pytest.raises(wf.Error, match=cause):
        wf.open(saved(tmp_path, change(cut)))


ROWS = {"common_voice.tsv": 5, "train_sample100.tsv": 100, "dev-sample100_st_en_de_local.tsv": 99, "metadata.csv": 8}


def test_every_public_manifest_opens(samples):
    suffixes = (".json", ".jsonl", ".gz", ".tsv", ".csv", ".scp", ".list", ".tar")
    paths = [path for path in samples.rglob("*") if path.suffix in suffixes and "prompts" not in path.parts]
    assert len(paths) >= 40
    for path in [*paths, samples / "music", samples / "ljspeech"]:
        with warnings.catch_warnings(action="ignore" if "sups" in path.name else "error"):
            if path.name == "overlayed_cut_manifest.json":  # a mix of stored features, which has no samples
                with pytest.raises(wf.Error, match="mixes cuts that have no recording"):
                    wf.open(path)
                continue
            corpus = wf.open(path)
        assert len(corpus) == ROWS.get(path.name, len(corpus)), path
        assert (
            all(row["audio"] for row in corpus)
            if "audio" in corpus.columns
            else {"messages", "recording", "tracks"} & {*corpus.columns}
        ), path
    assert wf.open(samples / "speecht5/SpeechLM/dataset/LibriSpeech/asr/train_sample100.tsv")[0]["text"].startswith(
        "CHAPTER ONE MISSUS"
    )
    assert wf.open(samples / "salmonn/data/example_data.json")[0]["task"] == "asr"
