"""Clips as values, and the arrays that a row names."""

import io
import pickle

import numpy as np
import pytest
import safetensors.numpy
import soundfile
import torch
from helpers import by_soxr, matrix_bytes, noise, write_ark, write_jsonl, write_tar

import wavefeed as wf
from wavefeed.timing import timed

STEREO = noise(3, channels=2)


@pytest.fixture
def folder(tmp_path):
    soundfile.write(tmp_path / "stereo.flac", STEREO, 16_000)
    for seed, name in enumerate(("a", "b", "c")):
        soundfile.write(tmp_path / f"{name}.wav", noise(1, seed=seed), 16_000)
    return tmp_path


def row_of(folder, **values):
    return wf.open(write_jsonl(folder / "rows.jsonl", [{"id": "r"} | values]))[0]


def wav_bytes(samples):
    soundfile.write(data := io.BytesIO(), samples, 16_000, format="WAV")
    return data.getvalue()


def test_a_part_is_that_slice_and_decodes_nothing_else(folder):
    clip = row_of(folder, audio="stereo.flac", start=0.5, duration=2, channel=1).clip()
    assert (clip.location, clip.start, clip.duration, clip.channel) == (str(folder / "stereo.flac"), 0.5, 2, 1)
    with timed("test") as clock:
        samples = clip.part(1.0, 0.25).audio()
    assert np.array_equal(samples, STEREO[24_000:28_000, 1])
    assert clock.audio_seconds == 0.25
    assert np.array_equal(clip.part(1.0).part(0.5).audio(), STEREO[32_000:40_000, 1])


def test_a_part_stays_within_its_clip(folder):
    clip = row_of(folder, audio="stereo.flac", start=0.5, duration=1).clip()
    assert clip.part(0.5, 0.55).duration == 0.5
    for start, seconds in [(0.5, 0.7), (1, None), (2, 0.1)]:
        with pytest.raises(wf.Error, match="is not within this clip"):
            clip.part(start, seconds)
    for start, seconds in [(-1, 1), (0, 0), (0, float("nan"))]:
        with pytest.raises(ValueError, match="must be a finite number"):
            clip.part(start, seconds)
    with pytest.raises(wf.Error, match=r"ends at 1\.5 s"):
        wf.Clip(folder / "a.wav").part(0.5, 1).audio()


def test_a_part_of_a_file_of_the_wrong_length_is_an_error_too(folder):
    with pytest.raises(wf.Error, match="the duration is 2 s"):
        row_of(folder, audio="stereo.flac", duration=2).clip().part(0, 1).audio()


def test_a_clip_is_a_value(folder):
    clip = row_of(folder, audio="a.wav", start=0.25, duration=0.5).clip()
    same = wf.Clip(folder / "a.wav", start=0.25, duration=0.5)
    assert len({clip, same, pickle.loads(pickle.dumps(clip)), clip.part(0.1)}) == 2
    assert wf.Clip(folder / "a.wav", start=0.25).duration == 0.75
    assert "s3cr3t" not in repr(wf.Clip("http://127.0.0.1:9/a.wav?sig=s3cr3t"))
    with pytest.raises(AttributeError):
        clip.start = 0


def test_all_channels(folder):
    row = row_of(folder, audio="stereo.flac")
    for samples in (row.audio(channel="all"), wf.load_audio(folder / "stereo.flac", channel="all")[0]):
        assert np.array_equal(samples, STEREO.T)
    resampled = row.clip().audio(44_100, channel="all")
    assert (resampled.dtype, resampled.flags.c_contiguous) == (np.float32, True)
    np.testing.assert_allclose(resampled, [by_soxr(own, 16_000, 44_100) for own in STEREO.T], atol=1e-6)
    assert wf.Clip(folder / "a.wav").audio(channel="all").shape == (1, 16_000)
    with pytest.raises(ValueError, match="'all'"):
        row.audio(channel="both")


def test_any_column_names_a_clip_which_the_rows_times_do_not_cut(folder):
    row = row_of(folder, wav="stereo.flac", start=1, duration=1, clean="b.wav")
    assert np.array_equal(row.clip("clean").audio(), noise(1, seed=1))
    assert row.clip("wav") == row.clip()
    with pytest.raises(wf.Error, match="row 'r': there is no column 'noise'"):
        row.clip("noise")


def test_clips_are_all_of_a_rows_audio_in_order(folder):
    said = [{"role": "user", "content": "<|startofspeech|>!c.wav<|endofspeech|>"}]
    row = row_of(folder, clean="b.wav", audio="a.wav", messages=said, others=["c.wav", "a.wav"], speaker="anna")
    assert [clip.location for clip in row.clips] == [str(folder / f"{name}.wav") for name in "acbca"]
    assert row_of(folder, text="no audio at all").clips == []


def test_where_audio_came_from_is_no_clip(folder):
    labels = {"path": "b.wav", "recording": "b.wav", "original_audio": "b.wav", "caption": "Listen to b.wav"}
    origins = {"url": "https://127.0.0.1:9/b.mp3", "video": "b.mp4", "site": "example.com.au", "time": "12:30"}
    assert len(row_of(folder, audio="a.wav", **labels, **origins).clips) == 1


def test_clips_without_a_suffix_are_known_by_their_bytes(tmp_path):
    samples = [noise(0.1, seed=seed) for seed in range(2)]
    first, second = map(wav_bytes, samples)
    picture = b"RIFF\0\0\0\0WEBPVP8 "
    shard = write_tar(tmp_path / "0.tar", {"k.wav": first, "k.clean.wav": second, "k.webp": picture, "k.txt": b"a"})
    for corpus in (wf.open(shard), wf.open([{"audio": first, "clean": second, "cover": picture}])):
        assert np.array_equal([clip.audio() for clip in corpus[0].clips], samples)


def test_an_array_is_read_wherever_it_lies(folder):
    values = np.arange(6, dtype=np.float32).reshape(3, 2)
    np.save(folder / "x.npy", values)
    np.savez(folder / "one.npz", anything=values)
    safetensors.numpy.save_file({"named": values, "other": 2 * values}, folder / "two.safetensors")
    (in_ark,) = write_ark(folder / "x.ark", {"r": matrix_bytes(values)}).values()
    files = {"file": "x.npy", "alone": "one.npz", "named": "two.safetensors"}
    row = row_of(folder, audio="a.wav", inline=values.tolist(), ark=in_ark, **files)
    corpus = wf.open(folder / "rows.jsonl")
    packed = wf.pack(corpus, folder / "packed", workers=0)[0]
    for column in ("inline", "ark", *files):
        assert np.array_equal(row.array(column), values)
        assert np.array_equal(packed.array(column), values)
    assert np.array_equal(corpus.with_columns(made=lambda row: torch.tensor(values))[0].array("made"), values)
    prepared = wf.prepare(corpus, lambda row: values, folder / "prepared", workers=0)
    assert np.array_equal(prepared[0].array("features"), values)


def test_an_array_that_is_not_there_is_an_error_that_names_the_row(folder):
    np.savez(folder / "two.npz", a=np.ones(1), b=np.ones(1))
    row = row_of(folder, none=None, ragged=[[1], [2, 3]], two="two.npz", gone="gone.npy")
    causes = {"none": "has no 'none'", "ragged": "unequal length", "two": "holds 'a', 'b'", "gone": "does not exist"}
    for column, cause in causes.items():
        with pytest.raises(wf.Error, match=f"row 'r': .*{cause}"):
            row.array(column)
