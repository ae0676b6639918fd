"""A misread manifest gives the right reading or an error. Each error's fix is read from its message."""

import ast
import json
import os
import re
import shutil

import pytest
from helpers import logged, write_jsonl, write_tar
from imitations import TEXTS, sound, write

import wavefeed as wf

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def doubted(path, kind):
    """The error of opening `path` and training on its text, which is also a finding."""
    with pytest.raises(wf.Error, match=re.escape(str(path))) as caught:
        wf.Loader(wf.open(path), wf.tasks.ASR(), batch_rows=1)
    (finding,) = (own for own in wf.check(path).findings if own.kind == kind)
    assert str(caught.value).endswith(finding.message)
    return finding.message


def mended(path, message):
    """The corpus with the first option that a message names."""
    name, value = re.search(r'[Pp]ass (\w+)=(\{.*?\}|".*?"|\d+)', message).groups()
    return wf.open(path, **{name: ast.literal_eval(value)})


@pytest.mark.parametrize(
    "files",
    [
        {"etc/prompts.txt": [f"a{n} {TEXTS[n]}" for n in (0, 1)]},
        {"text": [f"wav/a{n}.wav\t{TEXTS[n]}" for n in (0, 1)]},
        {f"words/more/a{n}.txt": [TEXTS[n]] for n in (0, 1)},
        {"all.stm": [f"a{n} 1 s 0 0.5 {TEXTS[n]}" for n in (0, 1)]},
        {f"subtitles/a{n}.srt": ["1", "00:00:00,000 --> 00:00:00,500", TEXTS[n]] for n in (0, 1)},
    ],
)
def test_transcripts_that_nothing_read(tmp_path, files):
    for n in (0, 1):
        sound(tmp_path / f"wav/a{n}.wav", n)
    for name, lines in files.items():
        write(tmp_path / name, *lines)
    corpus = mended(tmp_path, doubted(tmp_path, "unread_transcripts"))
    assert [row["text"] for row in (corpus.segments() if "segments" in corpus.columns else corpus)] == TEXTS
    assert "text" not in wf.open(tmp_path, columns={"text": None}).columns


def test_a_table_within_the_folder_is_named(tmp_path):
    sound(tmp_path / "part/a.wav", 0)
    write(tmp_path / "part/labels.csv", "file,sentence", f"a.wav,{TEXTS[0]}")
    table = re.search(r"but (\S+) lists", doubted(tmp_path, "unread_transcripts"))[1]
    assert wf.open(table)[0]["text"] == TEXTS[0]


def test_a_transcript_under_another_name(tmp_path):
    row = {"audio": "a.wav", "duration": 1, "normalized_text": TEXTS[0]}
    assert wf.open(iter([row]))[0]["text"] == TEXTS[0]
    path = write_jsonl(tmp_path / "m.jsonl", [row | {"raw_text": TEXTS[1]}])
    assert mended(path, doubted(path, "unread_transcripts"))[0]["text"] == TEXTS[0]
    assert len(wf.Loader(wf.open(path).with_columns(text=None), wf.tasks.ASR(), batch_rows=1)) == 1


def test_a_format_that_is_not_read_is_named(tmp_path):
    sound(tmp_path / "talk.wav", 0)
    write(tmp_path / "talk.eaf", "<ANNOTATION_DOCUMENT/>")
    assert "talk.eaf may hold it" in doubted(tmp_path, "unread_transcripts")
    assert "talk.eaf" in message_of(wf.open(tmp_path).segments)
    write(tmp_path / "talk.srt", "1", "00:00:00,000 --> 00:00:00,500", TEXTS[0])
    assert wf.open(tmp_path).segments()[0]["text"] == TEXTS[0]


def test_transcripts_are_never_matched_by_guess_or_lost(tmp_path):
    for name in ("x/a.wav", "y/a.wav", "y/b.wav"):
        sound(tmp_path / name, 0)
    lines = write(tmp_path / "t.txt", "a one", "c two")
    with pytest.raises(wf.Error, match="'a' could be x/a or y/a"):
        wf.open(tmp_path, transcripts=lines)
    with logged("rows without a transcript: 1"), logged("transcripts whose audio is not there"):
        assert [row["text"] for row in wf.open(tmp_path / "y", transcripts=lines)] == ["one", None]


@pytest.mark.parametrize(
    "names", ["start,stop", "begin,end", "onset,offset", "start_time,end_time", "Begin Time,End Time", "tmin,tmax"]
)
def test_times_under_other_names(tmp_path, names):
    samples = sound(tmp_path / "talk.wav", 0, 9)
    path = write(tmp_path / "m.csv", f"audio,{names},text", f"talk.wav,0.5,2,{TEXTS[0]}", f"talk.wav,3,4.5,{TEXTS[1]}")
    corpus = wf.open(path)
    assert [row.audio().tolist() for row in corpus] == [samples[8000:32_000].tolist(), samples[48_000:72_000].tolist()]
    assert wf.check(path).ok


@pytest.mark.parametrize("more", [{}, {"duration": 9}])
def test_times_that_may_be_of_a_word_in_the_clip(tmp_path, more):
    sound(tmp_path / "talk.wav", 0, 9)
    path = write_jsonl(tmp_path / "m.jsonl", [{"audio": "talk.wav", "start_time": 1, "end_time": 2.5} | more])
    message = doubted(path, "unused_times")
    assert mended(path, message).durations.tolist() == [1.5]
    assert mended(path, message.partition("If the rows")[2]).durations.tolist() == [9]


@pytest.mark.parametrize("names", ["start,end", "begin_ms,end_ms"])
def test_milliseconds_that_fill_their_file(tmp_path, names):
    samples = sound(tmp_path / "talk.wav", 0, 5)
    path = write(tmp_path / "m.csv", f"audio,{names},text", "talk.wav,0,1500,one", "talk.wav,3000,4500,two")
    assert (wf.open(path)[1].audio() == samples[48_000:72_000]).all()


def test_manifests_that_need_different_corrections_are_an_error(tmp_path):
    sound(tmp_path / "talk.wav", 0, 5)
    paths = [
        write(tmp_path / f"{unit}.csv", "audio,start,end", f"talk.wav,0,{2 * unit}", f"talk.wav,{3 * unit},{5 * unit}")
        for unit in (1000, 1)
    ]
    assert "time_rate=1000" in message_of(lambda: wf.open(paths))


def test_one_file_under_several_rows(tmp_path):
    sound(tmp_path / "talk.wav", 0, 3)
    path = write(tmp_path / "m.csv", "audio,a,b,text", f"talk.wav,0,1,{TEXTS[0]}", f"talk.wav,1,3,{TEXTS[1]}")
    assert mended(path, doubted(path, "file_in_several_rows")).durations.tolist() == [1, 2]
    assert wf.open(path, columns={"start": None}).durations.tolist() == [3, 3]


def test_short_texts_under_one_long_file(tmp_path):
    sound(tmp_path / "talk.wav", 0, 20)
    path = write(tmp_path / "m.csv", "audio,text", *(f"talk.wav,sentence number {n}" for n in range(5)))
    assert len(mended(path, doubted(path, "file_in_several_rows").partition("is intended")[2])) == 5


def test_a_target_that_is_no_transcript():
    rows = [{"path": f"{n}.wav", "target": n % 2, "transcript": f"words {n}"} for n in range(4)]
    assert [wf.open(rows)[1][name] for name in ("text", "target")] == ["words 1", 1]
    assert "text" not in wf.open([{"source": "noisy.wav", "target": "clean.wav"}]).columns


def test_a_list_in_place_of_a_text(tmp_path):
    path = write(tmp_path / "m.csv", "audio,transcription", 'a.wav,"[""one"", ""two""]"')
    corpus = mended(path, doubted(path, "doubtful_text"))
    assert corpus.with_columns(text=lambda row: " ".join(json.loads(row["transcription"])))[0]["text"] == "one two"


@pytest.mark.parametrize("classes", [list("0123456789"), ["dog", "rain", "siren"]])
def test_text_that_is_a_class(tmp_path, classes):
    rows = [{"audio": f"{n}.wav", "target": classes[n % len(classes)], "said": f"words {n}"} for n in range(30)]
    path = write_jsonl(tmp_path / "m.jsonl", rows)
    assert "from 'target'" in doubted(path, "doubtful_text")
    assert [wf.open(path, columns={"text": name})[0].get("text") for name in ("said", "target", None)] == [
        "words 0",
        classes[0],
        None,
    ]


@pytest.mark.parametrize("columns", [{"start": 32_000, "end": 56_000}, {"offset": 32_000, "duration": 24_000}])
def test_times_in_samples(tmp_path, columns):
    samples = sound(tmp_path / "talk.wav", 0, 4)
    path = write_jsonl(tmp_path / "m.jsonl", [{"audio": "talk.wav"} | columns])
    (row,) = mended(path, doubted(path, "times_not_in_seconds"))
    assert (row.audio() == samples[32_000:56_000]).all()
    assert row.get("end", 3.5) == 3.5


def test_times_in_mixed_units(tmp_path):
    sound(tmp_path / "talk.wav", 0, 4)
    path = write_jsonl(tmp_path / "a.jsonl", [{"audio": "talk.wav", "start": 32_000, "duration": 1.5}])
    message = doubted(path, "times_not_in_seconds")
    corpus = eval(re.search(r"use (corpus.*)\.$", message)[1], {"corpus": mended(path, message)})
    assert (len(corpus[0].audio()), wf.check(corpus).findings) == (24_000, [])
    path = write_jsonl(tmp_path / "b.jsonl", [{"audio": "talk.wav", "start": 2000, "end": 3500, "duration": 1.5}])
    with pytest.raises(wf.Error, match=r"time_rate= and columns=\{'duration': None\}"):
        wf.open(path)
    assert wf.open(path, time_rate=1000, columns={"duration": None})[0].duration == 1.5


@pytest.mark.parametrize(
    "row_of",
    [
        lambda n: {"audio": f"{n}.wav", "text": f"clip {n}", "begin_time": 100.0 * n, "end_time": 100.0 * n + 0.5},
        lambda n: {"audio": f"{n}.wav", "caption": "rain", "start_time": 30},
        lambda n: {"audio": "0.wav", "caption": f"caption {n}"},
        lambda n: {"audio": "0.wav", "text": f"answer {n}", "prompt": f"question {n}"},
        lambda n: {"audio": f"{n}.wav", "text": str(n % 10), "speaker": "ada"},
        lambda n: {"source": f"{n}.wav", "target": ["stop", "go"][n % 2], "audio": f"{n}.wav"},
        lambda n: {"audio": f"{n}.wav", "text": ["on", "off"][n % 2], "description": f"take {n} in a car"},
        lambda n: {"audio": f"{n // 2}.wav", "text": f"what annotator {n % 2} heard", "annotator": n % 2},
        lambda n: {"audio": f"{n}.wav", "text": "[noise] hello [laughter]"},
        lambda n: {"audio": "0.wav", "text": "the same row again"},
        lambda n: {"audio": f"{n}.wav", "transcript": ["yes", "no"][n % 2]},
        lambda n: {"audio": f"{'ab'[n % 2]}/{n}.wav", "text": "ab"[n % 2]},
        lambda n: {"audio": f"{n}.wav", "text": ["Kids are talking.", "Dogs are sitting."][n % 2]},
        lambda n: {"audio": f"{n}.wav", "text": f"{n} {n}", "start": 1000 * n, "duration": 5, "end_time": 1000 * n + 5},
        lambda n: {"audio": f"{n}.wav", "duration": 3600, "label": n % 2, "text_length": 7},
    ],
)
def test_no_guard_fires_on_a_right_corpus(tmp_path, row_of):
    rows = list(map(row_of, range(30)))
    if "duration" not in rows[0]:
        for name in {row["audio"] for row in rows}:
            sound(tmp_path / name, 0)
    corpus = wf.open(write_jsonl(tmp_path / "m.jsonl", rows))
    assert [row.get("start") for row in corpus] == [row.get("start") for row in rows]
    assert len(wf.Loader(corpus, wf.tasks.ASR(), batch_rows=30)) == 1


def test_lists_and_notes_in_a_folder_are_no_transcripts(tmp_path):
    for name in ("a", "b"):
        sound(tmp_path / f"music/{name}.wav", 0)
    write(tmp_path / "music/LICENSE", "a is by Some Band")
    write(tmp_path / "music/ANNOTATIONS", "a rock N Some Band")
    write(tmp_path / "trials.txt", "1 music/a.wav music/b.wav")
    write(tmp_path / "classes.txt", "a rock", "b jazz")
    assert len(wf.open(tmp_path)) == 2


def message_of(call):
    with pytest.raises(wf.Error) as caught:
        call()
    return str(caught.value)


@pytest.mark.parametrize("path", ["a.wav", "$data_root/a.wav", "a.wav:0:800", "sox a.wav -t wav - |"])
def test_root_is_advised_where_it_helps(tmp_path, path):
    sound(tmp_path / "elsewhere/a.wav", 0)
    manifest = write_jsonl(tmp_path / "m.jsonl", [{"audio": path}])
    assert "as root=" in message_of(wf.open(manifest)[0].audio)
    assert len(wf.open(manifest, root=tmp_path / "elsewhere")[0].audio())


def test_root_is_not_advised_where_it_cannot_help(tmp_path, cache):
    sound(tmp_path / "new/a.wav", 0)
    corpus = wf.open([{"audio": f"{tmp_path}/old/a.wav"}])
    remedy = re.search(r"use (corpus.*)\.$", message_of(corpus[0].audio))[1]
    assert len(eval(remedy, {"corpus": corpus, "OLD": "/old/", "NEW": "/new/"})[0].audio()) == 8000
    assert message_of(lambda: wf.load_audio(tmp_path / "a.wav")).endswith("Correct the path.")
    rows = [{"audio": (tmp_path / "new/a.wav").read_bytes()}]
    corpus = wf.open(rows)
    shutil.rmtree(cache / "embedded")
    assert "Open the rows again" in message_of(corpus[0].audio)
    assert len(wf.open(rows)[0].audio()) == 8000
    write_tar(tmp_path / "audio_0.tar", {"b.wav": b"x"})
    tarred = write_jsonl(tmp_path / "m.json", [{"audio_filepath": "a.wav", "shard_id": 0}])
    assert "root=" not in message_of(lambda: wf.open(tarred))


@pytest.mark.parametrize(
    "source", [lambda top: [{"audio": str(top / "a.wav")}], lambda top: top, lambda top: f"{top}/*.wav"]
)
def test_replaced_audio_is_probed_again(tmp_path, source):
    sound(tmp_path / "a.wav", 0, 1)
    assert wf.open(source(tmp_path)).chunks(1).durations.tolist() == [1]
    stat = (tmp_path / "a.wav").stat()
    sound(tmp_path / "a.wav", 0, 2)
    os.utime(tmp_path / "a.wav", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert wf.open(source(tmp_path)).chunks(1).durations.tolist() == [1, 1]
