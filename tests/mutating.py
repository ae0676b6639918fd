"""Read seeded mutations of audio files under a cap on memory and time: `python mutating.py COUNT FOLDER FILE...`.

It prints how many gave samples and how many an error of ours. Anything else ends it, and leaves the file in FOLDER.
"""

import resource
import signal
import sys
from pathlib import Path

import numpy as np

import wavefeed as wf

MOST_SECONDS = 20  # of the processor's time, for one file
MOST_ADDED_BYTES = 3 << 30
_HEADER_BYTES = 300
_ODD_NUMBERS = (b"\0\0\0\0", b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\xff\xff\xff\x7f", b"\1\0\0\0", b"\0\0\0\1")


def mutated(data, rng):
    """One to three changes, of which half fall among the first bytes."""
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        place = rng.integers(min(len(data), _HEADER_BYTES) if rng.random() < 0.5 else len(data))
        length = int(2 ** rng.uniform(0, 12))
        match rng.integers(7):
            case 0 | 1:
                data[place] ^= 1 << int(rng.integers(8))
            case 2:
                data[place] = rng.integers(256)
            case 3:
                data[place : place + 4] = _ODD_NUMBERS[rng.integers(len(_ODD_NUMBERS))]
            case 4:
                del data[place + 1 : place + 1 + length]
            case 5:
                origin = rng.integers(len(data))
                data[place:place] = data[origin : origin + length]
            case 6:
                del data[place + 1 :]
    return bytes(data)


def with_right_checksums(data):
    """An Ogg whose pages pass their checksums, so that a change reaches the code behind them."""
    from wavefeed.audio.decoders.ogg_pages import _checksum

    data = bytearray(data)
    offset = 0
    while (offset := data.find(b"OggS", offset)) >= 0 and offset + 27 <= len(data):
        body = offset + 27 + data[offset + 26]
        end = body + sum(data[offset + 27 : body])
        data[offset + 22 : offset + 26] = _checksum(bytes(data[offset:end])).to_bytes(4, "little")
        offset = end
    return bytes(data)


def gives_samples(path):
    """Whether the file can be read whole. Every other way to read it is tried too."""
    outcomes = []
    for options in ({"channel": "all"}, {"start": 0.31, "duration": 0.4, "rate": 16_000}):
        try:
            samples, _ = wf.load_audio(path, **options)
            assert samples.dtype == np.float32
            assert np.isfinite(samples).all()
            outcomes.append(True)
        except wf.Error:
            outcomes.append(False)
    return outcomes[0]


def main(count, folder, *files):
    for file in files:  # so that libraries and kernels are loaded before the cap
        assert gives_samples(file), file
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + MOST_ADDED_BYTES, resource.RLIM_INFINITY))
    read = 0
    for file in map(Path, files):
        data = file.read_bytes()
        for seed in range(int(count)):
            changed = mutated(data, np.random.default_rng(seed))
            path = Path(folder, f"{seed}-{file.name}")
            path.write_bytes(with_right_checksums(changed) if data.startswith(b"OggS") and seed % 4 else changed)
            signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)  # whose signal ends the process
            read += gives_samples(path)
            path.unlink()
    print(read, len(files) * int(count) - read)


if __name__ == "__main__":
    main(*sys.argv[1:])
