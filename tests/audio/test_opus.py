"""Opus at the rate that is wanted, and its packets in WebM."""

import struct
from itertools import pairwise

import av
import numpy as np
import pytest
import soundfile
from helpers import by_soxr, noise, run_tool, unavailable_call, waiting_call
from scipy.signal import correlate
from sounds import SECONDS, by_ffmpeg, decibels, encode, speech

import wavefeed as wf
from wavefeed.audio.decoders import opus
from wavefeed.audio.decoders.opus import Opus


def lag(found, expected):
    return int(correlate(found, expected).argmax()) - len(expected) + 1


@pytest.fixture
def decoded_rates(monkeypatch):
    rates = []
    decode = Opus.decode
    monkeypatch.setattr(Opus, "decode", lambda *arguments: rates.append(arguments[-1]) or decode(*arguments))
    return rates


@pytest.mark.parametrize("name", ["silk.opus", "silk.webm"])
def test_speech_decoded_at_16_khz_agrees_with_ffmpeg_and_soxr(sounds, decoded_rates, name):
    samples, _ = wf.load_audio(sounds[name], rate=16_000)
    expected = by_soxr(by_ffmpeg(sounds[name])[0], 48_000, 16_000)
    assert decoded_rates == [16_000]
    assert len(samples) == len(expected) == SECONDS * 16_000
    assert lag(samples, expected) == lag(samples, speech(16_000, SECONDS)) == 0
    # The top five bands lie where both resamplers of the longer way begin to cut.
    fbank = wf.features.Fbank()
    differences = (fbank(samples) - fbank(expected)).abs().numpy()[:, :75]
    assert differences.mean() < 0.03
    assert np.quantile(differences, 0.99) < 0.3


@pytest.mark.parametrize(
    ("name", "rate", "decoded_rate"),
    [("celt.webm", 22_050, 48_000), ("silk.webm", 8000, 48_000), ("silk.webm", 24_000, 24_000)],
)
def test_a_lower_rate_is_asked_for_only_where_it_holds_the_whole_band(sounds, decoded_rates, name, rate, decoded_rate):
    assert len(wf.load_audio(sounds[name], rate=rate)[0]) == SECONDS * rate
    assert decoded_rates[-1] == decoded_rate


def test_what_lies_above_the_new_band_does_not_alias(tmp_path):
    whistle = (np.sin(2 * np.pi * 8300 * np.arange(48_000) / 48_000) / 2).astype(np.float32)
    path = encode(tmp_path / "a.webm", whistle, 48_000, "-b:a", "256k")
    expected = by_soxr(wf.load_audio(path)[0], 48_000, 16_000)
    np.testing.assert_allclose(wf.load_audio(path, rate=16_000)[0], expected, atol=1e-5)


@pytest.mark.parametrize("application", ["voip", "lowdelay"])
def test_a_segment_of_a_held_note_has_settled_from_its_first_sample(tmp_path, application):
    note = 0.3 * np.sin(2 * np.pi * 220 * np.arange(64_000) / 16_000) + noise(4) / 100
    path = encode(tmp_path / "a.opus", note.astype(np.float32), 16_000, "-b:a", "24k", "-application", application)
    whole, _ = wf.load_audio(path)
    for first in range(20_000, 56_000, 4000):
        part, _ = wf.load_audio(path, start=first / 16_000, duration=0.5)
        assert decibels(part, whole[first : first + 8000]) > 40


@pytest.mark.parametrize("name", ["silk.opus", "celt.webm"])
def test_the_kernel_gives_the_bits_of_the_plain_loop(sounds, monkeypatch, name):
    monkeypatch.setattr(opus, "call", waiting_call)
    by_kernel, _ = wf.load_audio(sounds[name], channel="all")
    monkeypatch.setattr(opus, "call", unavailable_call)
    assert np.array_equal(wf.load_audio(sounds[name], channel="all")[0], by_kernel)


def element(kind, body):
    return bytes.fromhex(kind) + (2**56 + len(body)).to_bytes(8) + body


def laced(packets, lacing):
    """A simple block of track 1."""
    sizes = [len(packet) for packet in packets[:-1]]
    if lacing == "xiph":
        flags, table = 2, b"".join(b"\xff" * (size // 255) + bytes([size % 255]) for size in sizes)
    elif lacing == "fixed":
        flags, table = 4, b""
    else:
        numbers = [*sizes[:1], *(later - earlier + 8191 for earlier, later in pairwise(sizes))]
        flags, table = 6, b"".join((0x4000 + number).to_bytes(2) for number in numbers)
    return element("a3", bytes([0x81, 0, 0, 0x80 | flags, len(packets) - 1]) + table + b"".join(packets))


@pytest.mark.parametrize("lacing", ["xiph", "fixed", "ebml"])
def test_laced_blocks_in_a_cluster_of_unknown_size_with_a_gain(tmp_path, lacing):
    options = ("-b:a", "128k", "-vbr", "off" if lacing == "fixed" else "on")
    with av.open(encode(tmp_path / "a.opus", speech(48_000, 2), 48_000, *options)) as file:
        header = file.streams[0].codec_context.extradata
        packets = [bytes(packet) for packet in file.demux() if packet.size]
    header = header[:16] + struct.pack("<h", -6 * 256) + header[18:]
    track = element("d7", b"\1") + element("83", b"\2") + element("86", b"A_OPUS") + element("63a2", header)
    blocks = b"".join(laced(packets[first : first + 8], lacing) for first in range(0, len(packets), 8))
    (tmp_path / "a.webm").write_bytes(
        element("1a45dfa3", element("4282", b"webm"))
        + bytes.fromhex("18538067ff")
        + element("1654ae6b", element("ae", track))
        + bytes.fromhex("1f43b675ff")
        + element("e7", b"\0")
        + blocks
    )
    expected = by_ffmpeg(tmp_path / "a.opus")[0] * 10 ** (-6 / 20)
    assert decibels(wf.load_audio(tmp_path / "a.webm", duration=2)[0], expected) > 60
    assert decibels(wf.load_audio(tmp_path / "a.webm", start=1.5, duration=0.5)[0], expected[72_000:]) > 60
    assert decibels(by_ffmpeg(tmp_path / "a.webm")[0][:96_000], expected) > 60, "this test writes a wrong file"


@pytest.mark.parametrize(("channels", "kilobits"), [(1, 24), (1, 96), (2, 32), (2, 96), (2, 160)])
def test_the_shortcuts_for_celt_give_the_features_of_libopus(tmp_path, samples, decoded_rates, channels, kilobits):
    fbank = wf.features.Fbank()
    for source in [samples / "ljspeech/wavs/LJ001-0001.wav", *(samples / "music").glob("*.ogg")]:
        options = f"-t 10 -ar 48000 -ac {channels} -b:a {kilobits}k -application lowdelay".split()
        run_tool("ffmpeg", "-y", "-i", source, *options, tmp_path / "a.opus")
        by_libopus = soundfile.read(tmp_path / "a.opus", dtype="float32", always_2d=True)[0].mean(axis=1)
        found, _ = wf.load_audio(tmp_path / "a.opus", rate=16_000)
        expected = by_soxr(by_libopus, 48_000, 16_000)
        assert decibels(found[200:-200], expected[200:-200]) > 100
        assert (fbank(found) - fbank(expected)).abs().mean() < 0.003
    assert decoded_rates[-1] == (48_000 if channels == 1 else 24_000)


@pytest.mark.parametrize("options", ["-b:a 96k", "-b:a 48k -vbr off"])
def test_channels_that_cancel_are_not_mixed_by_libopus(tmp_path, options):
    voice = speech(48_000, 3) * (np.arange(144_000) // 24_000 % 3 == 1)
    hiss = noise(9, channels=2) / 1000
    path = encode(
        tmp_path / "a.webm", np.c_[voice, -voice] + hiss, 48_000, "-application", "lowdelay", *options.split()
    )
    assert decibels(wf.load_audio(path, rate=16_000)[0], by_soxr(voice, 48_000, 16_000)) > 10
