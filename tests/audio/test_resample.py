"""Resampling, against pure tones and soxr."""

from fractions import Fraction
from itertools import permutations

import numpy as np
import pytest
import soundfile
import soxr
from helpers import by_soxr, noise, unavailable_call, waiting_call

import wavefeed as wf
from wavefeed.audio import resample as resampling
from wavefeed.audio import tempo
from wavefeed.audio.resample import resample

USUAL = (8000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
PAIRS = list(permutations(USUAL, 2))


@pytest.fixture(autouse=True)
def _by_kernel(monkeypatch):
    monkeypatch.setattr(resampling, "call", waiting_call)


def tone(hertz, rate, count):
    return np.sin(2 * np.pi * hertz * np.arange(count) / rate)


def test_tones_keep_their_level_and_time_or_are_gone():
    """What is left beside the right tone, aliases and images too, is below -90 dB. The band is flat within 0.1 dB."""
    for rate, new_rate in PAIRS:
        assert resampling._blocks(rate, new_rate), "the kernel does not serve"
        nyquist = min(rate, new_rate) / 2
        above = np.linspace(1.0005 * nyquist, 0.999 * rate / 2, 4) if new_rate < rate else []
        for hertz in [*(nyquist * np.array([0.01, 0.43, 0.8, 0.9, 0.97])), *above]:
            found = resample(tone(hertz, rate, rate // 2).astype(np.float32), rate, new_rate)
            expected = tone(hertz, new_rate, len(found))[700:-700]
            found = found[700:-700]
            gain = found @ expected / (expected @ expected) if hertz < nyquist else 0
            assert np.abs(found - gain * expected).max() < 10 ** (-90 / 20), (rate, new_rate, hertz)
            assert hertz > 0.9 * nyquist or abs(20 * np.log10(gain)) < 0.1, (rate, new_rate, hertz)


def test_the_kernel_gives_soxrs_samples_and_the_plain_codes_bits(monkeypatch):
    for rate, new_rate in PAIRS:
        samples = noise(5 if new_rate == 16_000 else 0.3, rate)
        samples[: rate // 5] = 0
        by_kernel = resample(samples, rate, new_rate)
        np.testing.assert_allclose(by_kernel, by_soxr(samples, rate, new_rate), atol=1e-6)
        with monkeypatch.context() as patch:
            patch.setattr(resampling, "call", unavailable_call)
            assert resample(samples, rate, new_rate).tobytes() == by_kernel.tobytes(), (rate, new_rate)


@pytest.mark.parametrize(("rate", "new_rate"), [(32_000, 16_000), (16_000, 44_100), (16_000, 24_000), (48_000, 22_050)])
def test_lengths_round_as_soxrs_do(rate, new_rate):
    for count in (0, 1, 2, 3, 5, 80, 160, 240, 400, 480, 1001):
        samples = np.ones(count, np.float32)
        assert len(resample(samples, rate, new_rate)) == len(soxr.resample(samples, rate, new_rate))


@pytest.mark.parametrize("speed", ["9/10", "11/10", "21/20", "2"])
def test_a_change_of_speed_is_the_same_without_its_kernel(monkeypatch, speed):
    by_kernel = tempo.sped_up(noise(0.4), Fraction(speed))
    monkeypatch.setattr(tempo, "call", unavailable_call)
    np.testing.assert_allclose(by_kernel, tempo.sped_up(noise(0.4), Fraction(speed)), atol=1e-6)


@pytest.mark.parametrize(("rate", "new_rate"), [(44_100, 24_000), (48_000, 16_000), (8000, 44_100), (44_101, 16_000)])
def test_a_segment_is_that_slice_of_the_resampled_file(tmp_path, rate, new_rate):
    soundfile.write(path := tmp_path / "a.wav", noise(3, rate, channels=2) + 0.5, rate)
    whole, _ = wf.load_audio(path, rate=new_rate, channel="all")
    for start in (0, 1 / new_rate, 0.003, 1.23456, 2.4999, 2.5):
        part, _ = wf.load_audio(path, rate=new_rate, start=start, duration=0.5, channel="all")
        first = round(start * new_rate)
        np.testing.assert_allclose(part, whole[:, first : first + new_rate // 2], atol=1e-5)


def test_so_is_a_segment_of_what_a_pipe_narrows(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(3, 44_100), 44_100)
    pipe = f"sox {tmp_path / 'a.wav'} -t wav -r 8000 - |"
    whole, _ = wf.load_audio(pipe, rate=24_000)
    np.testing.assert_allclose(
        wf.load_audio(pipe, rate=24_000, start=1.5, duration=1)[0], whole[36_000:60_000], atol=1e-5
    )


def test_a_crop_begins_and_ends_without_a_click(tmp_path):
    soundfile.write(tmp_path / "level.wav", np.full(20 * 44_100, 0.5), 44_100)
    task = wf.tasks.CodecAudio(rate=24_000, augment=[wf.augment.Crop(1)])
    (batch,) = wf.Loader(wf.open(tmp_path / "level.wav"), task, batch_rows=1, workers=0)
    np.testing.assert_allclose(batch["input_values"].ravel(), np.full(24_000, 0.5), atol=1e-5)
