"""Run the kernels on seeded mutations with every access bounds-checked: `python checked_kernels.py COUNT FILE...`.

It prints how many calls each kernel got. An access out of bounds ends it with an IndexError.
"""

import json
import os
import sys
from collections import Counter
from functools import cache
from importlib import import_module
from pathlib import Path

os.environ["NUMBA_BOUNDSCHECK"] = "1"

import numba
import numpy as np
from mutating import mutated, with_right_checksums

from wavefeed.audio import convolve
from wavefeed.audio.decoders import avcodec, matroska, mp3, mp3_frames, ogg_pages, opus
from wavefeed.audio.decoders.decoder import Damaged
from wavefeed.audio.decoders.detect import decoding
from wavefeed.audio.decoders.mp3_tables import Band
from wavefeed.audio.decoders.packets import Packets
from wavefeed.storage.blobs import MemoryBlob

calls = Counter()


@cache
def checked(name):
    module, function = name.split(".")
    return numba.njit(getattr(import_module(f"wavefeed.kernels.{module}"), function), error_model="numpy")


def checked_call(name, *parts, wait=True):
    calls[name] += 1
    return checked(name)(*(value for part in parts for value in part.values))


def scrambled(data, rng):
    """The same number of bytes, of which up to a tenth are random."""
    changed = np.frombuffer(data, np.uint8).copy()
    positions = rng.integers(len(data), size=int(len(data) ** rng.uniform(0, 0.7)))
    changed[positions] = rng.integers(256, size=len(positions))
    return changed.tobytes()


def of_mp3(path):
    data = path.read_bytes()
    form = mp3_frames.frame_format_of(data)
    bounds = mp3_frames.bounds_in(data, form, 0)

    def run(rng):
        first = rng.integers(len(bounds) - 13)
        frames = bytearray(
            (scrambled if rng.random() < 0.6 else mutated)(data[bounds[first] : bounds[first + 12]], rng)
        )
        side = bounds[first + rng.integers(12)] - bounds[first] + 3
        frames[side : side + 33] = scrambled(bytes(frames[side : side + 33]).ljust(33), rng)
        band = [Band(6, 2, 0), Band(12, 2, 1), Band(18, 1, 0), Band(24, 1, 0)][rng.integers(4)]
        out = np.zeros(10 * form.frame_samples // band.step, np.float32)
        mp3.run_kernel(form, band, bytes(frames), 2, out)
        assert np.isfinite(out).all()

    return run


def of_packets(path):
    with decoding(str(path), whole=True) as decoder:
        data = decoder._table.bytes_between(decoder.blob, 1, 2)
    packets = decoder._packets_in(data).as_bytes()

    def run(rng):
        try:
            compare = compare_blocks if path.suffix == ".webm" else compare_pages
            compare((scrambled if rng.random() < 0.5 else mutated)(data, rng))
            first = rng.integers(len(packets) - 3)
            changed = Packets.of(
                [mutated(packet, rng) if len(packet) > 9 else packet for packet in packets[first:][:3]]
            )
            decoder._codec.decode(changed, decoder._codec.counts(changed), decoder._codec.clock)
        except Damaged:
            pass

    return run


def compare_pages(data):
    """Where the kernel reads pages, it finds what the plain code finds."""
    data = with_right_checksums(data)
    if run := ogg_pages.run_by_kernel(data):
        expected = ogg_pages.PacketStream().ending_on(list(ogg_pages.pages(MemoryBlob("a", data))))
        assert run[:-1] == expected[:-1]
        assert run.packets.as_bytes() == expected.packets.as_bytes()


def compare_blocks(data):
    """Where the kernel finds packets, they are those that the plain walk finds."""
    starts, sizes = np.empty((2, len(data) // 7), np.int64)
    padded = np.frombuffer(data + bytes(8), np.uint8)
    count = checked_call("matroska.packets", matroska.Arguments(padded, 1, starts, sizes))
    if count >= 0:
        assert Packets(padded, starts[:count], sizes[:count]).as_bytes() == matroska._walked("a", 1, data).as_bytes()


def convolve_any(rng):
    count, taps = (int(2 ** rng.uniform(0, 12)) for _ in range(2))
    samples, response = rng.standard_normal(count, np.float32), rng.standard_normal(taps, np.float32)
    first = rng.integers(taps)
    found = convolve.convolved(samples, response, first)
    assert np.allclose(found, np.convolve(samples, response)[first : first + count], atol=1e-3)


def sees_an_overrun():
    from wavefeed.kernels.lanes import load, store

    try:
        numba.njit(lambda values: store(values, 0, load(values, 1)))(np.zeros(15, np.float32))
    except IndexError:
        return True
    return False


def main(count, *files):
    for module in (avcodec, matroska, mp3, ogg_pages, opus, convolve):
        module.call = checked_call
    assert sees_an_overrun()
    runs = [convolve_any, *((of_mp3 if file.endswith(".mp3") else of_packets)(Path(file)) for file in files)]
    for run in runs:
        for seed in range(int(count)):
            run(np.random.default_rng(seed))
    print(json.dumps(calls))


if __name__ == "__main__":
    main(*sys.argv[1:])
