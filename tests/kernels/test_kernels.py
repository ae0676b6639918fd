from helpers import output_of, start_script

SOURCE = """
    import io, sys, zlib
    import numpy as np
    from wavefeed.kernels import kernel

    if sys.argv[1] == "narrow":
        name, offered = kernel.processor()
        kernel.processor = lambda: (name, offered.replace("+avx512", "-avx512"))
    import wavefeed as wf

    rng = np.random.default_rng(0)
    samples = wf.augment.Speed([0.9])(rng.normal(0, 0.1, 9999), 16_000, rng)
    for features in (wf.features.Fbank(), wf.features.WhisperMel(), wf.features.LogMel(fft_size=693)):
        print(zlib.crc32(features._frames(samples, None).tobytes()))
    print("numba" in sys.modules)
"""


def test_values_are_the_same_on_any_width_and_compiled_code_loads_without_numba(tmp_path):
    _, native, narrow = (output_of(start_script(tmp_path, SOURCE, kind)).split() for kind in ("", "", "narrow"))
    assert native == [*narrow[:3], "False"]
