import json
import pickle

import kaldi_native_fbank as knf
import numpy as np
import pytest
import torch
from helpers import noise

import wavefeed as wf
from wavefeed.features import Fbank
from wavefeed.features.spectrum import FilterBank

KALDI_NAMES = {
    "n_mels": "mel_opts.num_bins",
    "low_freq": "mel_opts.low_freq",
    "high_freq": "mel_opts.high_freq",
    "rate": "frame_opts.samp_freq",
    "window": "frame_opts.window_type",
    "preemphasis": "frame_opts.preemph_coeff",
    "use_power": "use_power",
    "use_log": "use_log_fbank",
    "use_energy": "use_energy",
    "energy_floor": "energy_floor",
}


def kaldi(samples, **settings):
    options = knf.FbankOptions()
    for name, value in ({"n_mels": 80, "dither": 0} | settings).items():
        group, _, field = KALDI_NAMES.get(name, f"frame_opts.{name}").rpartition(".")
        setattr(getattr(options, group) if group else options, field, value)
    extractor = knf.OnlineFbank(options)
    extractor.accept_waveform(options.frame_opts.samp_freq, samples * 32768)
    extractor.input_finished()
    return np.stack([extractor.get_frame(n) for n in range(extractor.num_frames_ready)])


def assert_agrees(ours, theirs):
    assert (ours.dtype, ours.shape) == (torch.float32, theirs.shape)
    difference = abs(ours.numpy() - theirs)
    assert difference.mean() < 1e-4
    assert difference.max() < 1e-2


@pytest.mark.parametrize("window", ["povey", "hamming"])
def test_real_speech_agrees_with_kaldi(samples, window):
    clips = sorted((samples / "ljspeech/wavs").glob("*.wav"))
    assert len(clips) == 8
    for clip in clips:
        wave, _ = wf.load_audio(clip, rate=16_000)
        assert_agrees(Fbank(window=window)(wave), kaldi(wave, window=window))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        *({"window": window} for window in ("hamming", "hanning", "blackman", "sine", "rectangular")),
        {"n_mels": 23},
        {"n_mels": 100},
        {"rate": 8000, "n_mels": 40},
        {"rate": 22_050},
        {"rate": 48_000},
        {"frame_length_ms": 32, "frame_shift_ms": 12.5},
        {"frame_length_ms": 20, "frame_shift_ms": 30},
        {"preemphasis": 0},
        {"remove_dc_offset": False},
        {"round_to_power_of_two": False},
        {"snip_edges": False},
        {"snip_edges": False, "rate": 22_050},
        {"low_freq": 0, "high_freq": -400},
        {"low_freq": 100, "high_freq": 4000, "n_mels": 40},
        {"use_power": False},
        {"use_energy": True},
        {"use_energy": True, "energy_floor": 1e11, "remove_dc_offset": False},
    ],
    ids=str,
)
def test_options_agree_with_kaldi(settings):
    wave = noise(1.0137) + np.float32(0.05)
    assert_agrees(Fbank(**settings)(wave), kaldi(wave, **settings))


def test_without_the_logarithm():
    np.testing.assert_allclose(Fbank(use_log=False)(noise(0.5)), kaldi(noise(0.5), use_log=False), rtol=1e-2)


@pytest.mark.parametrize("snip_edges", [True, False])
def test_every_count_of_frames(snip_edges):
    for count in [400, 401, 559, 560, *range(720, 3500, 160), *([] if snip_edges else [80, 100, 239, 240])]:
        wave = noise(1)[:count]
        assert_agrees(Fbank(snip_edges=snip_edges)(wave), kaldi(wave, snip_edges=snip_edges))


@pytest.mark.parametrize("size", [2, 3, 4, 6, 8, 10, 15, 64, 97, 128, 200, 400, 512, 551, 1024, 1102])
def test_fft_of_any_size_agrees_with_numpy(size):
    wave = noise(1)[: size + 10 * 7]
    power = FilterBank(np.ones(size), np.eye(size // 2 + 1), hop=7, fft_size=size)(wave)
    expected = abs(np.fft.rfft([wave[7 * n : 7 * n + size].astype(np.float64) for n in range(11)])) ** 2
    np.testing.assert_allclose(power, expected, atol=2e-6 * expected.max())


def test_a_frame_does_not_depend_on_its_neighbours():
    wave = np.concatenate([noise(0.3), np.zeros(3000, np.float32), noise(0.3)])
    whole = Fbank()(wave)
    for frame in (0, 5, 29, 31, 60):
        assert torch.equal(Fbank()(wave[160 * frame :][:400])[0], whole[frame])
    assert (whole[31] == np.log(np.finfo(np.float32).eps)).all()


def test_dither_is_seeded_and_as_strong_as_kaldis():
    silence, fbank = np.zeros(160_000, np.float32), Fbank(dither=1.0)
    first = fbank(silence, np.random.default_rng(1))
    assert torch.equal(first, fbank(silence, np.random.default_rng(1)))
    assert not torch.equal(first, fbank(silence, np.random.default_rng(2)))
    assert torch.equal(fbank(silence), fbank(silence))
    assert not silence.any()
    np.testing.assert_allclose(first.mean(0), kaldi(silence, dither=1.0).mean(0), atol=0.4)


@pytest.mark.parametrize("lfr", [(7, 6), (5, 1), (4, 3), (1, 1), (1, 2)])
@pytest.mark.parametrize("frames", [1, 2, 6, 7, 12, 13])
def test_lfr(lfr, frames):
    wave, (m, n) = noise(1)[: 240 + 160 * frames], lfr
    plain = Fbank()(wave)
    expected = [
        torch.cat([plain[min(max(i * n - (m - 1) // 2 + j, 0), frames - 1)] for j in range(m)])
        for i in range(-(-frames // n))
    ]
    assert torch.equal(Fbank(lfr=lfr)(wave), torch.stack(expected))


def test_cmvn_from_sums_normalises(tmp_path):
    plain = Fbank()(noise(2)).double()
    sums, squares = plain.sum(0).tolist(), (plain**2).sum(0).tolist()
    (tmp_path / "wenet").write_text(json.dumps({"mean_stat": sums, "var_stat": squares, "frame_num": len(plain)}))
    (tmp_path / "kaldi").write_text(
        f" [\n {' '.join(map(str, sums))} {len(plain)}\n {' '.join(map(str, squares))} 0 ]\n"
    )
    expected = (plain - plain.mean(0)) / plain.std(0, correction=0)
    for name in ("wenet", "kaldi"):
        np.testing.assert_allclose(Fbank(cmvn=tmp_path / name)(noise(2)), expected, atol=1e-4)
    np.testing.assert_allclose(Fbank(cmvn=tmp_path / "wenet", lfr=(3, 1))(noise(2))[:, 80:160], expected, atol=1e-4)


def test_published_cmvn_files(samples):
    mvn = samples / "funasr/am.mvn"
    lines = [line.split()[3:-1] for line in mvn.read_text().splitlines() if line.startswith("<LearnRateCoef>")]
    shift, scale = np.array(lines, np.float32)
    plain = Fbank(lfr=(7, 6))(noise(1)).numpy()
    np.testing.assert_array_equal(Fbank(lfr=(7, 6), cmvn=mvn)(noise(1)), (plain + shift) * scale)
    assert Fbank(cmvn=samples / "wenet/test/resources/global_cmvn")(noise(1)).shape == (98, 80)
    with pytest.raises(wf.Error, match=r"560 wide, but the features are 80.*lfr=\(7, 6\)"):
        Fbank(cmvn=mvn)


@pytest.mark.parametrize("content", ["", "{}", "{", "<AddShift> [ 1 2 ] <Rescale> [ 1 ]", "[ 1 2 3 ]", "[ ]", "\0B"])
def test_bad_cmvn_files(tmp_path, content):
    (tmp_path / "am.mvn").write_text(content)
    with pytest.raises(wf.Error, match=r"am\.mvn: not a CMVN file"):
        Fbank(cmvn=tmp_path / "am.mvn")


def test_any_float_array_or_tensor_will_do():
    wave = noise(0.5)
    expected, frozen = Fbank()(wave), wave.copy()
    frozen.setflags(write=False)
    for same in (wave.astype(np.float64), torch.from_numpy(wave), np.repeat(wave, 2)[::2], frozen):
        assert torch.equal(Fbank()(same), expected)
    assert torch.equal(pickle.loads(pickle.dumps(Fbank()))(wave), expected)


@pytest.mark.parametrize(
    ("wave", "cause"),
    [
        *((np.zeros(count, np.float32), "too short for one frame") for count in (0, 1, 399)),
        (np.zeros((1, 1000), np.float32), "one channel"),
        (np.zeros(1000, np.int16), "float samples"),
        (np.full(1000, np.nan), "NaN"),
    ],
)
def test_bad_samples(wave, cause):
    with pytest.raises(wf.Error, match=cause):
        Fbank()(wave)


@pytest.mark.parametrize(
    "setting",
    [
        {"n_mels": 0},
        {"window": "round"},
        {"dither": -1},
        {"lfr": 7},
        {"lfr": (7, 0)},
        {"high_freq": 9000},
        {"frame_length_ms": 0.025},
    ],
    ids=str,
)
def test_bad_settings(setting):
    with pytest.raises(wf.Error, match=next(iter(setting))):
        Fbank(**setting)
