import json
import os
import shutil
import tarfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from command import run_in_process
from helpers import (
    Numbers,
    arrays_of,
    assert_same_batches,
    contents_of,
    make_corpus,
    noise,
    only_batch,
    run_wavefeed,
    write_jsonl,
    write_shards,
)

import wavefeed as wf
from wavefeed.augment import Gain, SpecAugment
from wavefeed.features import Fbank, LogMel, WhisperMel
from wavefeed.preparation.engines import Engine
from wavefeed.tasks import ASR, CTC, Captioning, SpeechLLM

prepare = partial(wf.prepare, workers=0)


def batches(corpus, task, **budget):
    return list(wf.Loader(corpus, task, workers=0, **(budget or {"batch_seconds": 4})))


@pytest.fixture(scope="module")
def fbank(manifest, tmp_path_factory):
    return wf.prepare(wf.open(manifest), "fbank", tmp_path_factory.mktemp("fbank"), cmvn=True, workers=2)


@pytest.fixture
def decoded(monkeypatch):
    """The ids of the rows whose audio is read. Asking a row for its id would make that an input of the work."""
    seen, clip_of, read = [], wf.Row.clip, wf.Clip.audio
    rows = []

    def noted_clip(row, *rest):
        rows.append(row.place.id)
        return clip_of(row, *rest)

    def noted_read(clip, *rest, **options):
        seen.append(rows[-1])
        return read(clip, *rest, **options)

    monkeypatch.setattr(wf.Row, "clip", noted_clip)
    monkeypatch.setattr(wf.Clip, "audio", noted_read)
    return seen


@pytest.mark.parametrize("features", [Fbank(), Fbank(lfr=(7, 6), use_energy=True), LogMel(), WhisperMel()])
def test_prepared_features_give_the_batches_of_the_audio(manifest, tmp_path, features, decoded):
    corpus = wf.open(manifest)
    stored = prepare(corpus, features, tmp_path)
    assert max(map(len, arrays_of(stored).values())) <= 103
    task = ASR(features=features, augment=[SpecAugment()])
    expected = batches(corpus, task, batch_rows=8)
    decoded.clear()
    assert_same_batches(batches(wf.open(tmp_path), task, batch_rows=8), expected)
    if not isinstance(features, WhisperMel):
        assert_same_batches(batches(stored, ASR(augment=[SpecAugment()]), batch_rows=8), expected)
    assert not decoded


def test_lfr_and_cmvn_can_follow_but_nothing_else_can_differ(manifest, fbank):
    later = Fbank(lfr=(7, 6), cmvn=Path(fbank[0].path("features")).with_name("am.mvn"))
    assert_same_batches(batches(fbank, ASR(features=later)), batches(wf.open(manifest), ASR(features=later)))
    for task, cause in [
        (ASR(features=Fbank(window="hamming")), "prepared with window='povey', but features= has 'hamming'"),
        (ASR(features=LogMel()), "class='Fbank'"),
        (ASR(augment=[Gain()]), "need audio"),
    ]:
        with pytest.raises(wf.Error, match=cause):
            wf.Loader(fbank, task, batch_rows=1)
        assert_same_batches(batches(fbank.with_columns(features=None), task), batches(wf.open(manifest), task))
    assert_same_batches(batches(fbank, CTC()), batches(wf.open(manifest), CTC()))


def test_parts_of_a_mixture_must_agree(manifest, fbank):
    mixture = wf.mix([fbank[:20], wf.open(manifest)[20:]])
    with pytest.raises(wf.Error, match="do not have the same prepared features"):
        wf.Loader(mixture, ASR(), batch_rows=1)
    plain = wf.mix([wf.open(manifest)[:20], wf.open(manifest)[20:]])
    assert_same_batches(batches(mixture, ASR(features=Fbank())), batches(plain, ASR(features=Fbank())))
    assert (mixture.prepared, fbank.prepared["features"]["settings"]["n_mels"]) == ({}, 80)


def test_a_speech_llm_budgets_stored_frames(manifest, fbank):
    stored = batches(fbank, SpeechLLM(Numbers()), batch_tokens=300)
    assert 270 < max(batch["input_ids"].numel() for batch in stored) <= 300
    assert all(batch["audio_mask"].sum(1).tolist() == batch["speech_lengths"].tolist() for batch in stored)


def test_cmvn_is_of_all_frames_and_funasr_reads_it(fbank):
    from funasr.frontends.wav_frontend import load_cmvn

    frames = np.concatenate(list(arrays_of(fbank).values())).astype(np.float64)
    shift, scale = load_cmvn(Path(fbank[0].path("features")).with_name("am.mvn"))
    np.testing.assert_allclose(shift, -frames.mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(scale, 1 / frames.std(axis=0), rtol=1e-6)


def test_the_container_is_plain_tar_and_npy_and_moves(fbank, tmp_path):
    shutil.copytree(Path(fbank[0].path("features")).parent, tmp_path / "moved")
    with tarfile.open(tmp_path / "moved/arrays-000000.tar") as tar:
        assert tar.getnames() == [f"u{n}.features.npy" for n in range(8)]
        tar.extractall(tmp_path / "members", filter="data")
    assert (np.load(tmp_path / "members/u3.features.npy") == Fbank()(fbank[3].audio()).numpy()).all()
    for name in ("", "rows.jsonl", "wavefeed.json"):
        assert contents_of(moved := wf.open(tmp_path / "moved" / name)) == contents_of(fbank)
        assert moved.prepared == fbank.prepared
    assert wf.check(moved).ok
    state = tmp_path / "moved/wavefeed.json"
    state.write_text(state.read_text().replace('"version": 2', '"version": 3'))
    with pytest.raises(wf.Error, match=r"format version 3.*Upgrade"):
        wf.open(tmp_path / "moved")


def test_version_1_opens(tmp_path):
    """Not made by the writer, so that a change to the writer cannot change it."""
    np.save(tmp_path / "u.npy", codes := np.arange(6, dtype=np.int16).reshape(2, 3))
    with tarfile.open(tmp_path / "arrays-000000.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        tar.add(tmp_path / "u.npy", "u.codes.npy")
    row = {"id": "u", "text": "1", "caption": "2", "codes": "arrays-000000.tar#bytes=512+140", "codes_length": 3}
    write_jsonl(tmp_path / "rows.jsonl", [row])
    facts = {"kind": "codes", "frame_rate": 50, "codebooks": 2, "codebook_size": 8, "eos_id": 8, "bos_id": 9}
    state = {"version": 1, "job": "prepare", "finished": True, "rows": 1, "failed": 0, "prepared": {"codes": facts}}
    (tmp_path / "wavefeed.json").write_text(json.dumps(state))
    labels = only_batch(wf.open(tmp_path), task := wf.tasks.CodecTTS(Numbers()))["labels"][0]
    assert labels.T.tolist() == [[0, 1, 2, 8, 8], [9, 3, 4, 5, 8]]
    assert task.undelay(labels).tolist() == codes.tolist()


def test_every_column_is_kept(tmp_path):
    soundfile.write(tmp_path / "long.wav", noise(3, channels=2), 16_000)
    rows = [
        {"key": "007", "wav": "long.wav", "offset": 1, "duration": 0.5, "channel": 1, "txt": '=1\n"é', "n": 2**60},
        {"key": "a/b.c", "wav": "long.wav", "meta": {"clips": [1, 2.5]}, "features": "mine", "n": 1},
    ]
    corpus = wf.open(write_jsonl(tmp_path / "m.jsonl", rows)).with_columns(loud=lambda row: row.id.upper())
    stored = prepare(corpus, Fbank(), tmp_path / "out", dtype="float16")
    for before, after in zip(corpus, stored, strict=True):
        assert all(after[name] == before[name] for name in before if name not in ("audio", "features"))
        assert after["original_features"] == before["features"]
        assert (after.audio() == before.audio()).all()
        assert (arrays_of(stored)[after.id] == Fbank()(before.audio()).half().numpy()).all()


def test_only_rows_whose_audio_changed_are_computed_again(tmp_path, decoded):
    manifest = make_corpus(tmp_path / "data", [0.2 + 0.01 * n for n in range(20)], state_durations=False)
    rows = list(map(json.loads, manifest.read_text().splitlines()))
    prepare(wf.open(manifest)[:18], Fbank(), tmp_path / "out", cmvn=True)
    decoded.clear()
    edited = [row | {"caption": f"new {row['id']}", "id": f"x{row['id']}"} for row in rows[:1:-1]]
    soundfile.write(tmp_path / "data/5.wav", noise(0.25, seed=99), 16_000)
    again = prepare(wf.open(write_jsonl(manifest, edited)), Fbank(), tmp_path / "out")
    assert sorted(decoded) == ["xu18", "xu19", "xu5"]
    assert contents_of(again) == contents_of(prepare(wf.open(manifest), Fbank(), tmp_path / "fresh", cmvn=True))
    assert (tmp_path / "out/am.mvn").read_text() == (tmp_path / "fresh/am.mvn").read_text()

    times = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("[!.]*")}
    prepare(wf.open(manifest), Fbank(), tmp_path / "out")
    assert times == {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("[!.]*")}
    decoded.clear()
    (tmp_path / "out/arrays-000001.tar").write_bytes(b"cut")
    assert contents_of(prepare(wf.open(manifest), Fbank(), tmp_path / "out")) == contents_of(
        wf.open(tmp_path / "fresh")
    )
    assert len(decoded) == 8


def test_a_function_runs_again_only_for_the_columns_that_it_read(manifest, tmp_path, decoded):
    def both(row):
        wave = torch.from_numpy(row.audio())[:64].reshape(8, 8)
        return {"speech": wave.bfloat16(), "audio": wave[None, :3].half(), "size": np.int64(len(row["text"]))}

    corpus = wf.open(manifest)[:6]
    prepare(corpus, both, tmp_path)
    decoded.clear()
    edited = corpus.with_columns(caption="1 2", text=lambda row: "other" if row.id == "u2" else row["text"])
    stored = prepare(edited, both, tmp_path)
    assert decoded == ["u2"]
    assert [row["size"] for row in stored] == [1, 4, 5, 10, 13, 1]
    (batch,) = batches(stored, Captioning(Numbers(), frame_rate=2), batch_seconds=24)
    assert (batch["speech"].shape, batch["audio"].shape, batch["audio"].dtype) == ((6, 8, 8), (6, 3, 8), torch.half)
    assert (batch["audio"][0].numpy().ravel() == batch.rows[0].audio()[:24].astype(np.float16)).all()


def test_files_of_one_name_size_and_time_keep_their_own_results(tmp_path, decoded):
    for seed, word in enumerate(("yes", "no")):
        (tmp_path / word).mkdir()
        soundfile.write(tmp_path / word / "0.wav", noise(1, seed=seed), 16_000)
        os.utime(tmp_path / word / "0.wav", (0, 0))
        write_jsonl(tmp_path / word / "train.jsonl", [{"audio": "0.wav", "duration": 1}])
    (tmp_path / "link").symlink_to(tmp_path)
    for folder in (tmp_path, tmp_path, tmp_path / "link"):
        corpus = wf.mix({word: wf.open(folder / word / "train.jsonl") for word in ("yes", "no")})
        stored = prepare(corpus, lambda row: float(row.audio()[0]), tmp_path / "out", column="first")
    assert len(decoded) == 2
    assert [row["first"] for row in stored] == [row.audio()[0] for row in corpus]


def language_or_none(row):
    try:
        return row["language"]
    except KeyError:
        return "none"


def test_a_function_runs_again_where_a_column_that_it_missed_has_a_value(manifest, tmp_path, decoded):
    def language(row):
        return row.audio().size and row.get("language", "none")

    corpus = wf.open(manifest)[:2]
    prepare(corpus, language, tmp_path, column="found")
    edited = corpus.with_columns(language=lambda row: "de" if row.id == corpus[1].id else None)
    assert [row["found"] for row in prepare(edited, language, tmp_path, column="found")] == ["none", "de"]
    assert len(decoded) == 3


@pytest.mark.parametrize("function", [lambda row: "language" in row, lambda row: len(dict(row)), language_or_none])
def test_a_new_column_outdates_the_results_of_a_function_that_looked_for_it(manifest, tmp_path, function):
    corpus = wf.open(manifest)[:2]
    prepare(corpus, function, tmp_path, column="found")
    with pytest.raises(wf.Error, match="from other values"):
        prepare(corpus.with_columns(language="de"), function, tmp_path, column="found")


def test_rows_with_more_columns_can_be_added(manifest, tmp_path, decoded):
    corpus = wf.open(manifest)
    prepare(corpus[:2], Fbank(), tmp_path)
    more = corpus[2:3].with_columns(start=0, channel=0, language="de")
    assert len(prepare(wf.mix({"old": corpus[:2], "new": more}), Fbank(), tmp_path)) == len(decoded) == 3


def scaled_by(factor):
    return lambda row: row.audio()[:4] * factor


def test_other_settings_are_refused(manifest, tmp_path):
    corpus = wf.open(manifest)[:3]
    prepare(corpus, Fbank(), tmp_path / "a")
    prepare(corpus, scaled_by(2), tmp_path / "b")
    before = contents_of(wf.open(tmp_path / "a"))
    for job, cause in [
        (lambda: prepare(corpus, Fbank(n_mels=40), tmp_path / "a"), "n_mels was 80 and is 40"),
        (lambda: prepare(corpus, Fbank(), tmp_path / "a", dtype="float16"), "dtype was"),
        (lambda: wf.pack(corpus, tmp_path / "a"), "job was 'prepare'"),
        (lambda: prepare(wf.open(manifest)[3:], Fbank(), tmp_path / "a"), "made from other rows"),
        (lambda: prepare(wf.open(tmp_path / "a"), Fbank(), tmp_path / "a"), "input's own folder"),
        (lambda: prepare(corpus, Fbank(), tmp_path), "holds other files"),
        (lambda: prepare(corpus, scaled_by(3), tmp_path / "b"), "pass version="),
        (lambda: prepare(corpus, lambda row: row.audio()[:5] * 2, tmp_path / "b"), "pass version="),
    ]:
        with pytest.raises(ValueError, match=cause):
            job()
    assert contents_of(wf.open(tmp_path / "a")) == before
    version = prepare(corpus, scaled_by(2), tmp_path / "b").prepared["features"]["version"]
    assert len(prepare(corpus, lambda row: 1 / 0, tmp_path / "b", version=version)) == 3


def test_a_functions_weights_are_part_of_its_version(manifest, tmp_path):
    layer = torch.nn.Linear(4, 2)
    job = partial(prepare, wf.open(manifest)[:2], lambda row: layer(torch.from_numpy(row.audio()[:4])), tmp_path)
    assert contents_of(job()) == contents_of(job())
    torch.nn.init.zeros_(layer.bias)
    with pytest.raises(wf.Error, match="pass version="):
        job()


def test_failed_rows_are_listed_and_tried_again(tmp_path):
    manifest = make_corpus(tmp_path / "data", [0.3, 0.01, 0.3, 0.3])
    (tmp_path / "data/2.wav").rename(tmp_path / "away.wav")
    done = run_in_process(
        "prepare",
        manifest,
        "fbank",
        tmp_path / "out",
        "--set",
        "lfr=7,6",
        "--set",
        "window=hamming",
        "--json",
        "--on-error",
        "skip",
    )
    report = json.loads(done.stdout)
    assert (done.returncode, report["rows"], [row["id"] for row in report["failed"]]) == (0, 2, ["u1", "u2"])
    assert "train.jsonl:3: row 'u2'" in done.stderr
    assert "too short" in (tmp_path / "out/failed.jsonl").read_text()
    (tmp_path / "away.wav").rename(tmp_path / "data/2.wav")
    with pytest.warns(UserWarning, match="Rows that failed, and are left out: 1"):
        again = prepare(wf.open(manifest), Fbank(lfr=(7, 6), window="hamming"), tmp_path / "out", on_error="skip")
    assert [row.id for row in again] == ["u0", "u2", "u3"]


@pytest.mark.parametrize("result", [None, np.array([np.nan]), np.array([{}]), np.array([1e9]), object(), {1: 2}])
def test_a_result_that_cannot_be_stored_fails_and_leaves_the_folder_usable(manifest, tmp_path, result):
    with pytest.raises(wf.Error, match=r"(?s)row 'u0'.*All 2 rows"):
        prepare(wf.open(manifest)[:2], lambda row: result, tmp_path, dtype="float16")
    with pytest.raises(wf.Error, match="unfinished"):
        wf.open(tmp_path)
    assert len(prepare(wf.open(manifest)[:2], Fbank(), tmp_path)) == 2


@pytest.mark.parametrize("name", ["tar/*.tar", "parquet/*.parquet"])
def test_from_shards(tmp_path, name):
    write_shards(manifest := make_corpus(tmp_path / "data", [0.2] * 12), 5)
    stored, expected = (
        prepare(wf.open(path), Fbank(), tmp_path / out)
        for path, out in ((manifest.parent / name, "a"), (manifest, "b"))
    )
    np.testing.assert_equal(arrays_of(stored), arrays_of(expected))


def test_the_command_takes_a_function_and_outputs_chain(fbank, tmp_path):
    (tmp_path / "mine.py").write_text("def peak(row):\n    return abs(row.audio()).max()\n")
    source = Path(fbank[0].path("features")).parent
    done = run_wavefeed("prepare", source, "mine:peak", "out", "--name", "peak", "--workers", "1", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, f"{tmp_path / 'out'}: 40 rows.\n"), done.stderr
    both = wf.open(tmp_path / "out")
    assert both[3]["peak"] == abs(fbank[3].audio()).max()
    assert_same_batches(batches(both, ASR()), batches(fbank, ASR()))
    assert run_wavefeed("prepare", source, "mine:absent", "other", cwd=tmp_path).returncode == 2
    for wrong in (
        ["fbank", "--set", "bins=3"],
        ["fbank", "--codebooks", "2"],
        ["fbank", "--engine", "x"],
    ):
        assert run_in_process("prepare", source, wrong[0], tmp_path / "other", *wrong[1:]).returncode == 2


def test_check_accepts_arrays_that_run_along_time(manifest, tmp_path):
    assert wf.check(prepare(wf.open(manifest)[:5], lambda row: {"envelope": row.audio()[::160]}, tmp_path)).ok


def test_a_job_whose_rows_all_fail_stops_early(manifest, tmp_path):
    with pytest.raises(wf.Error, match=r"(?s)ZeroDivisionError.*All 200 rows that were tried failed"):
        prepare(wf.open(manifest).select([0] * 900), lambda row: 1 / 0, tmp_path, shard_rows=50)


def test_workers_take_the_devices_in_turn(tmp_path):
    class Meeting:
        def __call__(self, job):
            import time

            (tmp_path / self.device).touch()
            while len(list(tmp_path.iterdir())) < 2:
                time.sleep(0.01)
            return self.device

    assert set(Engine("local", 2, ["cpu:0", "cpu:1"]).map(Meeting(), range(6), 6, heavy=True)) == {"cpu:0", "cpu:1"}
