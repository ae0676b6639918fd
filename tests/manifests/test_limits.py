"""No small input stalls the reader or exhausts memory. Each gives rows, or an error that names the limit."""

import gzip
import json
import subprocess
import sys

import fuzzing
import pytest
from helpers import Draws, write_jsonl
from imitations import sound, write

import wavefeed as wf


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
@pytest.mark.parametrize("count", [25, pytest.param(1000, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])])
def test_changed_text_files_give_rows_or_an_error(tmp_path, cache, count):
    run = subprocess.run(
        [sys.executable, fuzzing.__file__, str(count), tmp_path / "left"], capture_output=True, text=True
    )
    assert run.returncode == 0, f"{list(tmp_path.glob('left/*'))}\n{run.stderr[-3000:]}"
    assert min(map(int, run.stdout.split())) > 4 * count


MERGES = "".join(f"  s{n}: &s{n} {{<<: [{', '.join([f'*s{n - 1}'] * 9)}]}}\n" for n in range(1, 10))
VAST = {
    "merges.yaml": ("sources:\n  s0: &s0 {path: a.wav}\n" + MERGES, "aliases repeat values past the limit of 100,000"),
    "itself.yaml": ("sources: &a [*a, *a]", "contains itself"),
    "deep.yaml": ("sources: " + "[" * 100_000, "limit of 100 levels|maximum nesting depth"),
    "ranges.yaml": ("sources: ['{0..9999}{0..9999}{0..9999}.wav']", "at most 1,000,000 numbers"),
    "a.srt": ("1\n00:00:00,000 --> 00:00:01,000\n1:" + "1" * 200_000, "limit of 10,000 characters"),
    "a.vtt": ("WEBVTT\n\n00:00.000 --> 00:01.000\n<v" + " " * 200_000 + "a", "limit of 10,000 characters"),
    "keys.jsonl": (
        "\n".join(json.dumps({"audio": "a.wav", f"k{n}": 1}) for n in range(8000)),
        "limit for such keys is 1,000",
    ),
    "long.jsonl": ('{"audio": "a.wav", "duration": 1e300}', "limit of 10,000,000 seconds"),
}


@pytest.mark.parametrize("name", VAST)
def test_a_small_file_past_a_limit(tmp_path, name):
    text, cause = VAST[name]
    path = write(tmp_path / name, text)
    sound(tmp_path / "a.wav", 0)
    with pytest.raises(wf.Error, match=cause):
        wf.open(tmp_path if name.startswith("a.") else path)


def test_a_gzip_that_expands_without_end(tmp_path):
    (path := tmp_path / "m.jsonl.gz").write_bytes(
        gzip.compress(b'{"audio": "a.wav"}\n') + gzip.compress(b" " * 1_000_000 + b"\n") * 1000
    )
    with pytest.raises(wf.Error, match="limit of 500 times its size"):
        wf.open(path)


def test_absurd_numbers_of_rows():
    corpus = wf.open([{"audio": "a.wav", "duration": 9_000_000}, {"audio": "b.wav", "duration": 1}])
    for make, cause in [
        (lambda: corpus.chunks(0.1), "10,000,000 chunks"),
        (lambda: wf.mix([corpus, corpus], [1e300, 1]), "within the limits"),
        (lambda: wf.mix([corpus, corpus], [1e15, 1], until="all"), "limit of 4,294,967,296"),
        (lambda: wf.mix([corpus, corpus], hours=1e300), "limit of 4,294,967,296"),
    ]:
        with pytest.raises(wf.Error, match=cause):
            len(wf.Loader(make(), Draws(), batch_rows=1, workers=0))


def test_control_codes_in_names_are_spelt_out(tmp_path, caplog):
    red = "\x1b[31m"
    path = write_jsonl(
        tmp_path / f"m{red}.jsonl", [{"id": red, "audio": "a.wav", "duration": 1, red: 1}, {"duration": -1}]
    )
    with pytest.warns(UserWarning, match="bad rows") as caught:
        corpus = wf.open(path, on_error="skip")
    wf.open(write(tmp_path / f"m{red}.csv", "A title", "audio,text", "a.wav,tea"))
    shown = [str(corpus), repr(corpus[0]), str(caught[0].message), caplog.messages[0]]
    assert all(r"\x1b" in text and "\x1b" not in text for text in shown)
