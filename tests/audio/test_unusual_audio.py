"""Unusual but legal audio: FLAC's other depths and block sizes, gaps in timestamps, and channels that cancel."""

import numpy as np
import pytest
import soundfile
from helpers import noise, run_tool
from imitations import write

import wavefeed as wf


def crc(data, polynomial, bits):
    value = 0
    for byte in data:
        value ^= byte << (bits - 8)
        for _ in range(8):
            value = (value << 1) ^ (polynomial if value >> (bits - 1) else 0)
    return value.to_bytes(bits // 8)


def verbatim_flac(integers, bits, sizes):
    """A FLAC of uncompressed frames, written from RFC 9639. Frames of several sizes are numbered by their samples."""
    is_variable = len(set(sizes)) > 1
    facts = 16_000 << 44 | (integers.shape[1] - 1) << 41 | (bits - 1) << 36 | len(integers)
    file = (
        b"fLaC\x80\0\0\x22" + min(sizes).to_bytes(2) + max(sizes).to_bytes(2) + bytes(6) + facts.to_bytes(8) + bytes(16)
    )
    first = 0
    for number, size in enumerate(sizes):
        frame = bytes([0xFF, 0xF8 + is_variable, 0x70, (integers.shape[1] - 1) << 4])
        frame += chr(first if is_variable else number).encode() + (size - 1).to_bytes(2)
        frame += crc(frame, 0x107, 8)
        for channel in integers[first : first + size].T.tolist():
            digits = "00000010" + "".join(f"{value % 2**bits:0{bits}b}" for value in channel)
            frame += int(digits, 2).to_bytes(len(digits) // 8)
        file += frame + crc(frame, 0x18005, 16)
        first += size
    return file


@pytest.mark.parametrize("sizes", [[1000] * 8, [16, 4000, 256, 1024, 2000, 704]], ids=["fixed", "variable"])
@pytest.mark.parametrize("bits", [4, 8, 12, 16, 17, 20, 24, 31, 32])
def test_flac_of_any_depth_and_block_size(tmp_path, bits, sizes):
    integers = np.random.default_rng(0).integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (8000, 2))
    expected = (integers / 2 ** (bits - 1)).astype(np.float32).T
    content = verbatim_flac(integers, bits, sizes)
    (path := tmp_path / "a.flac").write_bytes(content)
    assert np.array_equal(wf.load_audio(path, channel="all")[0], expected)
    assert np.array_equal(wf.load_audio(path, start=0.3, duration=0.1, channel="all")[0], expected[:, 4800:6400])
    assert wf.check([{"audio": str(path)}]).ok
    (path := tmp_path / "b.flac").write_bytes(content[:5000] + bytes([content[5000] ^ 1]) + content[5001:])
    with pytest.raises(wf.Error, match=r"damaged|cannot be decoded"):
        wf.load_audio(path)


@pytest.mark.parametrize(("rate", "new_rate"), [(22_050, 24_000), (11_025, 16_000), (16_000, 44_100), (44_100, 16_000)])
def test_a_resampled_segment_has_its_duration_times_the_rate(tmp_path, rate, new_rate):
    soundfile.write(path := tmp_path / "a.wav", noise(2, rate), rate)
    whole, _ = wf.load_audio(path, rate=new_rate)
    for count in range(6000, 6020):
        part, _ = wf.load_audio(path, rate=new_rate, start=1, duration=count / new_rate)
        np.testing.assert_allclose(part, whole[new_rate : new_rate + count], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.webm", "libopus"), ("a.ogg", "libopus"), ("a.mka", "flac"), ("a.m4a", "aac")]
)
def test_a_cue_after_a_gap_in_timestamps_is_an_error_whose_fix_works(tmp_path, name, codec):
    samples = noise(20) / 100
    samples[192_000:208_000] = np.sin(np.arange(16_000) / 4) / 2
    soundfile.write(tmp_path / "whole.wav", samples, 16_000)
    for folder in ("whole", "gap", "fixed"):
        write(
            tmp_path / folder / "a.srt",
            "00:00:00,200 --> 00:00:00,800",
            "early",
            "00:00:12,200 --> 00:00:12,800",
            "a tone",
        )
    ffmpeg = ("ffmpeg", "-v", "error", "-i")
    run_tool(*ffmpeg, tmp_path / "whole.wav", "-c:a", codec, tmp_path / "whole" / name)
    dropping = ("-c", "copy", "-bsf:a", r"noise=drop=between(pts*tb\,6\,9)")
    run_tool(*ffmpeg, tmp_path / "whole" / name, *dropping, tmp_path / "gap" / name)
    early, late = wf.open(tmp_path / "gap").segments()
    assert abs(early.audio()).max() < 0.1
    assert len([row.audio() for row in wf.open(tmp_path / "gap").chunks(10)]) == 2
    with pytest.raises(wf.Error, match=r"gap in its timestamps.*aresample=async=1"):
        late.audio()
    run_tool(*ffmpeg, tmp_path / "gap" / name, "-af", "aresample=async=1", tmp_path / "fixed/a.flac")
    for folder in ("whole", "fixed"):
        assert wf.open(tmp_path / folder).segments()[1].audio().std() > 0.3


def test_channels_that_cancel_are_subtracted(tmp_path):
    left, other = noise(1, seed=1), noise(1, seed=2)
    for right, expected in (-left, left), (other, (left + other) / 2), (0 * left, left / 2):
        soundfile.write(tmp_path / "a.wav", np.stack([left, right], axis=1), 16_000, "FLOAT")
        np.testing.assert_allclose(wf.load_audio(tmp_path / "a.wav")[0], expected, atol=1e-7)


def test_a_folder_has_a_row_for_each_format(tmp_path):
    formats = {"a.caf": "CAF", "b.w64": "W64", "c.rf64": "RF64", "d.aifc": "AIFF", "e.au": "AU", "f.WAV": "WAV"}
    for name, format in formats.items():
        soundfile.write(tmp_path / name, noise(0.1), 16_000, format=format)
    assert {row.id: len(row.audio()) for row in wf.open(tmp_path)} == dict.fromkeys(formats, 1600)
