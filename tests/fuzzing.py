"""Opens changed copies of text files, under caps on memory and time: `python fuzzing.py COUNT FOLDER`.

It prints how many gave rows and how many a `wf.Error`. After any other outcome, the file is left in FOLDER.
"""

import json
import logging
import random
import resource
import shutil
import signal
import sys
import warnings
from pathlib import Path

import numpy as np
import soundfile

import wavefeed as wf

SECONDS = 10  # of processor time for one file
MEMORY = 2 << 30
ROW = {"audio": "a.wav", "start": 0.1, "end": 0.5, "text": "one two", "speaker": "ada"}
TURNS = [{"role": "user", "content": "<audio>a.wav</audio>Who?"}, {"role": "assistant", "content": "Ada"}]
RECORDING = {"id": "a", "sources": [{"type": "file", "channels": [0], "source": "a.wav"}], "sampling_rate": 8000}
CUT = {
    "id": "c",
    "start": 0,
    "duration": 1,
    "channel": 0,
    "type": "MonoCut",
    "recording": RECORDING | {"num_samples": 8000, "duration": 1},
}
CUE = "00:00:00,100 --> 00:00:00,500\n<v Ada>[SPEAKER_00]: <u>one</u> &amp; {\\an8}two\n\n"
MANIFESTS = {
    "m.jsonl": f"{json.dumps(ROW)}\n" * 2,
    "m.json": json.dumps({"rows": [ROW, ROW | {"segments": [ROW]}]}, indent=1),
    "turns.jsonl": json.dumps({"messages": TURNS, "tools": "[]"}) + "\n",
    "cuts.jsonl": json.dumps(CUT | {"supervisions": [{"id": "s", "start": 0, "duration": 1, "text": "one"}]}) + "\n",
    "m.csv": 'audio,start,end,text,snr\na.wav,0:00.1,0.5,"one, ""two""",12\na.wav,0.5,0.9,three,7.5\n',
    "m.tsv": 'audio\ttext\na.wav\t"one\ntwo"\na.wav\tthree\n',
    "bars.csv": "a.wav|one two|ada\na.wav|three|bo\n",
    "fairseq.tsv": ".\na.wav\t8000\n",
    "wav.scp": "u1 a.wav\nu2 sox a.wav -t wav -r 8000 - trim 0.1 0.2 speed 1.1 |\nu3 a.wav:0:800\n",
    "r.yaml": "sources:\n  - &a {path: rows.jsonl, weight: 2, filter: {max_seconds: 30}}\n"
    "  - {<<: *a, name: b, weight: 1}\n",
    "nemo.yaml": "input_cfg:\n- {type: nemo, manifest_filepath: rows.jsonl, weight: 0.5, tags: {lang: en}}\n",
}
BESIDE_AUDIO = {
    "a.srt": f"1\n{CUE}2\n{CUE.replace('00:00,', '00:01,')}",
    "a.vtt": "WEBVTT\n\nNOTE a\n\n" + CUE.replace(",", "."),
    "a.ass": "[Script Info]\nFormat: Start, End, Name, Text\n"
    "Dialogue: 0:00:00.10,0:00:00.50,Ada,{\\1c&H00ff00&}one{\\r}\\Ntwo\n",
    "a.sbv": "0:00:00.100,0:00:00.500\none two\n",
    "a.json3": json.dumps({"events": [{"tStartMs": 100, "dDurationMs": 400, "segs": [{"utf8": "one"}]}]}),
    "a.json": json.dumps({"segments": [ROW | {"words": [ROW]}]}),
    "a.wav.json": json.dumps({"transcription": [{"offsets": {"from": 100, "to": 500}, "text": " one"}]}),
    "a.txt": "0.100000\t0.500000\tone two\n0.500000\t0.900000\tthree\n",
    "a.lab": "ada\t\t00:00:00.100\t00:00:00.500\tone two\n",
    "a.TextGrid": 'File type = "ooTextFile"\nObject class = "TextGrid"\n0\n1\n<exists>\n1\n'
    '"IntervalTier"\n"words"\n0\n1\n1\n0.1\n0.5\n"one"\n',
    "a.rttm": "SPEAKER a 1 0.1 0.4 <NA> <NA> ada <NA> <NA>\n",
    "a.stm": "a 1 ada 0.1 0.5 <o,f0> one two\n",
    "a.ctm": "a 1 0.1 0.4 one 0.9\n",
}
PIECES = list("019-.,:;|\"'\\<>{}[]&*#/@?=!%$e_ \t\n\r\0é\x1b²")
PIECES += [
    "1e308",
    "-1",
    "nan",
    "inf",
    "null",
    "true",
    "[]",
    "{}",
    "9" * 30,
    "-->",
    "<u>",
    "<v ",
    "<audio>",
    "\ufeff",
    "\\ud800",
]


def changed(text, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randrange(len(text) + 1)
        stop = start + rng.choice([0, 0, 1, 3, 10])
        piece = rng.choice([rng.choice(PIECES), rng.choice(PIECES), text[start:stop], text[start - 2 : start], ""])
        text = text[:start] + piece * rng.choice([1] * 8 + [2, 50, 3000, 100_000 // max(1, len(piece))]) + text[stop:]
    return text


def gives_rows(path, is_annotation):
    try:
        corpus = wf.open(path)
        for row in (corpus.windows(30) if is_annotation else corpus)[:20]:
            repr((dict(row), row.clips))
    except wf.Error:
        return False
    return True


def main(count, folder):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    folder.mkdir()
    soundfile.write(folder / "a.wav", np.zeros(16_000), 8000)
    (folder / "rows.jsonl").write_text(MANIFESTS["m.jsonl"])
    gives_rows(folder / "rows.jsonl", False)
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + MEMORY, used + MEMORY))
    outcomes = []
    for name, text in (MANIFESTS | BESIDE_AUDIO).items():
        path = folder / "a.wav" if name in BESIDE_AUDIO else folder / name
        for seed in range(count):
            (folder / name).write_text(changed(text, random.Random(f"{name} {seed}")) if seed else text)
            signal.setitimer(signal.ITIMER_PROF, SECONDS)  # its signal ends the process
            outcomes.append(gives_rows(path, name in BESIDE_AUDIO))
            assert seed or outcomes[-1], f"{name} itself is refused"
        (folder / name).unlink()
    shutil.rmtree(folder)
    print(sum(outcomes), outcomes.count(False))


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
