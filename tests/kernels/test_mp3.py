"""The MP3 kernel against libsndfile's mpg123 and soxr, on files from LAME and FFmpeg."""

import numpy as np
import pytest
import soundfile
from helpers import by_soxr, run_tool, unavailable_call
from sounds import decibels, encode, speech

import wavefeed as wf
from wavefeed.audio.decoders import avcodec, mp3, mp3_frames

MOST_FBANK_ERROR = 0.003


@pytest.fixture
def outcomes(monkeypatch):
    """What each call of the kernel has returned: 0 if it served."""
    found = []
    run = mp3.run_kernel
    monkeypatch.setattr(mp3, "run_kernel", lambda *arguments: found.append(run(*arguments)) or found[-1])
    return found


def varied(rate):
    """Speech, a chord and noise, with clicks in one channel or both, so that channels get unlike block types."""
    voices = speech(rate, 3, channels=2)
    times = np.arange(rate) / rate
    chord = sum(np.sin(2 * np.pi * hertz * times) for hertz in (220, 277, 3300, 6900, 7700)) / 8
    hiss = np.random.default_rng(0).normal(0, 0.1, (rate // 2, 2))
    alike = voices[:, :1] + 0.1 * voices[:, ::-1]
    samples = np.concatenate([alike, voices[:rate], np.c_[chord, 0.9 * chord], hiss, np.zeros((rate // 4, 2))])
    samples[:: rate // 3, 0] = samples[rate // 7 :: rate] = 0.9
    return samples.astype(np.float32)


def by_lame(folder, samples, rate, options):
    soundfile.write(folder / "a.wav", samples, rate)
    run_tool("lame", "--resample", str(rate / 1000), *options.split(), folder / "a.wav", folder / "a.mp3")
    return folder / "a.mp3"


def by_library(path, rate):
    samples, file_rate = soundfile.read(path, dtype="float32", always_2d=True)
    return by_soxr(samples.mean(axis=1), file_rate, rate)


def assert_accurate(found, expected):
    assert len(found) == len(expected)
    assert decibels(found[200:-200], expected[200:-200]) > 90
    fbank = wf.features.Fbank(dither=0)
    audible = fbank(expected) > 0  # the logarithm of digital silence is only rounding
    assert (fbank(found) - fbank(expected))[audible].abs().mean() < MOST_FBANK_ERROR


@pytest.mark.parametrize("rate", [48_000, 44_100, 32_000, 24_000, 22_050])
@pytest.mark.parametrize(
    "options",
    ["-m j -b 128", "-m s -V 2", "-m f --abr 96", "-m d -b 160 -p", "-m m -b 32", "-m j -V 9", "-m m -q 0 -b 160"],
)
def test_files_from_lame(tmp_path, outcomes, rate, options):
    path = by_lame(tmp_path, varied(rate), rate, options)
    whole, _ = wf.load_audio(path, rate=16_000)
    assert_accurate(whole, by_library(path, 16_000))
    part, _ = wf.load_audio(path, rate=16_000, start=2.51, duration=2)
    np.testing.assert_allclose(part, whole[40_160:72_160], atol=1e-5)
    assert outcomes == [0, 0]


@pytest.mark.parametrize("rate", [48_000, 44_100, 24_000])
@pytest.mark.parametrize("options", ["-b:a 160k", "-q:a 0", "-abr 1 -b:a 64k", "-joint_stereo 0", "-reservoir 0"])
def test_files_from_ffmpeg(tmp_path, outcomes, rate, options):
    path = encode(tmp_path / "a.mp3", varied(rate), rate, *options.split())
    assert_accurate(wf.load_audio(path, rate=16_000)[0], by_library(path, 16_000))
    assert outcomes == [0]


def test_those_files_have_every_pair_of_block_types_and_both_codings_of_stereo(tmp_path):
    seen = set()
    for options in ("-m j -b 128", "-m d -b 160"):
        data = by_lame(tmp_path, varied(44_100), 44_100, options).read_bytes()
        for offset in mp3_frames.bounds_in(data, mp3_frames.frame_format_of(data), 0)[:-1]:
            bits = f"{int.from_bytes(data[offset + 4 : offset + 36]):0256b}"
            kinds = [int(bits[at + 1 : at + 3], 2) if bits[at] == "1" else 0 for at in (53, 112)]
            seen |= {("mid and side", bool(data[offset + 3] & 0x20)), kinds[0], ("alike", kinds[0] == kinds[1])}
    assert seen == {0, 1, 2, 3} | {(name, value) for name in ("mid and side", "alike") for value in (True, False)}


@pytest.mark.parametrize("rate", [8000, 11_025, 12_000, 14_000, 22_050, 24_000, 32_000])
def test_other_wanted_rates(tmp_path, outcomes, rate):
    path = by_lame(tmp_path, varied(48_000), 48_000, "-b 192")
    assert decibels(wf.load_audio(path, rate=rate)[0][200:-200], by_library(path, rate)[200:-200]) > 90
    assert outcomes == [0]


@pytest.mark.parametrize("rate", [48_000, 44_100, 24_000])
def test_real_speech_and_music(tmp_path, samples, outcomes, rate):
    sources = [samples / "ljspeech/wavs/LJ001-0001.wav", *(samples / "music").glob("*.ogg")]
    for source in sources:
        run_tool("ffmpeg", "-y", "-i", source, "-t", "10", "-ar", str(rate), "-ac", "2", tmp_path / "a.mp3")
        assert_accurate(wf.load_audio(tmp_path / "a.mp3", rate=16_000)[0], by_library(tmp_path / "a.mp3", 16_000))
    common_voice = samples / "lhotse/test/fixtures/common_voice_en_651325.mp3"
    full, _ = wf.load_audio(common_voice)
    assert_accurate(wf.load_audio(common_voice, rate=16_000)[0], by_soxr(full, 48_000, 16_000))
    assert outcomes == [0] * 4


@pytest.mark.parametrize("mode", ["j", "s"])
def test_channels_that_cancel_go_to_the_library(tmp_path, outcomes, mode):
    voice = speech(44_100, 2)
    path = by_lame(tmp_path, np.c_[voice, -voice], 44_100, f"-m {mode} -b 192")
    assert decibels(wf.load_audio(path, rate=16_000)[0], by_soxr(voice, 44_100, 16_000)) > 20
    assert outcomes == [-1]


def test_intensity_stereo_goes_to_the_library(tmp_path, outcomes):
    data = bytearray(by_lame(tmp_path, varied(44_100), 44_100, "-m f").read_bytes())
    data[mp3_frames.bounds_in(bytes(data), mp3_frames.frame_format_of(data), 0)[20] + 3] |= 0x10
    (tmp_path / "a.mp3").write_bytes(data)
    full, _ = wf.load_audio(tmp_path / "a.mp3")
    assert_accurate(wf.load_audio(tmp_path / "a.mp3", rate=16_000)[0], by_soxr(full, 44_100, 16_000))
    assert outcomes == [-1]


def test_a_split_file_begins_as_the_library_has_it(tmp_path, outcomes):
    data = by_lame(tmp_path, varied(44_100), 44_100, "-V 5 -t").read_bytes()
    (tmp_path / "a.mp3").write_bytes(data[mp3_frames.bounds_in(data, mp3_frames.frame_format_of(data), 0)[30] :])
    full, _ = wf.load_audio(tmp_path / "a.mp3")
    assert not full[:1152].any()
    assert_accurate(wf.load_audio(tmp_path / "a.mp3", rate=16_000)[0], by_soxr(full, 44_100, 16_000))
    assert outcomes == [0]


@pytest.mark.parametrize("version", [(62, 60), (59, 57)])
def test_without_the_kernel_a_library_decodes(sounds, monkeypatch, version):
    expected, _ = wf.load_audio(sounds["24k.mp3"], rate=16_000, start=1, duration=3)
    monkeypatch.setattr(mp3, "call", unavailable_call)
    monkeypatch.setattr(avcodec, "versions", lambda: version)
    np.testing.assert_allclose(
        wf.load_audio(sounds["24k.mp3"], rate=16_000, start=1, duration=3)[0], expected, atol=1e-5
    )
