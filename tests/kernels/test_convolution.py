import numpy as np
import pytest
from helpers import unavailable_call
from scipy.signal import fftconvolve

from wavefeed.audio import convolve


@pytest.mark.parametrize("has_kernel", [True, False])
@pytest.mark.parametrize(("count", "taps"), [(1, 1), (5, 2), (17, 3000), (1024, 17), (100_000, 33), (123_457, 16_000)])
def test_it_is_that_part_of_scipys_convolution(monkeypatch, has_kernel, count, taps):
    if not has_kernel:
        monkeypatch.setattr(convolve, "call", unavailable_call)
    rng = np.random.default_rng(0)
    samples, response = rng.standard_normal(count, np.float32), rng.standard_normal(taps, np.float32) / taps**0.5
    for first in (0, taps // 3, taps - 1):
        expected = fftconvolve(samples.astype(float), response)[first : first + count]
        np.testing.assert_allclose(convolve.convolved(samples, response, first), expected, atol=1e-5)
