"""Compressed files and their segments: the right samples, for little more than their own bytes."""

import numpy as np
import pytest
import soundfile
from helpers import run_tool, write_tar
from sounds import KINDS, SECONDS, by_ffmpeg, decibels, encode, speech

import wavefeed as wf
from wavefeed.storage.blobs import FileBlob


def is_opus(name):
    return name.endswith(("opus", "webm"))


@pytest.mark.parametrize("name", KINDS)
def test_a_whole_file_is_what_other_decoders_give(sounds, name):
    samples, rate = wf.load_audio(sounds[name], channel="all")
    if name.endswith((".flac", ".ogg", ".opus", "24k.mp3")):  # FFmpeg 5 has a wrong band edge at 24 kHz
        expected = soundfile.read(sounds[name], dtype="float32", always_2d=True)[0].T
    else:
        expected = by_ffmpeg(sounds[name], len(samples), decoder="libopus" if is_opus(name) else None)
    assert rate == (48_000 if name.endswith("webm") else KINDS[name][0])
    assert name == "untagged.mp3" or samples.shape[1] == SECONDS * rate
    assert wf.Clip(sounds[name]).duration == samples.shape[1] / rate
    np.testing.assert_allclose(samples, expected, atol=0 if "flac" in name else 1e-4)


@pytest.mark.parametrize("rate", [None, 16_000, 22_050])
@pytest.mark.parametrize("name", KINDS)
def test_a_segment_is_that_slice_of_the_whole_file(sounds, name, rate):
    whole, rate = wf.load_audio(sounds[name], rate=rate)
    for start in (0, 0.0101, 1.23456, 3.3, SECONDS - 1):
        part, _ = wf.load_audio(sounds[name], rate=rate, start=start, duration=1)
        expected = whole[round(start * rate) :][:rate]
        if is_opus(name):
            assert decibels(part, expected) > 40
        else:
            np.testing.assert_allclose(part, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["16k.flac", "stereo.mp3", "stereo.ogg", "celt.opus", "celt.webm", "aac.m4a"])
def test_a_segment_in_a_tar_reads_only_the_bytes_around_it(sounds, tmp_path, monkeypatch, name):
    long = tmp_path / name
    if "flac" in name:
        encode(long, speech(16_000, 20 * SECONDS), 16_000)
    else:
        run_tool("ffmpeg", "-stream_loop", "19", "-i", sounds[name], "-c", "copy", long)
    size = long.stat().st_size
    write_tar(tmp_path / "a.tar", {name: long.read_bytes()})
    member = f"{tmp_path / 'a.tar'}#bytes=512+{size}"
    expected, _ = wf.load_audio(long, start=117, duration=2)
    wf.load_audio(member, duration=1)

    counts = []
    read = FileBlob.read
    monkeypatch.setattr(FileBlob, "read", lambda blob, at, count: counts.append(count) or read(blob, at, count))
    assert np.array_equal(wf.load_audio(member, start=117, duration=2)[0], expected)
    assert size / 70 < sum(counts) < 2 * size / 60 + 64_000


@pytest.mark.parametrize(("name", "decoder"), [("a.ogg", None), ("a.opus", None), ("a.webm", "libopus")])
def test_surround_channels_come_in_the_order_of_the_containers_usual_reader(tmp_path, name, decoder):
    path = encode(tmp_path / name, speech(48_000, 0.5, channels=6), 48_000)
    expected = by_ffmpeg(path, 6, decoder=decoder) if decoder else soundfile.read(path, dtype="float32")[0].T
    np.testing.assert_allclose(wf.load_audio(path, channel="all")[0], expected, atol=1e-4)


@pytest.mark.parametrize(("name", "codecs"), [("a.webm", "libvpx libopus"), ("a.ogg", "libtheora libvorbis")])
def test_the_sound_of_a_video(tmp_path, name, codecs):
    video, audio = codecs.split()
    picture = ("-f", "lavfi", "-i", "testsrc=d=3:s=32x32:r=10", "-c:v", video, "-c:a", audio, "-b:a", "96k")
    path = encode(tmp_path / name, speech(48_000, 2), 48_000, *picture)
    (expected,) = by_ffmpeg(path)
    assert decibels(wf.load_audio(path)[0], expected) > 40
    assert decibels(wf.load_audio(path, start=1.2)[0], expected[57_600:]) > 40


@pytest.mark.parametrize("name", ["a.ogg", "a.opus", "a.webm"])
def test_a_gap_in_the_times_is_closed_as_ffmpeg_closes_it(tmp_path, name):
    path = encode(tmp_path / name, speech(48_000, 3), 48_000, "-af", "asetpts='PTS+gte(T,1)*0.7/TB'", "-b:a", "96k")
    (expected,) = by_ffmpeg(path)
    assert decibels(wf.load_audio(path)[0], expected) > 40
    assert decibels(wf.load_audio(path, start=2)[0], expected[96_000:]) > 40


def test_parts_that_were_copied_out_of_a_longer_ogg(sounds, tmp_path):
    for name in ("stereo.ogg", "celt.opus"):
        run_tool("ffmpeg", "-ss", "2.5", "-i", sounds[name], "-c", "copy", tmp_path / name)
    assert np.array_equal(wf.load_audio(tmp_path / "stereo.ogg")[0], wf.load_audio(sounds["stereo.ogg"], start=2.5)[0])
    part, _ = wf.load_audio(tmp_path / "celt.opus", channel="all")
    assert decibels(part, by_ffmpeg(tmp_path / "celt.opus", 2)) > 40


def test_an_mp3_with_checksums(tmp_path):
    soundfile.write(tmp_path / "a.wav", speech(44_100, 2, channels=2), 44_100)
    run_tool("lame", "-p", "-V2", tmp_path / "a.wav", tmp_path / "a.mp3")
    part, _ = wf.load_audio(tmp_path / "a.mp3", start=1.5, channel="all")
    np.testing.assert_allclose(part, by_ffmpeg(tmp_path / "a.mp3", 2)[:, 66_150:], atol=1e-4)


def test_seeking_in_an_mp3_prints_nothing(tmp_path, capfd):
    path = encode(tmp_path / "a.mp3", speech(24_000, 4), 24_000, "-b:a", "8k")
    for start in np.arange(0.1, 3.5, 0.3):
        wf.load_audio(path, start=start, duration=0.1)
    assert capfd.readouterr().err == ""
