"""Rows that are the sum of several clips."""

import io

import numpy as np
import pytest
import soundfile
from helpers import make_corpus, noise, only_batch, write_jsonl

import wavefeed as wf

A, B = noise(2, seed=1), noise(6, seed=2)
TRACKS = [{"audio": "a.flac"}, {"audio": "b.flac", "start": 3, "duration": 2, "at": 1.2, "snr": 5}]


def power(samples):
    return np.mean(np.square(samples, dtype=float))


@pytest.fixture
def opened(tmp_path):
    soundfile.write(tmp_path / "a.flac", A, 16_000)
    soundfile.write(tmp_path / "b.flac", B, 16_000)
    soundfile.write(tmp_path / "stereo.flac", noise(1, channels=2), 16_000)
    return lambda *rows: wf.open(write_jsonl(tmp_path / "mixed.jsonl", rows))


@pytest.fixture
def expected():
    tracks, second = np.zeros((2, 51_200), np.float32), B[48_000:80_000]
    tracks[0, :32_000] = A
    tracks[1, 19_200:] = second * np.sqrt(power(A) / power(second) / 10**0.5)
    return tracks


def test_the_sum_and_each_track(opened, expected):
    row = opened({"tracks": TRACKS})[0]
    assert (row.duration, row.clips) == (3.2, [row.clip()])
    np.testing.assert_allclose(row.tracks(16_000), expected, atol=1e-6)
    np.testing.assert_allclose(row.audio(), expected.sum(axis=0), atol=1e-6)
    assert row.tracks(8000, channel="all").shape == (2, 1, 25_600)


@pytest.mark.parametrize("rate", [16_000, 22_050])
@pytest.mark.parametrize("level", [{"snr": 5}, {"gain": 0.3}])
def test_a_chunk_is_that_slice_of_the_whole(opened, rate, level):
    inner = [{"audio": "b.flac", "start": 0.37, "duration": 4, "at": 0.71} | level, {"audio": "a.flac", "at": 0.2}]
    corpus = opened({"tracks": [{"tracks": inner, "start": 0.5, "at": 0.33}, {"audio": "a.flac", "gain": -1}]})
    whole = corpus[0].tracks(rate)
    for chunk in corpus.chunks(0.9, min_seconds=0.01):
        first, found = round(chunk["start"] * rate), chunk.tracks(rate)
        np.testing.assert_allclose(found, whole[:, first : first + found.shape[1]], atol=2e-5)
    assert first + found.shape[1] == whole.shape[1]


def test_one_channel_is_spread_to_all(opened):
    row = opened({"tracks": [{"audio": "stereo.flac"}, {"audio": "a.flac", "start": 0, "duration": 1}]})[0]
    both = noise(1, channels=2).T + A[:16_000]
    np.testing.assert_allclose(row.audio(channel="all"), both, atol=1e-6)
    np.testing.assert_allclose(row.audio(channel=1), both[1], atol=1e-6)
    np.testing.assert_allclose(row.audio(), both.mean(axis=0), atol=1e-6)


def test_tasks_crops_and_checks_take_it_as_any_clip(opened, expected, tmp_path):
    corpus = opened({"id": "good", "tracks": TRACKS}, {"id": "lost", "tracks": [{"audio": "c.flac", "duration": 1}]})
    (crop,) = only_batch(corpus[:1], wf.tasks.ASR(augment=[wf.augment.Crop(0.5)]), workers=0)["speech"].numpy()
    first = np.correlate(expected.sum(axis=0), crop).argmax()
    np.testing.assert_allclose(crop, expected.sum(axis=0)[first : first + 8000], atol=1e-6)
    for deep in (False, True):
        assert [(found.id, found.kind) for found in wf.check(corpus, deep=deep).findings] == [("lost", "missing_audio")]
    assert "<audio" in corpus[0]._repr_html_()


def test_storing_keeps_the_tracks(opened, expected, tmp_path, monkeypatch):
    loud = [{"audio": "a.flac", "gain": 9, "speaker": "x"}, {"duration": 1, "at": 2}]
    corpus = opened(
        {"id": "a", "tracks": TRACKS}, {"id": "b", "tracks": loud}, {"id": "c", "tracks": TRACKS, "start": 2.5}
    )
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    corpus.save("saved.parquet")
    prepared = wf.prepare(corpus, "fbank", "prepared", workers=0)
    np.testing.assert_array_equal(prepared[0].array("features"), wf.features.Fbank()(corpus[0].audio()))
    exported = wf.pack(corpus[:1], "exported", to="nemo", workers=0)
    np.testing.assert_allclose(exported[0].audio(), expected.sum(axis=0), atol=1e-4)
    packed, wanted = wf.pack(corpus, "packed", workers=0), [row.tracks() for row in corpus]
    for copy in (wf.open("saved.parquet"), prepared, packed):
        if copy is packed:
            (tmp_path / "a.flac").unlink()
        for row, tracks in zip(copy, wanted, strict=True):
            np.testing.assert_allclose(row.tracks(), tracks, atol=2e-6)
    assert packed[1]["tracks"][0]["speaker"] == "x"


def test_prepared_arrays_follow_the_tracks(opened, tmp_path):
    corpus = opened({"id": "a", "tracks": TRACKS})
    before = wf.prepare(corpus, "fbank", tmp_path / "out", workers=0)
    assert before.with_columns(tracks=lambda row: row["tracks"][::-1][:1], duration=None)[0]["features"] is None
    old = before[0].array("features")
    soundfile.write(tmp_path / "b.flac", noise(6, seed=3), 16_000)
    with pytest.raises(wf.Error, match="other rows"):
        wf.prepare(corpus.with_columns(id="b"), "fbank", tmp_path / "out", workers=0)
    assert (wf.prepare(corpus, "fbank", tmp_path / "out", workers=0)[0].array("features") != old).any()


def test_rows_that_share_a_source_are_found(opened):
    noisy = {"audio": "stereo.flac", "snr": 10}
    corpus = opened(
        *({"id": name, "tracks": [{"audio": f"{name[0]}.flac"}, noisy]} for name in ("a1", "b1", "a2", "b2"))
    )
    assert sorted([row.id for row in part] for part in corpus.split([1, 1])) == [["a1", "a2"], ["b1", "b2"]]
    assert [row.id for row in corpus.without(wf.open(corpus[0].locate("b.flac", "audio")))] == ["a1", "a2"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"tracks": [{"audio": "a.flac", "offset": 1}]}, "has the key 'offset'"),
        ({"tracks": [{"audio": "a.flac", "gain": 2, "snr": 1}]}, "both `gain` and `snr`"),
        ({"tracks": [{"audio": "a.flac", "at": -1}]}, "at must be"),
        ({"tracks": [{"audio": "a.flac", "snr": 1}]}, "all its tracks have an `snr`"),
        ({"tracks": [{"at": 1}]}, "needs a path"),
        ({"tracks": ["a.flac"]}, "list of objects"),
        ({"tracks": TRACKS, "duration": 2}, "its tracks end at 3.20 s"),
        ({"tracks": TRACKS, "start": 4}, "past the end"),
        ({"tracks": [{"duration": 1e6}]}, "limit"),
        ({"tracks": TRACKS, "audio": "a.flac"}, "both `audio` and `tracks`"),
    ],
)
def test_bad_tracks_name_their_row(opened, row, message):
    with pytest.raises(wf.Error, match=f"bad.*{message}"):
        opened({"id": "bad"} | row)[0].tracks()


def test_librimix(tmp_path):
    for name, samples in {
        "LibriSpeech/dev/a.flac": A,
        "LibriSpeech/dev/b.flac": B,
        "wham_noise/cv/n.wav": noise(2.5, channels=2),
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / name, samples, 16_000)
    header = "mixture_ID,source_1_path,source_1_gain,source_2_path,source_2_gain,noise_path,noise_gain\n"
    (tmp_path / "libri2mix_dev.csv").write_text(f"{header}a_b,dev/a.flac,0.5,dev/b.flac,0.25,cv/n.wav,2.0\n")
    (row,) = wf.open(tmp_path / "libri2mix_dev.csv")
    looped = once = noise(2.5, channels=2)[:, 0]
    rising = np.hanning(16_001)[:8001]
    while len(looped) < len(B):
        looped = np.concatenate([looped[:-8001], looped[-8001:] * rising[::-1] + once[:8001] * rising, once[8001:]])
    assert (row.id, row["split"], row.duration) == ("a_b", "dev", 6)
    np.testing.assert_allclose(row.tracks(), [np.pad(A, (0, 64_000)) / 2, B / 4, 2 * looped[:96_000]], atol=1e-6)


@pytest.fixture
def clips(tmp_path):
    corpus = wf.open(make_corpus(tmp_path / "data", [1, 0.5, 1.25, 0.25, 3, 0.75], state_durations=False))
    return corpus.with_columns(speaker=lambda row: "xy"[row.index % 2], mood="calm", clean=lambda row: row["audio"])


def test_concatenating_joins_consecutive_rows(clips, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(wf.Clip, "decoded", None)
        joined = clips.concatenate(2)
    assert [(row.id, row.duration, row["speaker"], row["mood"]) for row in joined] == [
        ("u0+1", 1.5, None, "calm"),
        ("u2+1", 1.5, None, "calm"),
        ("u4", 3, "x", "calm"),
        ("u5", 0.75, "y", "calm"),
    ]
    assert "clean" not in joined.columns
    assert joined[0]["text"] == "c ab c"
    assert joined[0]["segments"][1] == {"start": 1, "end": 1.5, "text": "ab c", "speaker": "y"}
    np.testing.assert_array_equal(joined[1].audio(), np.concatenate([clips[2].audio(), clips[3].audio()]))
    for again, clip in zip(joined.concatenate(5).segments(), clips, strict=True):
        np.testing.assert_array_equal(again.audio(), clip.audio())
        assert (again["text"], again["speaker"]) == (clip["text"], clip["speaker"])


def test_what_is_never_joined(clips):
    assert [row.id for row in clips.concatenate(9, by="speaker")] == ["u0+2", "u1+2"]
    assert [row.id for row in clips[::-1].concatenate(9, by="speaker")] == ["u5+2", "u4+2"]
    assert len(clips.with_columns(language=lambda row: row["speaker"]).concatenate(9)) == 2
    untranscribed = clips.with_columns(text=lambda row: None if row.index == 2 else "a").concatenate(9)
    assert [row["text"] for row in untranscribed] == ["a a a a a", None]
    balanced = clips.balance("speaker", {"x": 1, "y": 3}, by="rows", until="all").concatenate(9)
    assert {source["name"]: source["epoch_rows"] for source in balanced.sources} == {"x": 1, "y": 3}


def test_joined_bytes_outlast_the_cache(tmp_path, cache):
    files = [io.BytesIO(), io.BytesIO()]
    for file, samples in zip(files, (A, B), strict=True):
        soundfile.write(file, samples, 16_000, format="FLAC")
    wf.open([{"id": n, "audio": {"bytes": file.getvalue()}} for n, file in enumerate(files)]).concatenate(9).save(
        tmp_path / "a.jsonl"
    )
    cache.rename(tmp_path / "gone")
    np.testing.assert_array_equal(wf.open(tmp_path / "a.jsonl")[0].audio(), np.concatenate([A, B]))


def test_channels_that_cancel_are_heard_in_a_track_and_as_noise(tmp_path):
    hiss = noise(1, seed=1)
    soundfile.write(tmp_path / "reversed.wav", np.stack([hiss, -hiss], axis=1), 16_000, subtype="FLOAT")
    soundfile.write(tmp_path / "speech.wav", noise(1), 16_000, subtype="FLOAT")
    (row,) = wf.open(
        [{"id": "a", "tracks": [{"audio": "speech.wav"}, {"audio": "reversed.wav", "snr": 6}]}], root=tmp_path
    )
    speech, added = row.tracks(16_000)
    assert 10 * np.log10(np.mean(speech**2) / np.mean(added**2)) == pytest.approx(6, abs=0.01)
    mono = speech[None]
    noisy = wf.augment.Noise(wf.open(tmp_path / "reversed.wav"), snr=6)(mono, 16_000, np.random.default_rng(0))
    assert 10 * np.log10(np.mean(mono**2) / np.mean((noisy - mono) ** 2)) == pytest.approx(6, abs=0.01)


@pytest.mark.parametrize("how", ["to_pandas", "list", "save", "pack"])
def test_the_source_of_a_mixture_is_not_taken_for_the_audio(tmp_path, how):
    make_corpus(tmp_path, [0.5])
    mixed = wf.mix({"a": wf.open([{"id": "x", "tracks": [{"audio": str(tmp_path / "0.wav")}]}])})
    stored = {
        "to_pandas": mixed.to_pandas,
        "list": lambda: list(mixed),
        "save": lambda: mixed.save(tmp_path / "m.jsonl") or tmp_path / "m.jsonl",
        "pack": lambda: wf.pack(mixed, tmp_path / "out", workers=0),
    }
    (row,) = wf.open(stored[how]())
    assert row["source"] == "a"
    assert np.allclose(row.audio(), mixed[0].audio(), atol=1e-4)
