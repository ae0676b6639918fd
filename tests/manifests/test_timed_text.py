"""Timed text as tools write it. Each file holds the same speech, which must come once and without labels or markup."""

import json

import pytest
from helpers import write_jsonl
from imitations import sound, write

import wavefeed as wf

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SAID = [(1, 3, "the kettle is on"), (4, 6, "tea & cake")]


def srt(cues):
    def clock(seconds):
        return f"00:{int(seconds // 60):02}:{seconds % 60:06.3f}".replace(".", ",")

    return "".join(f"{n}\n{clock(start)} --> {clock(end)}\n{text}\n\n" for n, (start, end, text) in enumerate(cues, 1))


def each(form):
    return "".join(form.format(start=start, end=end, text=text, n=n) for n, (start, end, text) in enumerate(SAID))


def opened(folder, files, seconds=10, **options):
    sound(folder / "talk.wav", 0, seconds)
    for ending, content in files.items():
        (folder / f"talk.{ending}").write_bytes(content if isinstance(content, bytes) else content.encode())
    return wf.open(folder, **options)


def spans(corpus):
    return [(row["start"], round(row["start"] + row.duration, 6), row.get("text")) for row in corpus.segments()]


OF_CPP = [{"offsets": {"from": 1000 * start, "to": 1000 * end}, "text": f" {text}"} for start, end, text in SAID]
EVENTS = [{"tStartMs": 1000 * start, "dDurationMs": 2000, "segs": [{"utf8": text}]} for start, _, text in SAID]
FILES = {
    "entities and styles": ("srt", srt([(1, 3, r"{\an8}<i>the kettle</i> is&nbsp;on"), (4, 6, "tea &amp; cake")])),
    "UTF-16": ("srt", srt(SAID).encode("utf-16")),
    "equal times": ("srt", srt([(1, 3, "the kettle"), (1, 3, "is on"), SAID[1], SAID[1]])),
    "subtitles called .txt": ("txt", srt(SAID)),
    "Audacity": ("txt", each("{start}.000000\t{end}.000000\t{text}\n\\\t100.0\t900.0\n")),
    "ELAN": ("txt", each("ada\t\t00:00:0{start}.000\t00:00:0{end}.000\t00:00:02.000\t{text}\n")),
    "HTK": ("lab", each("{start}0000000 {end}0000000 {text}\n")),
    "Whisper's console": ("txt", each("[00:0{start}.000 --> 00:0{end}.000]  \x1b[32m{text}\x1b[0m\n")),
    "Whisper's TSV": ("tsv", "start\tend\ttext\n" + each("{start}000\t{end}000\t{text}\n")),
    "whisper.cpp's CSV": ("wav.csv", "start,end,speaker,text\n" + each('{start}000,{end}000,{n}," {text}"\n')),
    "whisper.cpp's JSON": ("wav.json", json.dumps({"result": {"language": "en"}, "transcription": OF_CPP})),
    "a list": ("json", json.dumps([{"start": start, "end": end, "text": text} for start, end, text in SAID])),
    "WhisperX's labels": ("aud", each("{start}.0\t{end}.0\t[[SPEAKER_0{n}]]{text}\n")),
    "ASS": (
        "ass",
        "[Script Info]\n" + each("Dialogue: 0,0:00:0{start}.00,0:00:0{end}.00,Default,,0,0,0,,{{\\k9}}{text}\n"),
    ),
    "SBV": ("sbv", each("0:00:0{start}.000,0:00:0{end}.000\n{text}\n\n")),
    "JSON3": ("en.json3", json.dumps({"events": EVENTS})),
}


@pytest.mark.parametrize("name", FILES)
def test_a_tools_file_gives_the_segments_beside_the_audio_or_apart(tmp_path, name):
    ending, content = FILES[name]
    corpus = opened(tmp_path / "both", {ending: content})
    assert (spans(corpus), corpus[0].get("text")) == (SAID, None)
    (tmp_path / "both/talk.wav").rename(tmp_path / "talk.wav")
    assert spans(wf.open(tmp_path / "talk.wav", annotations=tmp_path / "both")) == SAID


@pytest.mark.parametrize("label", ["[SPEAKER_0{}]: ", "(speaker {}) ", "<v Speaker{}>", "Speaker {}: ", ">> ANN{}: "])
def test_a_label_is_the_speaker(tmp_path, label):
    corpus = opened(tmp_path, {"srt": srt([(a, b, label.format(n) + text) for n, (a, b, text) in enumerate(SAID)])})
    assert spans(corpus) == SAID
    assert [row["speaker"][-1] for row in corpus.segments()] == ["0", "1"]


@pytest.mark.parametrize(
    "cues",
    [
        [(1, 2, "Note: this is said"), (2, 3, "at 10:30 if a < b")],
        [(1, 2, "No."), (2, 3, "No."), (3, 4, "No.")],
        [(1, 3, "one talks"), (2, 4, "as another does"), (5, 6, "and stops")],
        [(1, 2, "I"), (2, 3, "I think so")],
    ],
)
def test_plain_cues_stay_as_they_are(tmp_path, cues):
    assert spans(opened(tmp_path, {"srt": srt(cues)})) == cues


LINES = [f"line number {n}" for n in range(20)]


@pytest.mark.parametrize(
    "cues",
    [
        [(2 * n, 2 * n + 4, line) for n, line in enumerate(LINES)],
        [(2 * n, 2 * n + 2, "\n".join(LINES[max(0, n - 1) : n + 1])) for n in range(20)],
        [(2 * n, 2 * n + 2, " ".join(LINES[max(0, n - 1) : n + 1])) for n in range(20)],
        [
            (2 * n + k / 2, 2 * n + (k + 1) / 2 + (k == 2) / 2, " ".join(line.split()[: k + 1]))
            for n, line in enumerate(LINES)
            for k in range(3)
        ],
    ],
    ids=["overlapping", "rolling", "rolling on one line", "growing"],
)
def test_automatic_captions_give_each_line_once(tmp_path, cues):
    corpus = opened(tmp_path, {"en.srt": srt(cues)}, seconds=40)
    assert spans(corpus) == [(2 * n, 2 * n + 2, line) for n, line in enumerate(LINES)]
    assert " ".join(row["text"] for row in corpus.windows(30)) == " ".join(LINES)


@pytest.mark.parametrize("highlight", [False, True])
@pytest.mark.parametrize("kind", ["all", "srt", "vtt", "tsv"])
def test_whispers_own_writer(tmp_path, kind, highlight):
    from whisper.utils import get_writer

    texts = ["no no tea", "no no tea", "yes"]
    segments = []
    for n, text in enumerate(texts):
        words = [
            {"word": f" {word}", "start": 2 * n + k / 2, "end": 2 * n + k / 2 + 0.4}
            for k, word in enumerate(text.split())
        ]
        segments.append({"start": 2 * n, "end": words[-1]["end"], "text": f" {text}", "words": words})
    get_writer(kind, str(tmp_path))(
        {"text": " ".join(texts), "segments": segments}, "talk.wav", highlight_words=highlight
    )
    assert spans(opened(tmp_path, {})) == [(0, 1.4, texts[0]), (2, 3.4, texts[1]), (4, 4.4, texts[2])]


def test_numbers_before_a_transcript(tmp_path):
    assert opened(tmp_path / "a", {"txt": "10 20 30 we counted"})[0]["text"] == "10 20 30 we counted"
    assert opened(tmp_path / "b", {"TXT": "0 160000 As in TIMIT."})[0]["text"] == "As in TIMIT."
    in_samples = {"lab": "16000 48000 the kettle is on\n64000 96000 tea & cake\n"}
    with pytest.raises(wf.Error, match=r"unknown unit\. Pass time_rate=16000"):
        opened(tmp_path / "c", in_samples)
    assert spans(opened(tmp_path / "c", in_samples, time_rate=16_000)) == SAID


def grid(tiers):
    values = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", 0, 10, "<exists>", len(tiers)]
    for name, marks in tiers.items():
        values += ['"IntervalTier"', f'"{name}"', 0, 10, len(marks)]
        values += [value for start, end, text in marks for value in (start, end, f'"{text}"')]
    return {"TextGrid": "".join(f"{value}\n" for value in values)}


@pytest.mark.parametrize("other", ["comments", "Free Translation", "gloss@ada", "phones"])
def test_the_tier_of_speech_is_found(tmp_path, other):
    assert spans(opened(tmp_path, grid({other: [(1, 3, "something else")], "ada": SAID}))) == SAID


def test_an_unclear_tier_is_asked_for(tmp_path):
    files = grid({"first": SAID, "second": [(start, end, text.upper()) for start, end, text in SAID]})
    with pytest.raises(wf.Error, match=r"'first', 'second'\. Pass columns=\{'segments': 'first'\}"):
        opened(tmp_path, files, on_error="skip")
    assert spans(wf.open(tmp_path, columns={"segments": "first"})) == SAID
    assert spans(wf.open(tmp_path, columns={"segments": "sec*"}, annotations=tmp_path))[1] == (4, 6, "TEA & CAKE")
    with pytest.raises(wf.Error, match="no tier 'third'"):
        wf.open(tmp_path, columns={"segments": "third"})


def test_an_rttm_serves_the_recording_that_it_is_named_after(tmp_path):
    rows = []
    for name in ("a", "b"):
        sound(tmp_path / f"audio/{name}.wav", 0, 5)
        write(tmp_path / f"rttm/{name}.rttm", f"SPEAKER waveform 1 2.0 1.5 <NA> <NA> of_{name} <NA> <NA>")
        rows.append(
            {"audio_filepath": f"audio/{name}.wav", "offset": 1, "duration": 4, "rttm_filepath": f"rttm/{name}.rttm"}
        )
    manifest = write_jsonl(tmp_path / "nemo.json", rows)
    for corpus in wf.open(tmp_path / "audio", annotations=tmp_path / "rttm"), wf.open(manifest):
        assert [(row["start"], row.duration, row["speaker"]) for row in corpus.segments()] == [
            (2, 1.5, "of_a"),
            (2, 1.5, "of_b"),
        ]
    write(tmp_path / "rttm/b.rttm", "SPEAKER b 1 2.0 0.25 <NA> <NA> someone_else <NA> <NA>")
    assert wf.open(manifest).segments().durations.tolist() == [1.5, 0.25]


def test_a_line_of_ass_without_its_text_field_is_an_error(tmp_path):
    sound(tmp_path / "a.wav", 4)
    lines = ["[Events]", "Dialogue: 0,0:00:00.00,0:00:01.00,,,0,0,0,,One", "Dialogue: 0,0:00:02.00,0:00:03.00,,Two"]
    (tmp_path / "a.ass").write_text("\n".join(lines))
    with pytest.raises(wf.Error, match=r"a\.ass:3: this line has 5 of the fields"):
        wf.open(tmp_path)
