"""Calling kernels, on any width of vector and where they are unavailable."""

import os
import sys
import threading
import warnings

import pytest
from helpers import output_of, start_script

from wavefeed.kernels import kernel, machine
from wavefeed.kernels.kernel import Arguments, Unavailable, call, compile_ahead

SOURCE = """
    import sys, zlib
    import numpy as np
    import wavefeed as wf

    rng = np.random.default_rng(0)
    extractors = (wf.features.Fbank(), wf.features.WhisperMel(), wf.features.LogMel(fft_size=693))
    samples = wf.augment.Speed([0.9])(rng.normal(0, 0.1, 9999), 16_000, rng)
    for features in extractors:
        print(zlib.crc32(features._bank.by_kernel(samples, 0).tobytes()))
    assert "numba" not in sys.modules
"""
WITHOUT_AVX512 = """
from wavefeed.kernels import machine

name, offered = machine.processor()
machine.processor = lambda: (name, offered.replace("+avx512", "-avx512"))
"""


@pytest.mark.system
def test_values_are_the_same_on_any_width_and_the_caller_never_imports_numba(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_AVX512)  # which the compiler's process runs too
    strict = os.environ | {"PYTHONWARNINGS": "error::RuntimeWarning"}
    narrow = strict | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    native_values = output_of(start_script(tmp_path, SOURCE, env=strict))
    assert output_of(start_script(tmp_path, SOURCE, env=narrow)) == native_values


@pytest.fixture
def attempts(monkeypatch):
    """A process that has no kernel yet and whose llvmlite is broken, with a list of the attempts to use that."""
    made = []

    def identity():
        made.append(None)
        raise OSError("libllvmlite.so is missing")

    monkeypatch.setattr(machine, "identity", identity)
    monkeypatch.setattr(kernel, "_kernels", {})
    monkeypatch.setattr(kernel, "_warned", threading.Lock())
    monkeypatch.setattr(kernel, "_is_first_on_stderr", lambda: True)
    return made


def test_unavailable_kernels_are_each_tried_once_and_share_one_warning(attempts):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for name in ("some.loop", "some.other") * 3:
            with pytest.raises(Unavailable, match=name):
                call(name, Arguments(1))
    assert len(attempts) == 2
    (warning,) = caught
    assert "libllvmlite.so is missing" in str(warning.message)


@pytest.mark.filterwarnings("error")
def test_compiling_ahead_neither_raises_nor_warns(attempts):
    compile_ahead("some.loop", Arguments(1))
    compile_ahead("some.loop", Arguments(2))
    assert len(attempts) == 1
