"""Any column that names audio is checked, packed and prepared as audio, and no output points into the cache."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers import noise, write_jsonl, write_tar

import wavefeed as wf
from wavefeed.tables import side_files

NAMES = ("noisy", "clean", "first", "second")


def samples_of(name, row):
    return noise(0.2, seed=10 * row + NAMES.index(name))


def wav_bytes(samples):
    soundfile.write(data := io.BytesIO(), samples, 16_000, format="WAV")
    return data.getvalue()


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    folder.mkdir()
    rows = []
    for n in range(3):
        for name in NAMES:
            soundfile.write(folder / f"{name}{n}.wav", samples_of(name, n), 16_000)
        (folder / f"{n}.TextGrid").write_text(f"grid {n}")
        others = {"clean": f"clean{n}.wav", "voices": [f"first{n}.wav", f"second{n}.wav"], "grid": f"{n}.TextGrid"}
        rows.append({"id": f"r{n}", "audio": f"noisy{n}.wav", "text": "hello"} | others)
    return write_jsonl(folder / "rows.jsonl", rows)


def assert_all_clips(corpus, names=NAMES):
    assert len(corpus) == 3
    for n, row in enumerate(corpus):
        assert np.array_equal([clip.audio() for clip in row.clips], [samples_of(name, n) for name in names])


def test_pack_stores_every_clip(source, tmp_path):
    wf.pack(wf.open(source), tmp_path / "packed", workers=0)
    for clip in source.parent.glob("*.wav"):
        clip.unlink()
    packed = wf.open(shutil.move(tmp_path / "packed", tmp_path / "moved"))
    assert_all_clips(packed)
    assert Path(packed[1].path("grid")).read_text() == "grid 1"
    assert_all_clips(wf.prepare(packed, "fbank", tmp_path / "prepared", workers=0))
    again = wf.pack(packed, tmp_path / "again", workers=0)
    shutil.rmtree(tmp_path / "moved")
    assert_all_clips(again)
    assert wf.check(again, deep=True).ok


def test_a_rate_applies_to_every_clip(source, tmp_path):
    packed = wf.pack(wf.open(source), tmp_path / "packed", rate=8000, workers=0)
    assert [len(clip.audio()) for clip in packed[0].clips] == [1600] * 4


def test_outputs_that_leave_the_files_in_place_name_them_absolutely(source, tmp_path):
    corpus = wf.open(source)
    wf.check(corpus).write_clean(tmp_path / "clean.jsonl")
    wf.pack(corpus, tmp_path / "nemo", to="nemo", workers=0)
    wf.prepare(corpus, "fbank", tmp_path / "prepared", workers=0)
    for name in ("clean.jsonl", "nemo/manifest.json", "prepared"):
        assert_all_clips(made := wf.open(tmp_path / name))
        assert Path(made[2].path("grid")).read_text() == "grid 2"


def test_the_other_members_of_a_tar_are_packed_too(tmp_path):
    members = {}
    for n in range(3):
        members |= {
            f"r{n}.wav": wav_bytes(samples_of("noisy", n)),
            f"r{n}.clean.wav": wav_bytes(samples_of("clean", n)),
        }
        np.save(vector := io.BytesIO(), np.full(4, n))
        members[f"r{n}.npy"] = vector.getvalue()
    packed = wf.pack(wf.open(write_tar(tmp_path / "0.tar", members)), tmp_path / "packed", workers=0)
    (tmp_path / "0.tar").unlink()
    assert_all_clips(packed, NAMES[:2])
    assert packed[2].array("npy").tolist() == [2] * 4


def test_a_missing_or_broken_clip_is_a_finding_and_fails_its_row(source, tmp_path):
    (source.parent / "clean0.wav").unlink()
    (source.parent / "second2.wav").write_bytes(b"RIFF")
    found = [(finding.id, finding.kind, finding.message.partition(":")[0]) for finding in wf.check(source).findings]
    assert found == [("r0", "missing_side_file", "clean"), ("r2", "misshapen_side_file", "voices")]
    with pytest.warns(UserWarning, match="Rows that failed, and are left out: 2"):
        assert [row.id for row in wf.pack(wf.open(source), tmp_path / "packed", workers=0, on_error="skip")] == ["r1"]


def test_a_column_that_leads_to_no_file_at_all_is_text_and_is_reported(source, tmp_path):
    corpus = wf.open(source).with_columns(episode=lambda row: f"{row.id}.mp3")
    checked = wf.check(corpus)
    assert (checked.ok, [finding.kind for finding in checked.findings]) == (True, ["column_without_files"])
    with pytest.raises(wf.Error, match=r"'episode' names audio.*on_error='skip'"):
        wf.pack(corpus, tmp_path / "packed", workers=0)
    packed = wf.pack(corpus, tmp_path / "packed", workers=0, on_error="skip")
    assert [row["episode"] for row in packed] == ["r0.mp3", "r1.mp3", "r2.mp3"]


def test_a_rerun_adds_the_clips_that_the_first_release_left_out(source, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(side_files.SideFiles, "in_row", lambda self, row: iter(()))
        assert wf.pack(wf.open(source), tmp_path / "packed", workers=0)[0]["clean"] == "clean0.wav"
    packed = wf.pack(wf.open(source), tmp_path / "packed", workers=0)
    shutil.rmtree(source.parent)
    assert_all_clips(packed)


def write_clean(corpus, out):
    out.mkdir()
    wf.check(corpus).write_clean(out / "manifest.json")


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (lambda corpus, out: wf.pack(corpus, out, workers=0), ""),
        (lambda corpus, out: wf.prepare(corpus, "fbank", out, workers=0), ""),
        (lambda corpus, out: wf.pack(corpus, out, to="nemo", workers=0), "manifest.json"),
        (lambda corpus, out: wf.pack(corpus, out, to="funasr", workers=0), "data.jsonl"),
        (lambda corpus, out: wf.pack(corpus, out, to="lhotse", workers=0), "cuts.jsonl.gz"),
        (write_clean, "manifest.json"),
    ],
)
def test_audio_that_was_given_as_bytes_outlasts_the_cache(tmp_path, cache, write, name):
    rows = [
        {"id": f"r{n}", "audio": wav_bytes(samples_of("noisy", n)), "clean": wav_bytes(samples_of("clean", n))}
        for n in range(3)
    ]
    write(wf.open(rows), tmp_path / "out")
    shutil.rmtree(cache / "embedded")
    made = wf.open(tmp_path / "out" / name)
    assert_all_clips(made, NAMES[:2])
    assert str(cache) not in json.dumps([dict(row) for row in made])


@pytest.mark.parametrize(
    ("column", "array", "frames"),
    [
        ("codes", np.ones((4, 50), np.int16), 50),
        ("mimi_codes", np.ones((1, 4, 50), np.int16), 50),
        ("codes", np.ones(50, np.int16), 50),
        ("activity", np.ones((50, 4), np.int8), 50),
        ("features", np.ones((1, 50, 4), np.float32), 50),
    ],
)
def test_the_length_of_a_functions_array_is_its_frames(source, tmp_path, column, array, frames):
    prepared = wf.prepare(wf.open(source)[:1], lambda row: {column: array}, tmp_path / "out", workers=0)
    assert prepared[0][f"{column}_length"] == frames
