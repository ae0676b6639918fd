"""Audio through PyAV, and the limits on any audio."""

import struct
import sys

import numpy as np
import pytest
import soundfile
from helpers import noise, run_tool

import wavefeed as wf
from wavefeed.audio.decoders import containers, decoder, sndfile


def decoded_by_ffmpeg(path, channels=1):
    return np.frombuffer(run_tool("ffmpeg", "-i", path, "-f", "f32le", "-"), "<f4").reshape(-1, channels).mean(axis=1)


def encoded(tmp_path, name, codec, seconds=6):
    times = np.arange(48_000 * seconds) / 48_000
    soundfile.write(tmp_path / "in.wav", 0.3 * np.stack([np.sin(900 * times**2), np.sin(2000 * times)], 1), 48_000)
    run_tool("ffmpeg", "-i", tmp_path / "in.wav", "-c:a", *codec.split(), tmp_path / name)
    return tmp_path / name


@pytest.mark.parametrize("kept", [1 << 24, 0])
@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.m4a", "aac -aac_pns 0"),
        ("a.m4a", "alac"),
        ("a.webm", "libopus"),
        ("a.webm", "libvorbis"),
        ("a.aac", "aac -aac_pns 0"),
    ],
)
def test_whole_files_and_segments_agree_with_ffmpeg(tmp_path, monkeypatch, name, codec, kept):
    monkeypatch.setattr(containers, "_KEPT_SAMPLES", kept)
    path = encoded(tmp_path, name, codec)
    (whole, rate), expected = wf.load_audio(path), decoded_by_ffmpeg(path, 2)
    assert (rate, len(whole)) == (48_000, pytest.approx(288_000, abs=2048 if name == "a.aac" else 128))
    np.testing.assert_allclose(whole[:287_000], expected[:287_000], atol=1e-3)
    assert wf.open([{"audio": path}]).durations[0] == len(whole) / rate
    for start in (0.01, 1.2, 4.321):
        np.testing.assert_allclose(
            wf.load_audio(path, start=start, duration=1)[0], whole[round(start * rate) :][:rate], atol=1e-5
        )


def test_the_published_mp4_and_sphere(samples):
    home = samples / "lhotse/test/fixtures"
    audio, rate = wf.load_audio(home / "big_buck_bunny_small.mp4")
    expected = np.frombuffer(
        run_tool("ffmpeg", "-i", home / "big_buck_bunny_small.mp4", "-ac", "1", "-f", "f32le", "-"), "<f4"
    )
    assert abs(len(audio) - len(expected)) < 0.05 * rate
    assert np.corrcoef(audio[: 4 * rate], expected[: 4 * rate])[0, 1] > 0.9
    assert np.array_equal(wf.load_audio(home / "stereo.sph")[0], decoded_by_ffmpeg(home / "stereo.sph", 2))


@pytest.mark.parametrize("name", ["a.m4a", "a.webm"])
def test_a_cut_file_is_refused(tmp_path, name):
    path = encoded(tmp_path, name, "aac -movflags faststart" if name == "a.m4a" else "libopus")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(wf.Error, match=r"cut short|cannot be decoded"):
        wf.load_audio(path)


def test_without_pyav_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    for head, kind in (
        (b"\0\0\0 ftypM4A ", "M4A"),
        (b"NIST_1A\n   1024\nsample_coding -s26 pcm,embedded-shorten-v2.00\n", "shorten"),
    ):
        (tmp_path / "a").write_bytes(head.ljust(2000))
        with pytest.raises(wf.Error, match=rf"{kind}.*wavefeed\[av\]"):
            wf.load_audio(tmp_path / "a")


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


@pytest.mark.parametrize("suffix", ["flac", "mp3", "ogg", "m4a"])
def test_the_end_of_a_long_file_is_not_decoded_from_the_top(tmp_path, monkeypatch, suffix):
    run_tool("ffmpeg", "-f", "lavfi", "-i", "sine=r=8000:d=300", tmp_path / f"a.{suffix}")
    decoded = []

    def counted(function):
        return lambda *given, **options: (decoded.append(len(block := function(*given, **options))), block)[1]

    monkeypatch.setattr(containers, "_samples", counted(containers._samples))
    monkeypatch.setattr(sndfile._Stream, "read", counted(soundfile.SoundFile.read))
    assert len(wf.load_audio(tmp_path / f"a.{suffix}", start=294, duration=5)[0]) == 40_000
    assert 40_000 <= sum(decoded) < 120_000
