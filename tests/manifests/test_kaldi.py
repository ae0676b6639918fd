"""Kaldi folders: segments, speakers, durations and ranges."""

import kaldi_native_io
import numpy as np
import pytest
import soundfile
from helpers import noise, only_batch

import wavefeed as wf


def folder_of(path, **files):
    for name, text in files.items():
        (path / name.replace("_scp", ".scp")).write_text(text)
    return wf.open(path)


def test_segments(tmp_path):
    soundfile.write(tmp_path / "my rec.flac", stereo := noise(2, channels=2), 16_000)
    segments = "a r 0.5 1.0 1\nb r 1.5 -1 0\nc r 1.0 2.004 0\nd r 1.0 5.0\n"
    corpus = folder_of(
        tmp_path,
        wav_scp="r my rec.flac\n",
        segments=segments,
        text="b\na x y\nc z\nd w",
        utt2spk="a 007\n",
        utt2dur="a 0.49\n",
    )
    assert [(row.id, row["text"], row["speaker"], row.duration) for row in corpus[:2]] == [
        ("a", "x y", "007", 0.5),
        ("b", "", None, 0.5),
    ]
    for row, expected in zip(corpus, (stereo[8000:16_000, 1], stereo[24_000:, 0], stereo[16_000:, 0]), strict=False):
        assert np.array_equal(row.audio(), expected)
    with pytest.raises(wf.Error, match=r"segments:4: row 'd': the segment ends at 5 s"):
        corpus[3].audio()
    assert wf.open(tmp_path / "segments").durations.tolist() == corpus.durations.tolist()


@pytest.mark.parametrize("table", ["utt2dur", "reco2dur"])
def test_stated_durations_need_no_audio(tmp_path, table):
    assert folder_of(tmp_path, wav_scp="a gone.wav\n", **{table: "a 3.25\n"}).durations.tolist() == [3.25]


@pytest.mark.parametrize("bounds", ["[2:5]", "[0:9,1:2]", "[:,3:3]", "[7:11]"])
def test_ranges_agree_with_kaldi_native_io(tmp_path, bounds):
    with kaldi_native_io.FloatMatrixWriter(f"ark,scp:{tmp_path}/f.ark,{tmp_path}/feats.scp") as writer:
        writer.write("a", noise(0.0025).reshape(10, 4))
    corpus = folder_of(tmp_path, feats_scp=(tmp_path / "feats.scp").read_text().strip() + bounds + "\n")
    with kaldi_native_io.RandomAccessFloatMatrixReader(f"scp:{tmp_path}/feats.scp") as reader:
        expected = np.array(reader["a"])
    assert np.array_equal(only_batch(corpus, wf.tasks.ASR())["speech"][0], expected)
    assert corpus[0].duration == pytest.approx(len(expected) / 100)
    for wrong in ("[5:2]", "[0:20]", "[0:1,0:4]", "[1]"):
        with pytest.raises(wf.Error, match="range is outside the matrix"):
            only_batch(wf.open([{"audio": f"{tmp_path}/f.ark:2{wrong}"}]), wf.tasks.ASR())


def test_the_published_compressed_ark_agrees_with_kaldi_native_io(samples, monkeypatch):
    monkeypatch.chdir(home := samples / "lhotse/test/fixtures/mini_librispeech2")
    batch = only_batch(wf.open(home / "feats.scp"), wf.tasks.ASR())
    with kaldi_native_io.SequentialFloatMatrixReader("scp:feats.scp") as reader:
        for (key, expected), own, length, found in zip(
            reader, batch.ids, batch["speech_lengths"], batch["speech"], strict=True
        ):
            assert key == own
            np.testing.assert_allclose(found[:length], expected, atol=1e-4)


def test_a_segment_may_overshoot_by_half_a_second_as_in_kaldi(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(2), 16_000)
    (tmp_path / "wav.scp").write_text("call a.wav\nother b.wav\n")
    soundfile.write(tmp_path / "b.wav", noise(2), 16_000)
    (tmp_path / "segments").write_text("near call 1.0 2.45\nfar other 1.0 2.6\n")
    corpus = wf.open(tmp_path)
    packed = wf.pack(corpus[:1], tmp_path / "packed", workers=0)
    prepared = wf.prepare(corpus[:1], wf.features.Fbank(), tmp_path / "prepared", workers=0)
    for row in (corpus[0], packed[0], prepared[0], corpus[:1].windows(30)[0]):
        assert np.array_equal(row.audio(), noise(2)[16_000:])
    for row in (corpus[1], wf.open([{"audio": str(tmp_path / "a.wav"), "start": 1, "end": 2.45}])[0]):
        with pytest.raises(wf.Error, match=r"the segment ends at 2\."):
            row.audio()


def test_files_in_any_order_with_gaps_and_a_stray_byte(tmp_path):
    (tmp_path / "wav.scp").write_text("c 3.wav\n\n a\t1 b.wav \nb 2.wav\nd 4.wav\n")
    (tmp_path / "text").write_bytes(b"b\nz none\na  one  two\nd caf\xe9\n")
    with pytest.warns(UserWarning, match="such as 'z'|text:4: row 'd': a byte is not utf-8") as caught:
        corpus = wf.open(tmp_path, on_error="skip")
    assert len(caught) == 2
    assert [(row.id, row["audio"], row["text"]) for row in corpus] == [
        ("c", "3.wav", None),
        ("a", "1 b.wav", "one  two"),
        ("b", "2.wav", ""),
    ]
