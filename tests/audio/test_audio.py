import struct

import numpy as np
import pytest
import soundfile
from helpers import by_soxr, noise, run_tool

import wavefeed as wf


def sweep(seconds, rate=16_000):
    """A rising tone: lossy codecs keep it, and no stretch of it looks like another."""
    time = np.arange(round(seconds * rate)) / rate
    return (0.4 * np.sin(2 * np.pi * (200 * time + 400 * time**2 / seconds))).astype(np.float32)


def write(path, samples, rate=16_000, **options):
    soundfile.write(path, samples, rate, **options)
    return path


@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64"])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"])
def test_every_wav_encoding_has_one_scale(tmp_path, container, subtype):
    path = write(tmp_path / "a.wav", noise(0.3, channels=2), subtype=subtype, format=container)
    samples, rate = wf.load_audio(path, channel=1, start=0.1)
    assert (rate, samples.dtype, samples.flags.writeable) == (16_000, np.float32, True)
    np.testing.assert_array_equal(samples, soundfile.read(path, dtype="float32")[0][1600:, 1])


@pytest.mark.parametrize(
    ("name", "subtype"),
    [
        ("a.wav", None),
        ("a.flac", "PCM_16"),
        ("a.flac", "PCM_24"),
        ("a.mp3", None),
        ("a.ogg", "VORBIS"),
        ("a.ogg", "OPUS"),
    ],
)
def test_formats_and_their_segments(tmp_path, name, subtype):
    original = sweep(9)
    path = write(tmp_path / name, original, subtype=subtype)
    whole, rate = wf.load_audio(path)
    assert (rate, len(whole)) == (16_000, len(original))
    assert np.sqrt(np.mean((whole - original) ** 2)) < 0.02
    for start, duration in [(0, 1), (0.01, 0.5), (4.3217, 2), (8.5, 0.5), (8.95, None)]:
        part, _ = wf.load_audio(path, start=start, duration=duration)
        first = round(start * rate)
        np.testing.assert_allclose(part, whole[first : first + round((duration or 9) * rate)], atol=1e-4)


@pytest.mark.parametrize(("subtype", "tolerance"), [("VORBIS", 0), ("OPUS", 2e-3)])
def test_segments_anywhere_in_an_ogg(tmp_path, subtype, tolerance):
    """Opus's speech layer carries rounding state from the top of the file. Being a sample off would cost 0.3."""
    path = write(tmp_path / "a.ogg", sweep(6) + noise(6) / 4, subtype=subtype)
    whole, _ = wf.load_audio(path)
    for first in range(len(whole) - 1000, 0, -1777):
        part, _ = wf.load_audio(path, start=first / 16_000, duration=1000 / 16_000)
        np.testing.assert_allclose(part, whole[first : first + 1000], atol=tolerance, err_msg=f"from {first}")


def test_channels_are_averaged_or_picked(tmp_path):
    three = noise(0.1, channels=3)
    path = write(tmp_path / "a.flac", three)
    np.testing.assert_allclose(wf.load_audio(path)[0], three.mean(axis=1), atol=1e-7)
    np.testing.assert_array_equal(wf.load_audio(path, channel=2)[0], three[:, 2])
    with pytest.raises(wf.Error, match=r"no channel 3 .* has 3"):
        wf.load_audio(path, channel=3)


@pytest.mark.parametrize("rate", [8000, 22_050, 44_101, 48_000])
def test_resampling_keeps_length_and_pitch(tmp_path, rate):
    path = write(tmp_path / "a.wav", 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate + 7) / rate), rate, subtype="FLOAT")
    samples, new_rate = wf.load_audio(path, rate=16_000)
    assert (new_rate, len(samples)) == (16_000, round((rate + 7) * 16_000 / rate))
    expected = 0.5 * np.sin(2 * np.pi * 440 * np.arange(len(samples)) / 16_000)
    np.testing.assert_allclose(samples[500:-500], expected[500:-500], atol=1e-4)


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_wav_written_to_a_pipe(tmp_path, size):
    data = bytearray(write(tmp_path / "a.wav", noise(1)).read_bytes())
    data[4:8] = data[40:44] = struct.pack("<I", size)
    (tmp_path / "a.wav").write_bytes(data)
    np.testing.assert_array_equal(wf.load_audio(tmp_path / "a.wav")[0], noise(1))


def test_wav_with_chunks_around_its_data(tmp_path):
    data = write(tmp_path / "a.wav", noise(1)).read_bytes()
    chunk = b"LIST" + struct.pack("<I", 2001) + b"x" * 2002
    (tmp_path / "a.wav").write_bytes(data[:36] + chunk + data[36:] + chunk)
    np.testing.assert_array_equal(wf.load_audio(tmp_path / "a.wav")[0], noise(1))


def test_flac_of_unknown_length(tmp_path):
    data = bytearray(write(tmp_path / "a.flac", noise(2)).read_bytes())
    data[22:26] = bytes(4)
    (tmp_path / "a.flac").write_bytes(data)
    np.testing.assert_array_equal(wf.load_audio(tmp_path / "a.flac")[0], noise(2))
    np.testing.assert_array_equal(wf.load_audio(tmp_path / "a.flac", start=1.5)[0], noise(2)[24_000:])


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
@pytest.mark.parametrize("options", [["-V2"], ["-b", "32"], ["-V2", "--add-id3v2", "--tt", "title"]])
def test_mp3_without_a_frame_count_is_read_whole(tmp_path, rate, options):
    wav = write(tmp_path / "a.wav", np.concatenate([noise(0.3, rate), sweep(5, rate) / 10]), rate)
    run_tool("lame", "-t", *options, wav, tmp_path / "a.mp3")
    expected = np.frombuffer(run_tool("ffmpeg", "-i", tmp_path / "a.mp3", "-f", "f32le", "-"), "<f4")
    samples, rate = wf.load_audio(tmp_path / "a.mp3")
    np.testing.assert_allclose(samples, expected, atol=1e-4)
    np.testing.assert_allclose(wf.load_audio(tmp_path / "a.mp3", start=5)[0], expected[5 * rate :], atol=1e-4)


def test_joined_mp3_files_are_read_whole(tmp_path):
    one = write(tmp_path / "a.mp3", sweep(2)).read_bytes()
    (tmp_path / "a.mp3").write_bytes(one + one)
    assert len(wf.load_audio(tmp_path / "a.mp3")[0]) / 16_000 == pytest.approx(4.15, abs=0.15)


@pytest.mark.parametrize("rate", ["16", "24"])
def test_segments_of_a_low_bitrate_mp3(tmp_path, rate):
    wav = write(tmp_path / "a.wav", noise(12) * (sweep(12) > 0) * (np.arange(192_000) % 9000 < 3000))
    run_tool("lame", "-b", "8", "--resample", rate, wav, tmp_path / "a.mp3")
    whole, rate = wf.load_audio(tmp_path / "a.mp3")
    for first in range(rate // 3, 11 * rate, 10_007):
        part, _ = wf.load_audio(tmp_path / "a.mp3", start=first / rate, duration=0.25)
        np.testing.assert_allclose(part, whole[first : first + rate // 4], atol=1e-5)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3"])
def test_a_cut_file_is_refused(tmp_path, name):
    path = write(tmp_path / name, noise(4))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(wf.Error, match=rf"{name} (is truncated|is damaged|cannot be decoded)"):
        wf.load_audio(path)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.mkdir(), "cannot be opened"),
        (lambda path: path.touch(), "is an empty file"),
        (lambda path: path.write_text("<html>404</html>"), "cannot be decoded"),
        (lambda path: path.write_bytes(b"RIFF\0\0\0\0WAVEfmt "), "cannot be decoded"),
        (lambda path: write(path, np.zeros(0)), "holds no samples"),
        (lambda path: write(path, np.array([0, np.nan]), subtype="FLOAT"), "NaN"),
    ],
)
def test_faults_name_the_file_and_cause(tmp_path, make, cause):
    make(tmp_path / "a.wav")
    with pytest.raises(wf.Error, match=rf"a\.wav .*{cause}"):
        wf.load_audio(tmp_path / "a.wav")


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.ogg"])
def test_damage_gives_samples_or_our_error(tmp_path, name):
    data, rng, refused = write(tmp_path / name, noise(0.3)).read_bytes(), np.random.default_rng(0), 0
    for _ in range(200):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(64, size=2)] = rng.choice([0, 1, 255, 128, 77], 2)
        (tmp_path / name).write_bytes(damaged[: rng.choice([len(data), rng.integers(1, 100)])])
        try:
            assert np.isfinite(wf.load_audio(tmp_path / name, rate=16_000)[0]).all()
        except wf.Error:
            refused += 1
    assert refused > 50


def test_a_segment_may_end_just_past_the_file(tmp_path):
    path = write(tmp_path / "a.wav", noise(2))
    assert len(wf.load_audio(path, start=1, duration=1.005)[0]) == 16_000
    with pytest.raises(wf.Error, match=r"segment ends at 3\.5 s, but .* lasts 2\.00 s"):
        wf.load_audio(path, start=1, duration=2.5)
    with pytest.raises(wf.Error, match="segment starts at 2 s"):
        wf.load_audio(path, start=2)


@pytest.mark.parametrize("setting", [{"rate": 0}, {"rate": 1.5}, {"start": -1}, {"duration": 0}, {"channel": -1}])
def test_bad_settings(tmp_path, setting):
    with pytest.raises(wf.Error, match=next(iter(setting))):
        wf.load_audio(write(tmp_path / "a.wav", noise(1)), **setting)


def test_public_samples_agree_with_soundfile_and_soxr(samples):
    paths = [path for suffix in ("wav", "flac", "mp3", "ogg", "opus") for path in samples.rglob(f"*.{suffix}")]
    assert len(paths) > 30
    for path in paths:
        channels, rate = soundfile.read(path, dtype="float32", always_2d=True)
        expected = by_soxr(channels.mean(axis=1), rate, 16_000)
        found, _ = wf.load_audio(path, rate=16_000)
        np.testing.assert_allclose(found, expected, atol=1e-4, err_msg=str(path))
        inner = slice(100, -100) if path.suffix == ".mp3" else slice(None)  # dropped subbands show at the two ends
        tolerance = 1e-5 if path.suffix == ".mp3" else 2e-6
        np.testing.assert_allclose(found[inner], expected[inner], atol=tolerance, err_msg=str(path))
