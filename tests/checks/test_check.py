"""`wavefeed check`, and the forecast of `wavefeed stats`."""

import json

import numpy as np
import pytest
import soundfile
import soxr
from command import wavefeed
from helpers import Numbers, ids_of, make_corpus, noise, on_ranks, write_jsonl, write_shards
from planted import SEEN_BY_DECODING, SEEN_IN_HEADERS

import wavefeed as wf


def kinds(checked):
    return [(finding.id, finding.kind) for finding in checked.findings]


@pytest.mark.parametrize("deep", [False, True])
def test_one_run_lists_every_fault_and_nothing_else(planted, tmp_path, deep):
    before = planted.read_bytes()
    options = ["--tokenizer", planted.with_name("tokens.txt"), "--against", planted.with_name("test.jsonl"), "--json"]
    result = wavefeed(
        "check", planted, *options, "--write-clean", tmp_path / "clean.jsonl", *["--deep"] * deep, status=1
    )
    findings, expected = json.loads(result.stdout)["findings"], SEEN_IN_HEADERS | (SEEN_BY_DECODING if deep else {})
    assert sorted((found["line"], found["kind"]) for found in findings) == sorted(expected.items())
    for found in findings:
        assert found["id"] == {3: None, 4: None, 60: "u59"}.get(found["line"], f"u{found['line']}")
        assert found["severity"] == ("error" if found["line"] < 100 or found["line"] == 400 else "warning")
        assert (found["file"], bool(found["message"] and found["remedy"])) == (str(planted), True)
    assert planted.read_bytes() == before

    if deep:
        task = wf.tasks.ASR(tokenizer=Numbers(), features=wf.features.Fbank())
        errors = {found["line"] for found in findings if found["severity"] == "error"}
        seen = ids_of(wf.Loader(wf.open(tmp_path / "clean.jsonl"), task, batch_seconds=60, workers=0))
        assert sorted(seen) == sorted(f"u{n}" for n in range(1, 1001) if n not in errors)
        assert wf.check(tmp_path / "clean.jsonl").ok


def test_the_terminal_groups_findings_and_shows_text_as_text(planted):
    printed = wavefeed("check", planted, "--limit", "2", status=1).stdout
    assert "error: Truncated audio (3). Copy the files again.\n" in printed
    assert "And 1 more." in printed
    assert r"[bold]\x1b[2J.wav does not exist" in printed
    assert "\x1b" not in printed
    assert "15 errors and 5 warnings; 985 of 1,000 rows can be used" in printed


@pytest.mark.parametrize("name", ["metadata.csv", "metadata_flac.csv", "metadata_mp3.csv"])
def test_real_speech_has_no_errors(samples, name):
    findings = json.loads(wavefeed("check", samples / "ljspeech" / name, "--deep", "--json").stdout)["findings"]
    assert [found["kind"] for found in findings] == ["upsampled"] * 8 * ("mp3" in name)  # their encoder cut the top off


@pytest.mark.parametrize(("lower", "rate"), [(8000, 16_000), (16_000, 48_000), (22_050, 44_100)])
def test_real_speech_that_was_upsampled(samples, lower, rate):
    clips = [soxr.resample(row.audio(lower), lower, rate) for row in wf.open(samples / "ljspeech")]
    checked = wf.check(
        [{"audio": {"array": np.round(clip * 32768) / 32768, "sampling_rate": rate}} for clip in clips], deep=True
    )
    assert [f"made from {lower:,} Hz" in finding.message for finding in checked.findings] == [True] * 8


def test_a_manifest_without_a_good_line_still_gives_json(tmp_path):
    (tmp_path / "m.jsonl").write_text("\n{oops\n")
    (found,) = json.loads(wavefeed("check", tmp_path / "m.jsonl", "--json", status=1).stdout)["findings"]
    assert (found["line"], found["kind"], found["message"][:8]) == (2, "unreadable_line", "bad JSON")


def test_outputs_never_replace_an_input(tmp_path):
    make_corpus(tmp_path, [0.5])
    (tmp_path / "wav.scp").write_text("a 0.wav\n")
    (tmp_path / "text").write_text("a x\n")
    (tmp_path / "link").symlink_to(tmp_path / "text")
    for name in ("wav.scp", "link", "0.wav", "train.jsonl"):
        before = (tmp_path / name).read_bytes()
        result = wavefeed(
            "check", tmp_path, "--against", tmp_path / "train.jsonl", "--write-clean", tmp_path / name, status=2
        )
        assert ("part of the input" in result.stderr, (tmp_path / name).read_bytes()) == (True, before)
    with pytest.raises(wf.Error, match="in a folder that exists"):
        wf.check(tmp_path).write_report(tmp_path / "none/out.html")


@pytest.mark.parametrize("name", ["", "tar", "parquet", "own.jsonl"])
def test_a_clean_manifest_gives_the_same_audio_from_elsewhere(tmp_path, monkeypatch, name):
    write_shards(make_corpus(home := tmp_path / "my data", [0.5, 0.7]), 2)
    (home / "wav.scp").write_text("r sox 1.wav -t wav - remix 1 2>/dev/null |\nq tail -c +1 0.wav |\n")
    (home / "segments").write_text("a r 0.1 -1\nb q 0 0.25\n")
    write_jsonl(home / "own.jsonl", [{"clip": "0.wav", "offset": 9, "path": "x", "text": "y", "tags": {"a": [1]}}])
    monkeypatch.chdir(home)
    corpus = wf.open(
        name or ".", allow_commands=True, columns={"audio": "clip", "start": None} if "own" in name else None
    )
    expected = [(row.id, row.get("text"), row.get("tags"), row.audio().tolist()) for row in corpus]
    wf.check(corpus).write_clean(tmp_path / "clean.jsonl")
    monkeypatch.chdir("/")
    clean = wf.open(tmp_path / "clean.jsonl", allow_commands=True)
    assert [(row.id, row.get("text"), row.get("tags"), row.audio().tolist()) for row in clean] == expected
    assert len(wf.open(tmp_path / "clean.jsonl")[0].audio()) == len(expected[0][3])


def test_conversations_codes_and_targets(tmp_path):
    make_corpus(tmp_path, [0.5, 0.6])

    def chat(path):
        return [
            {"role": "user", "content": f"<|startofspeech|>!{path}<|endofspeech|>"},
            {"role": "assistant", "content": "a"},
        ]

    rows = [
        {"id": key, "messages": turns} for key, turns in (("a", chat("0.wav")), ("b", chat("9.wav")), ("c", "hello"))
    ]
    checked = wf.check(write_jsonl(tmp_path / "chat.jsonl", rows))
    assert kinds(checked) == [("c", "unreadable_line"), ("b", "missing_audio")]
    (tmp_path / "out").mkdir()
    checked.write_clean(tmp_path / "out/clean.jsonl")
    assert wf.open(tmp_path / "out/clean.jsonl")[0]["messages"] == chat(tmp_path / "0.wav")

    codes = [[[1, 2]] * 2, [[3]] * 2, [[1, 2]] * 3, [[1], [2, 3]], [[0.5]] * 2, None]
    checked = wf.check([{"id": n, "text": "a", "caption": "b", "codes": own} for n, own in enumerate(codes)])
    assert kinds(checked) == [("5", "missing_side_file"), *((key, "misshapen_side_file") for key in "234")]
    rows = [{"audio": f"{n}.wav", "target_audio": target} for n, target in enumerate(["1.wav", "9.wav"])]
    assert kinds(wf.check(rows, root=tmp_path)) == [("1.wav", "missing_side_file")]


def test_files_that_only_look_alike_are_no_duplicates_and_overlaps_are_shared(tmp_path):
    for n in range(2):
        soundfile.write(tmp_path / f"{n}.wav", np.pad(noise(0.2, seed=n), (0, 60_000)), 16_000)
    assert wf.check(tmp_path).findings == []
    train = [{"id": n, "audio": tmp_path / "0.wav", "start": n, "duration": 1} for n in range(3)]
    assert kinds(wf.check(train, against=[train[0] | {"start": 0.95}])) == [("1", "shared_audio")]


@pytest.mark.parametrize("ranks", [1, 3, 50])
@pytest.mark.parametrize("mixed", [False, True])
def test_the_predicted_epoch_is_the_loaders(manifest, tmp_path, ranks, mixed):
    other = make_corpus(tmp_path, [0.3, 0.9])
    corpus = wf.mix([wf.open(manifest), wf.open(other)], [5, 1], until="all") if mixed else wf.open(manifest)
    options = [other, "--weight", 5, "--weight", 1, "--until", "all"] * mixed + ["--batch-seconds", 3, "--ranks", ranks]
    figures = json.loads(wavefeed("stats", manifest, *options, "--seed", 7, "--json").stdout)
    batches, _ = on_ranks(
        lambda **own: wf.Loader(corpus, wf.tasks.ASR(), batch_seconds=3, seed=7, workers=0, **own), ranks
    )
    real, epoch = [batch for batch in batches if not batch.filler], figures["epoch"]
    audio, padded = (
        sum(batch["speech_lengths"].sum().item() for batch in real),
        [batch["speech"].numel() for batch in real],
    )
    assert (epoch["steps"] * ranks, epoch["fillers"]) == (len(batches), len(batches) - len(real))
    assert epoch["padding"] == pytest.approx(1 - audio / sum(padded), abs=1e-12)
    assert (epoch["hours"] * 3600, epoch["heaviest"]["seconds"]) == pytest.approx(
        (audio / 16_000, max(padded) / 16_000)
    )
    assert epoch["batch_rows"]["max"] == max(len(batch.rows) for batch in real)
    assert sum(source["epoch_rows"] for source in figures["sources"]) == len(ids_of(real))


def test_stats_counts_speakers_and_sources(tmp_path):
    rows = [
        {"audio": "a.wav", "duration": 1800, "Speaker": n % 2 or None, "source": s}
        for n, s in enumerate(["x", "\x1by", "x"])
    ]
    figures = json.loads(wavefeed("stats", path := write_jsonl(tmp_path / "m.jsonl", rows), "--json").stdout)
    assert (figures["speakers"], [(s["name"], s["hours"]) for s in figures["sources"]]) == (
        1,
        [("x", 1), ("\x1by", 0.5)],
    )
    printed = wavefeed("stats", path, "--batch-seconds", 3600).stdout
    assert all(
        part in printed for part in (r"\x1by", "steps per epoch   2 of at most 3600 s", "padding           0.00%")
    )
