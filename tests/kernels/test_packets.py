"""The kernels that find packets and hand them to FFmpeg, against the plain code that stands in for them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import unavailable_call, waiting_call
from sounds import forget_tables

import wavefeed as wf
from wavefeed.audio.decoders import avcodec, matroska, ogg_pages

NAMES = [
    "16k.ogg",
    "stereo.ogg",
    "stereo.mp3",
    "24k.mp3",
    "untagged.mp3",
    "celt.webm",
    "silk.webm",
    "celt.opus",
    "flac.oga",
]


def read(sounds, name, start):
    return wf.load_audio(sounds[name], start=start, duration=0.7, channel="all" if start > 3 else None)[0]


def use(monkeypatch, call):
    forget_tables()
    for module in (avcodec, matroska, ogg_pages):
        monkeypatch.setattr(module, "call", call)


def test_kept_decoders_give_the_bits_of_new_ones_in_any_order_and_thread(sounds, monkeypatch):
    rng = np.random.default_rng(0)
    reads = [(sounds, name, start) for name in NAMES for start in (0, *rng.uniform(0, 5, 5))]
    use(monkeypatch, unavailable_call)
    expected = [read(*arguments) for arguments in reads]
    use(monkeypatch, waiting_call)
    monkeypatch.setattr(avcodec, "_by_pyav", None)
    order = np.tile(rng.permutation(len(reads)), 2)
    with ThreadPoolExecutor(3) as pool:
        for number, found in zip(order, pool.map(lambda number: read(*reads[number]), order), strict=True):
            assert np.array_equal(found, expected[number]), reads[number][1:]


@pytest.mark.parametrize("name", ["stereo.ogg", "stereo.mp3"])
def test_another_version_of_ffmpeg_is_not_called_directly(sounds, monkeypatch, name):
    expected = read(sounds, name, 1)
    monkeypatch.setattr(avcodec, "versions", lambda: (63, 61))
    monkeypatch.setattr(avcodec, "_Decoder", None)
    monkeypatch.setattr(avcodec, "call", None)
    assert np.array_equal(read(sounds, name, 1), expected)
