"""The spectrum's kernel, against the plain NumPy code that stands in for it, and both against the formula."""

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


def by_formula(bank, samples, floor):
    """The energies in float64, a frame at a time."""
    energies = []
    for start in range(0, len(samples) - bank.length + 1, bank.hop):
        frame = samples[start : start + bank.length].astype(np.float64)
        if bank.remove_mean:
            frame = frame - frame.mean()
        frame = frame - bank.preemphasis * np.append(frame[0], frame[:-1])
        magnitude = abs(np.fft.rfft(frame * bank.window, bank.fft_size))
        energies.append(bank.filters @ (magnitude**2 if bank.power else magnitude))
    return np.maximum(np.reshape(energies, (-1, bank.bands)), floor)


def assert_kernel_agrees(bank, samples, floor=0.0):
    by_kernel = bank.by_kernel(samples, floor)
    by_numpy = bank.by_numpy(samples, floor)
    expected = by_formula(bank, samples, floor)
    for found in (by_kernel, by_numpy):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=2e-6 * expected.max(initial=0))
    if may_stand_in(bank):
        assert by_kernel.tobytes() == by_numpy.tobytes()


def may_stand_in(bank):
    return bank._frames_before_waiting > 0


def take_the_kernel_away(monkeypatch):
    """Gives a list, which notes whether each call would have waited."""
    waits = []

    def call(*arguments, wait):
        waits.append(wait)
        raise Unavailable

    monkeypatch.setattr(spectrum, "call", call)
    return waits


@pytest.mark.parametrize("fft_size", [*range(2, 31), 49, 50, 97, 126, 200, 400, 441, 512, 551, 693, 1024, 1200, 2000])
def test_every_radix(fft_size):
    assert_kernel_agrees(random_bank(fft_size, fft_size, hop=7), noise(fft_size + 150))


@pytest.mark.parametrize("power", [False, True])
@pytest.mark.parametrize("preemphasis", [0.0, 0.97])
@pytest.mark.parametrize("remove_mean", [False, True])
def test_every_option(remove_mean, preemphasis, power):
    bank = random_bank(64, 45, hop=50, remove_mean=remove_mean, preemphasis=preemphasis, power=power)
    assert_kernel_agrees(bank, noise(2000), floor=0.1)


@pytest.mark.parametrize("frames", [0, 1, 7, 8, 9, 15, 16, 17, 256, 257, 600])
def test_any_number_of_frames_from_samples_that_are_not_contiguous(frames):
    bank = random_bank(32, 25, hop=10)
    samples = noise(2 * (24 + 10 * frames))[::2]
    assert len(bank(samples)) == frames
    assert_kernel_agrees(bank, samples)


@pytest.mark.parametrize("make", EXTRACTORS)
@pytest.mark.parametrize("scale", [0, 1e-22, 1e-4, 1, 1e6])
def test_extractors_give_the_same_bits_without_the_kernel(make, scale, monkeypatch):
    samples = noise(9000) * np.float32(scale)
    features = make()
    features._bank.by_kernel(samples, 0)  # which waits for the compile
    expected = features(samples).numpy()
    take_the_kernel_away(monkeypatch)
    assert features(samples).numpy().tobytes() == expected.tobytes()


def test_plain_code_stands_in_for_a_compile_only_where_it_is_exact_and_only_at_first(monkeypatch):
    waits = take_the_kernel_away(monkeypatch)
    monkeypatch.setattr(spectrum, "_MAX_FALLBACK_FRAMES", 15)
    for fft_size in (40, 42):
        bank = random_bank(fft_size, 10, hop=10)
        for _ in range(3):
            bank(noise(100))
    assert waits == [False, False, True, True, True, True]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("make", EXTRACTORS)
def test_samples_that_overflow_are_refused_without_the_kernel_too(make, value, monkeypatch):
    take_the_kernel_away(monkeypatch)
    samples = noise(9000)
    samples[4000] = value
    with pytest.raises(wf.Error, match="not finite"):
        make()(samples)
