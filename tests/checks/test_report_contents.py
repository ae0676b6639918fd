"""What the report says about each clip, and its totals."""

import re

import numpy as np
import soundfile
from helpers import noise, write_jsonl

import wavefeed as wf


def report_of(manifest):
    checked = wf.check(manifest, deep=True)
    checked.write_report(manifest.with_name("out.html"))
    return manifest.with_name("out.html").read_text()


def test_a_card_shows_the_error_before_the_warnings(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(16_000), 16_000)
    soundfile.write(tmp_path / "b.wav", noise(1), 16_000)
    rows = [{"audio": "a.wav", "text": " "}, {"audio": "b.wav", "text": "hello"}]
    card = re.search("<article>.*?</article>", report_of(write_jsonl(tmp_path / "m.jsonl", rows)))[0]
    assert re.findall(r'"(\w+) cause"><b>(.*?):', card) == [("error", "Missing text"), ("warning", "Silence")]


def test_the_totals_count_every_unreadable_line(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(1), 16_000)
    manifest = tmp_path / "m.jsonl"
    manifest.write_text('{"audio": "a.wav", "text": "hello"}\n' + '{"audio": \n' * 12_000)
    report = report_of(manifest)
    assert "12,000 errors and no warnings; 1 of 12,001 rows can be used" in report
    assert "<dt>rows</dt><dd>12,001</dd>" in report
    assert 'Unreadable lines<span class="count">12,000<' in report
