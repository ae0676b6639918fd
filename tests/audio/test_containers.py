"""Audio through PyAV, and the limits on any audio."""

import struct

import numpy as np
import pytest
import soundfile
from helpers import noise, run_tool
from sounds import OTHER_KINDS, SECONDS, by_ffmpeg, decibels

import wavefeed as wf
from wavefeed.audio.decoders import decoder


def decoded_by_ffmpeg(path, channels=1):
    return np.frombuffer(run_tool("ffmpeg", "-i", path, "-f", "f32le", "-"), "<f4").reshape(-1, channels).mean(axis=1)


@pytest.mark.parametrize("name", OTHER_KINDS)
def test_a_whole_file_is_what_ffmpeg_decodes(sounds, name):
    samples, rate = wf.load_audio(sounds[name], channel="all")
    expected = by_ffmpeg(sounds[name], len(samples))
    assert rate == OTHER_KINDS[name][0]
    assert wf.Clip(sounds[name]).duration == samples.shape[1] / rate
    assert samples.shape[1] == pytest.approx(expected.shape[1], abs=2048)  # its versions differ in what they trim
    common = (SECONDS - 1) * rate
    assert decibels(samples[:, :common], expected[:, :common]) > 80


@pytest.mark.parametrize("name", OTHER_KINDS)
def test_a_segment_is_that_slice_of_the_whole_file(sounds, name):
    whole, _ = wf.load_audio(sounds[name], rate=16_000)
    for start in (0.0101, 1.23456, 4.321):
        part, _ = wf.load_audio(sounds[name], rate=16_000, start=start, duration=1)
        np.testing.assert_allclose(part, whole[round(start * 16_000) :][:16_000], atol=1e-4)


def test_the_noise_in_a_long_aac_is_the_same_in_a_segment_as_in_the_whole(sounds, tmp_path):
    run_tool("ffmpeg", "-stream_loop", "4", "-i", sounds["aac.m4a"], "-c", "copy", tmp_path / "a.m4a")
    whole, rate = wf.load_audio(tmp_path / "a.m4a")
    for start in (2.9, 11.5, 27):
        part, _ = wf.load_audio(tmp_path / "a.m4a", start=start, duration=2)
        assert np.array_equal(part, whole[round(start * rate) :][: 2 * rate])


@pytest.mark.parametrize("name", [name for name in OTHER_KINDS if name != "dolby.ac3"])  # which does not show its end
def test_a_cut_file_is_refused(sounds, tmp_path, name):
    data = sounds[name].read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 3 // 4 | 1])
    with pytest.raises(wf.Error, match=r"truncated|a packet cannot be read"):
        wf.load_audio(tmp_path / name)


@pytest.mark.parametrize("name", OTHER_KINDS)
def test_joined_files_are_read_in_turn(sounds, tmp_path, name):
    one, rate = wf.load_audio(sounds[name])
    (tmp_path / name).write_bytes(2 * sounds[name].read_bytes())
    both, _ = wf.load_audio(tmp_path / name)
    assert len(both) == 2 * len(one) == round(wf.Clip(tmp_path / name).duration * rate)
    assert decibels(both, np.tile(one, 2)) > 20  # some codecs fill bands with noise


@pytest.mark.parametrize("name", ["celt.webm", "vorbis.webm"])
def test_a_webm_that_lacks_only_part_of_its_index_is_read(sounds, tmp_path, name):
    (tmp_path / name).write_bytes(sounds[name].read_bytes()[:-5])
    assert np.array_equal(wf.load_audio(tmp_path / name)[0], wf.load_audio(sounds[name])[0])


def test_the_published_mp4_and_sphere(samples):
    home = samples / "lhotse/test/fixtures"
    audio, rate = wf.load_audio(home / "big_buck_bunny_small.mp4")
    expected = np.frombuffer(
        run_tool("ffmpeg", "-i", home / "big_buck_bunny_small.mp4", "-ac", "1", "-f", "f32le", "-"), "<f4"
    )
    assert abs(len(audio) - len(expected)) < 0.05 * rate
    assert np.corrcoef(audio[: 4 * rate], expected[: 4 * rate])[0, 1] > 0.9
    assert np.array_equal(wf.load_audio(home / "stereo.sph")[0], decoded_by_ffmpeg(home / "stereo.sph", 2))


@pytest.mark.parametrize(
    ("channels", "rate", "cause"),
    [(257, 16_000, "257 channels"), (1, 2_000_000, "2,000,000 Hz"), (1, 1, "samples, which is the limit")],
)
def test_limits_on_channels_rate_and_length(tmp_path, channels, rate, cause):
    layout = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, channels, rate, 0, 2 * channels, 16)
    (tmp_path / "a.wav").write_bytes(b"RIFF\0\0\0\0WAVE" + layout + b"data\0\0\0\0" + bytes(200_000))
    with pytest.raises(wf.Error, match=cause):
        wf.load_audio(tmp_path / "a.wav", rate=16_000)


def test_a_flac_without_a_length_stops_at_the_limit(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.wav", noise(2), 16_000)
    (tmp_path / "a.flac").write_bytes(run_tool("ffmpeg", "-i", tmp_path / "a.wav", "-f", "flac", "-"))
    monkeypatch.setattr(decoder, "SAMPLES", 20_000)
    with pytest.raises(wf.Error, match="which is the limit"):
        wf.load_audio(tmp_path / "a.flac")
