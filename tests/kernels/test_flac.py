"""Our FLAC kernel, against the samples that three encoders were given."""

import io
import re

import numpy as np
import pytest
import soundfile
from helpers import noise, run_tool, unavailable_call, waiting_call

import wavefeed as wf
from wavefeed.audio.decoders import flac_frames
from wavefeed.audio.decoders.flac import open_flac
from wavefeed.demo.files import MANIFEST
from wavefeed.storage.blobs import MemoryBlob


@pytest.fixture(autouse=True)
def _by_kernel(monkeypatch):
    monkeypatch.setattr(flac_frames, "call", waiting_call)


def by_kernel(data):
    return open_flac(MemoryBlob("a", data), data[:512])._whole()


def as_flac(samples):
    soundfile.write(file := io.BytesIO(), samples, 16_000, format="FLAC")
    return file.getvalue()


@pytest.fixture(scope="module")
def varied():
    """Stretches that draw out each kind of subframe, and each way to code two channels."""
    speech, rng = (
        np.concatenate([row.audio(16_000) for row in wf.open(MANIFEST)[:3]])[:40_000] * 0.9,
        np.random.default_rng(0),
    )
    clicks = np.where(rng.random(9000) < 0.002, 0.99, 0)
    tone, loud = 0.999 * np.sin(np.arange(9000) / 7), rng.uniform(-1, 1, 9000)
    left = np.concatenate([speech, np.zeros(9000), np.full(9000, -1.0), loud, np.round(tone * 16) / 32, clicks, tone])
    hiss = rng.normal(0, 0.004, len(left))
    rights = [left, -left, 0.9 * left + hiss, hiss, np.roll(left, 5)]
    pairs = [np.c_[left, right] for right in rights] + [np.c_[0.9 * left + hiss, 0.9 * left]]
    return np.concatenate(pairs).clip(-1, 0.9999)[:-13]


ENCODERS = [
    "flac -0",
    "flac -8",
    "flac --lax -l 32 -b 16384 -r 0,10 -q 15",
    "flac -l 3 -b 192 --no-seektable",
    "flac --lax -b 65535 -l 0",
    "flac -b 17",
    "flac -b 1000",
    "ffmpeg -compression_level 12",
    "ffmpeg -ch_mode right_side -lpc_type none",
    "ffmpeg -ch_mode left_side -lpc_type fixed",
]


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize(
    ("subtype", "channels", "rate"),
    [("PCM_16", 1, 16_000), ("PCM_16", 2, 11_025), ("PCM_24", 2, 37_000), ("PCM_U8", 3, 70_010)],
)
def test_every_sample_is_exact(tmp_path, varied, encoder, subtype, channels, rate):
    soundfile.write(tmp_path / "a.wav", np.tile(varied, 2)[:, :channels], rate, subtype, format="WAVEX")
    program, *options = encoder.split()
    if program == "flac":
        run_tool("flac", "-s", "--channel-map=none", *options, tmp_path / "a.wav")
    else:
        run_tool("ffmpeg", "-i", tmp_path / "a.wav", *options, tmp_path / "a.flac")
    expected = soundfile.read(tmp_path / "a.wav", dtype="float32", always_2d=True)[0]
    np.testing.assert_array_equal(by_kernel((tmp_path / "a.flac").read_bytes()), expected)


@pytest.mark.parametrize("length", [1, 2, 5, 33, 4096, 4097])
def test_short_files(length):
    assert (by_kernel(as_flac(samples := noise(1)[:length]))[:, 0] == samples).all()


def test_damage_never_gives_other_samples(varied):
    data, rng = as_flac(varied[35_000:95_000:4]), np.random.default_rng(0)
    whole = by_kernel(data)
    for _ in range(3000):
        damaged, place = bytearray(data), rng.integers(90, len(data))
        damaged[place : place + rng.choice([1, 1, 9, len(data)])] = rng.choice([bytes(40), rng.bytes(1), rng.bytes(9)])
        found = by_kernel(bytes(damaged))
        assert found is None or (found == whole).all()


def test_random_frames_write_nothing_outside_their_array():
    rng, guarded = np.random.default_rng(0), np.zeros(3 * 8192, np.float32)
    for _ in range(20_000):
        header = bytes([0xFF, 0xF8, rng.integers(256), rng.choice([0, 0x18, 0x88, 0xA8]), 0, 0, rng.integers(128)])
        data = np.frombuffer(bytearray(header + rng.bytes(rng.integers(60)) + bytes(8)), np.uint8)
        flac_frames.run_kernel(data, 16, 4096, guarded[8192:-8192].reshape(1 + (header[3] > 0), -1))
    assert not guarded[:8192].any()
    assert not guarded[-8192:].any()


def test_loading_is_the_same_with_the_kernel_and_without(tmp_path, monkeypatch):
    (tmp_path / "a.flac").write_bytes(data := as_flac(noise(2, channels=2)) + b"TAG" + bytes(125))
    (tmp_path / "cut.flac").write_bytes(data[: len(data) // 2])

    first, second, third = [found.start() for found in re.finditer(b"\xff\xf8\xc5", data)][1:4]
    (tmp_path / "swapped.flac").write_bytes(data[:first] + data[second:third] + data[first:second] + data[third:])

    for call in (waiting_call, unavailable_call):
        monkeypatch.setattr(flac_frames, "call", call)
        assert (wf.load_audio(tmp_path / "a.flac", start=0.7, channel=0)[0] == noise(2, channels=2)[11_200:, 0]).all()
        assert (wf.load_audio(tmp_path / "a.flac")[0] == noise(2, channels=2).mean(axis=1)).all()
        assert (wf.load_audio(tmp_path / "a.flac", channel=1)[0] == noise(2, channels=2)[:, 1]).all()
        for name in ("cut", "swapped"):
            with pytest.raises(wf.Error, match=rf"{name}\.flac"):
                wf.load_audio(tmp_path / f"{name}.flac")


def test_frames_with_numbers_of_several_bytes(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(3), 16_000)
    run_tool("flac", "--blocksize=16", "--lax", tmp_path / "a.wav")
    assert (by_kernel((tmp_path / "a.flac").read_bytes())[:, 0] == noise(3)).all()
