import kaldi_native_io as kio
import numpy as np
import pytest
from helpers import assert_equal, make_corpus, matrix_bytes, noise, only_batch, write_ark, write_jsonl

import wavefeed as wf


def kaldi_reads(scp):
    return [matrix.copy() for _, matrix in kio.SequentialFloatMatrixReader(f"scp:{scp}")]


def assert_batch_holds(batch, matrices):
    assert batch["speech_lengths"].tolist() == list(map(len, matrices))
    for speech, matrix in zip(batch["speech"], matrices, strict=True):
        np.testing.assert_allclose(speech[: len(matrix)], matrix, atol=1e-4)


@pytest.mark.parametrize("kind", ["FM", "DM", "CM", "CM2", "CM3"])
def test_matrices_agree_with_kaldi(tmp_path, kind):
    methods = {"CM": "kSpeechFeature", "CM2": "kTwoByteAuto", "CM3": "kOneByteAuto"}
    writer = {"FM": kio.FloatMatrixWriter, "DM": kio.DoubleMatrixWriter}.get(kind, kio.CompressedMatrixWriter)
    with writer(f"ark,scp:{tmp_path}/feats.ark,{tmp_path}/feats.scp") as ark:
        for rows in (50, 13):
            values = np.random.default_rng(rows).normal(3, 9, (rows, 7)).astype("f8" if kind == "DM" else "f4")
            ark.write(f"u{rows}", values, *([getattr(kio.CompressionMethod, methods[kind])] if kind in methods else []))
    assert f"\0B{kind} ".encode() in (tmp_path / "feats.ark").read_bytes()
    corpus = wf.open(tmp_path / "feats.scp")
    assert corpus.durations.tolist() == [0.5, 0.13]
    assert_batch_holds(only_batch(corpus, wf.tasks.ASR()), kaldi_reads(tmp_path / "feats.scp"))


def test_a_published_compressed_ark(samples, monkeypatch):
    monkeypatch.chdir(samples / "lhotse/test/fixtures/mini_librispeech2")
    assert_batch_holds(only_batch(wf.open("feats.scp"), wf.tasks.ASR()), kaldi_reads("feats.scp"))


def test_wav_in_an_ark(tmp_path):
    make_corpus(tmp_path, [0.5, 0.25])
    locations = write_ark(tmp_path / "wav.ark", {n: (tmp_path / f"{n}.wav").read_bytes() for n in range(2)})
    corpus = wf.open(write_jsonl(tmp_path / "m.jsonl", [{"source": location} for location in locations.values()]))
    assert corpus.durations.tolist() == [0.5, 0.25]
    np.testing.assert_array_equal(corpus[0].audio(), noise(0.5))
    np.testing.assert_array_equal(wf.load_audio(tmp_path / locations[1], start=0.125)[0], noise(0.25, seed=1)[2000:])


def test_stored_features_get_lfr_and_are_never_taken_for_sound(tmp_path):
    plain = wf.features.Fbank()(noise(1)).numpy()
    corpus = wf.open(
        write_jsonl(tmp_path / "m.jsonl", [{"source": write_ark(tmp_path / "f.ark", {"a": matrix_bytes(plain)})["a"]}])
    )
    lfr = wf.features.Fbank(lfr=(7, 6))
    assert_equal(only_batch(corpus, wf.tasks.ASR(features=lfr))["speech"][0], lfr(noise(1)), dtype=None)
    with pytest.raises(wf.Error, match="not audio"):
        corpus[0].audio()
    for task, cause in [
        (wf.tasks.ASR(features=wf.features.Fbank(n_mels=40)), "80 wide"),
        (wf.tasks.ASR(features=wf.features.LogMel()), "needs audio"),
        (wf.tasks.ASR(augment=[lambda samples, rate, rng: samples]), "need audio"),
        (wf.tasks.CTC(), "takes audio"),
    ]:
        with pytest.raises(wf.Error, match=rf"m\.jsonl:1: .*{cause}"):
            only_batch(corpus, task)


@pytest.mark.parametrize(
    ("data", "offset", "cause"),
    [
        (matrix_bytes(np.ones((9, 9)))[:-1], 2, "ends within this matrix"),
        (matrix_bytes(np.ones((9, 9))), 3, "Check the offset"),
        (matrix_bytes(np.ones((9, 9))), 9999, "past the end"),
        (matrix_bytes(np.full((9, 9), np.nan)), 2, "NaN"),
        (matrix_bytes(np.ones((0, 9))), 2, "empty matrix"),
        (b"\0BFV \4\1\0\0\0\0\0\0\0\0\0", 2, "not a matrix"),
    ],
    ids=range(6),
)
def test_faults(tmp_path, data, offset, cause):
    write_ark(tmp_path / "f.ark", {"a": data})
    with pytest.raises(wf.Error, match=cause):
        only_batch(wf.open(write_jsonl(tmp_path / "m.jsonl", [{"source": f"f.ark:{offset}"}])), wf.tasks.ASR())
