"""The spectrum's kernel, against the plain NumPy code that stands in for it."""

import numpy as np
import pytest

import wavefeed as wf
from wavefeed.features import spectrum
from wavefeed.features.spectrum import FilterBank
from wavefeed.kernels.kernel import Unavailable

EXTRACTORS = [
    wf.features.Fbank,
    lambda: wf.features.Fbank(use_power=False, use_log=False, snip_edges=False, round_to_power_of_two=False),
    wf.features.LogMel,
    wf.features.WhisperMel,
]


def noise(length):
    return np.random.default_rng(length).normal(0.05, 0.1, length).astype(np.float32)


def random_bank(fft_size, length, hop, **options):
    """Its bands are each bin alone, so that no error is averaged away, then sparse sums, and one that is empty."""
    rng = np.random.default_rng(fft_size)
    bins = fft_size // 2 + 1
    sums = rng.random((5, bins)) * (rng.random((5, bins)) < 0.3)
    filters = np.concatenate([np.eye(bins), sums, np.zeros((1, bins))])
    return FilterBank(rng.uniform(0.5, 1, length), filters, hop=hop, fft_size=fft_size, **options)


def assert_kernel_agrees(bank, samples, floor=0.0):
    found = bank.by_kernel(samples, floor)
    expected = bank.by_numpy(samples, floor)
    assert found.dtype == expected.dtype
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=2e-6 * expected.max(initial=0))


def take_the_kernel_away(monkeypatch):
    def call(*arguments):
        raise Unavailable

    monkeypatch.setattr(spectrum, "call", call)


@pytest.mark.parametrize("fft_size", [*range(2, 31), 49, 97, 126, 400, 441, 512, 551, 693, 1024, 1200])
def test_every_radix(fft_size):
    assert_kernel_agrees(random_bank(fft_size, fft_size, hop=7), noise(fft_size + 150))


@pytest.mark.parametrize("power", [False, True])
@pytest.mark.parametrize("preemphasis", [0.0, 0.97])
@pytest.mark.parametrize("remove_mean", [False, True])
def test_every_option(remove_mean, preemphasis, power):
    bank = random_bank(64, 45, hop=50, remove_mean=remove_mean, preemphasis=preemphasis, power=power)
    assert_kernel_agrees(bank, noise(2000), floor=0.1)


@pytest.mark.parametrize("frames", [0, 1, 7, 8, 9, 15, 16, 17, 128, 129, 300])
def test_any_number_of_frames_from_samples_that_are_not_contiguous(frames):
    bank = random_bank(32, 25, hop=10)
    samples = noise(2 * (24 + 10 * frames))[::2]
    assert len(bank(samples)) == frames
    assert_kernel_agrees(bank, samples)


@pytest.mark.parametrize("make", EXTRACTORS)
def test_extractors_work_without_the_kernel(make, monkeypatch):
    expected = make()(noise(9000))
    take_the_kernel_away(monkeypatch)
    np.testing.assert_allclose(make()(noise(9000)), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("make", EXTRACTORS)
def test_samples_that_overflow_are_refused_without_the_kernel_too(make, value, monkeypatch):
    take_the_kernel_away(monkeypatch)
    samples = noise(9000)
    samples[4000] = value
    with pytest.raises(wf.Error, match="not finite"):
        make()(samples)
