"""A changed file of any container gives samples or a `wf.Error`: no crash, no hang and no vast allocation."""

import json
import subprocess
import sys
from pathlib import Path

import mutating
import pytest
import soundfile
from sounds import KINDS, OTHER_KINDS, encode, speech

BY_LIBSNDFILE = ["WAV PCM_16", "WAV MS_ADPCM", "RF64 FLOAT", "W64 PCM_24", "AIFF PCM_16", "AU ULAW", "CAF PCM_16"]
BY_LIBSNDFILE += ["NIST PCM_16"]


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
@pytest.mark.parametrize("count", [60, pytest.param(1500, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])])
def test_mutations_give_samples_or_an_error(tmp_path, count):
    files = [
        encode(tmp_path / name, speech(rate, 1.2, channels), rate, *options.split())
        for name, (rate, channels, options) in (KINDS | OTHER_KINDS).items()
    ]
    for container, subtype in map(str.split, BY_LIBSNDFILE):
        files.append(tmp_path / f"{subtype}.{container}")
        soundfile.write(files[-1], speech(8000, 1), 8000, subtype, format=container)
    left = tmp_path / "left"
    left.mkdir()

    run = subprocess.run([sys.executable, mutating.__file__, str(count), left, *files], capture_output=True, text=True)
    assert run.returncode == 0, f"{list(left.iterdir())}\n{run.stderr[-3000:]}"
    read, refused = map(int, run.stdout.split())
    assert min(read, refused) > count * len(files) / 10


@pytest.mark.parametrize("count", [pytest.param(20_000, marks=pytest.mark.slow), 300])
def test_kernels_stay_within_their_arrays(sounds, tmp_path, count):
    files = [sounds[name] for name in ("16k.ogg", "celt.webm")]
    for rate, channels in ((44_100, 2), (24_000, 1), (22_050, 2)):
        options = ("-q:a", "2", "-id3v2_version", "0")
        files.append(encode(tmp_path / f"{rate}.mp3", speech(rate, 3, channels), rate, *options))
    script = Path(__file__).parents[1] / "checked_kernels.py"
    done = subprocess.run([sys.executable, script, str(count), *files], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    calls = json.loads(done.stdout)
    assert {name.split(".")[0] for name in calls} == {"mp3", "avcodec", "matroska", "ogg", "opus", "convolution"}
    assert min(calls.values()) > count / 2
