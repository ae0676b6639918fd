"""Subtitles, TextGrids and NIST's formats, against the libraries that usually read them."""

import io
import json

import numpy as np
import pytest
import soundfile
import srt
import webvtt
from helpers import logged, noise, write_jsonl, write_tar
from praatio import textgrid

import wavefeed as wf

AS_SAVED = {
    "plain": str.encode,
    "with a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "with CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "with both, and no last line end": lambda text: text.rstrip("\n").replace("\n", "\r\n").encode("utf-8-sig"),
}
SAVED = pytest.mark.parametrize("save", AS_SAVED.values(), ids=AS_SAVED)
WORDS = ["naïve", "你好", "it's", "007", "x > y", "NA", "100%"]


def turns(count=30):
    """Unsorted and overlapping, with times in milliseconds, and some past the first hour."""
    rng = np.random.default_rng(count)
    starts = rng.choice(60_000, count, replace=False) + 3_600_000 * (rng.random(count) < 0.2)
    ends = starts + rng.integers(1, 9000, count)
    texts = [" ".join(rng.choice(WORDS, 3)) for _ in starts]
    return list(zip((starts / 1000).tolist(), (ends / 1000).tolist(), texts, rng.choice(["ann", "bo"], count).tolist()))  # noqa: B905


def clock(seconds, mark=","):
    whole, thousandths = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{mark}{thousandths:03}"


def wav_bytes(seconds=1.0):
    file = io.BytesIO()
    soundfile.write(file, noise(seconds), 16_000, format="WAV")
    return file.getvalue()


def talk_with(folder, files, **options):
    """The only row of a folder that holds talk.wav and these files."""
    (folder / "talk.wav").write_bytes(wav_bytes())
    for ending, content in files.items():
        (folder / f"talk.{ending}").write_bytes(content if isinstance(content, bytes) else content.encode())
    (row,) = wf.open(folder, **options)
    return row


def fields(segments, *keys):
    return [(round(own["start"], 6), round(own["end"], 6), *(own[key] for key in keys)) for own in segments]


def rounded(records):
    return sorted((round(start, 6), round(end, 6), *rest) for start, end, *rest in records)


@SAVED
def test_srt_is_as_the_srt_library_reads_it(tmp_path, save):
    text = "".join(
        f"{n}\n{clock(a)} --> {clock(b)}\n{words}\n{who}\n\n" for n, (a, b, words, who) in enumerate(turns())
    )
    theirs = [(c.start.total_seconds(), c.end.total_seconds(), c.content.replace("\n", " ")) for c in srt.parse(text)]
    segments = talk_with(tmp_path, {"srt": save(text)})["segments"]
    assert fields(segments, "text") == rounded(theirs)
    assert list(segments[0]) == ["start", "end", "text", "speaker"]


def test_srt_as_it_is_found_in_the_wild(tmp_path):
    text = (
        "\n1\n0:00:01.5 --> 00:00:02,25 X1:10 X2:20\n{\\an8}<i>One</i> <font color='red'>and</font> <unk>\n\nmore\n"
        "2\n00:00:03,000-->00:00:04,000\n1984\n\n\n"
        "00:00:04,000 --> 00:00:05,000\na --> b\n\n"
        "4\n00:00:05,000 --> 00:00:06,000\n\n5\n00:00:06,000 --> 00:00:07,000\nNo.\n\n"
        "6\n00:00:07,000 --> 00:00:08,000\nNo.\n"
    )
    assert fields(talk_with(tmp_path, {"SRT": text})["segments"], "text") == [
        (1.5, 2.25, "One and <unk> more"),
        (3, 4, "1984"),
        (4, 5, "a --> b"),
        (5, 6, ""),
        (6, 7, "No."),
        (7, 8, "No."),
    ]


@SAVED
def test_vtt_is_as_webvtt_py_reads_it(tmp_path, save):
    text = "WEBVTT - a talk\nKind: captions\n\nSTYLE\n::cue { color: red }\n\nNOTE 00:01.000\nis a note\n\n"
    for n, (start, end, words, who) in enumerate(turns()):
        name = f"cue {n}\n" if n % 2 else ""
        times = f"{clock(start, '.').removeprefix('00:')} --> {clock(end, '.')} align:start"
        text += f"{name}{times}\n<v.loud {who}><b>{words.replace('>', '&gt;')}</b>\nagain</v>\n\n"

    def seconds(time):
        return time.hours * 3600 + time.minutes * 60 + time.seconds + time.milliseconds / 1000

    theirs = [
        (seconds(cue.start_time), seconds(cue.end_time), cue.text.replace("\n", " ").replace("&gt;", ">"), cue.voice)
        for cue in webvtt.from_string(text)
    ]
    assert fields(talk_with(tmp_path, {"vtt": save(text)})["segments"], "text", "speaker") == rounded(theirs)


ROLLING = [
    (0.0, 2.0, " \nwe<00:00:00.400><c> choose</c>"),
    (2.0, 2.01, "we choose\n "),
    (2.01, 4.0, "we choose\nno<00:00:02.500><c> no</c>"),
    (4.0, 4.01, "no no\n "),
    (4.01, 6.0, "no no\nno<00:00:04.500><c> no</c>"),
    (6.0, 6.01, " \n "),
    (9.0, 10.0, " \nno<00:00:09.500><c> no</c>"),
]


@pytest.mark.parametrize("kind", ["vtt", "vtt without trailing spaces", "srt"])
def test_rolling_cues_give_each_line_once(tmp_path, kind):
    if kind == "srt":
        cues = webvtt.from_string(
            "WEBVTT\n\n" + "".join(f"{clock(a, '.')} --> {clock(b, '.')}\n{t.strip()}\n\n" for a, b, t in ROLLING)
        )
        text = "".join(f"{n}\n{c.start} --> {c.end}\n{c.text}\n\n".replace(".", ",") for n, c in enumerate(cues, 1))
    else:
        text = "WEBVTT\n\n" + "".join(
            f"{clock(a, '.')} --> {clock(b, '.')} position:0%\n{t}\n\n" for a, b, t in ROLLING
        )
        text = text if kind == "vtt" else text.replace(" \n", "\n")
    segments = talk_with(tmp_path, {f"en-US.{kind[:3]}": text})["segments"]
    assert fields(segments, "text") == [(0, 2, "we choose"), (2.01, 4, "no no"), (4.01, 6, "no no"), (9, 10, "no no")]


def textgrid_text(folder, tiers, form="long_textgrid"):
    grid = textgrid.Textgrid(0, 9)
    for name, entries in tiers.items():
        grid.addTier((textgrid.PointTier if len(entries[0]) == 2 else textgrid.IntervalTier)(name, entries, 0, 9))
    grid.save(str(folder / "grid"), form, includeBlankSpaces=True)
    return (folder / "grid").read_text(), textgrid.openTextgrid(str(folder / "grid"), includeEmptyIntervals=False)


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
@pytest.mark.parametrize("save", [*AS_SAVED.values(), lambda text: text.encode("utf-16")], ids=[*AS_SAVED, "UTF-16"])
def test_a_textgrid_is_as_praatio_reads_it(tmp_path, form, save):
    tiers = {"Zoë": [(0.5, 2.25, 'she said "12"\nand left'), (4, 5, "! [1] = 3")], "bo": [(0.001, 4.5, "你好")]}
    text, grid = textgrid_text(tmp_path, tiers | {"tones": [(1.5, "H*")]}, form)
    theirs = [(a, b, " ".join(said.split()), name) for name in tiers for a, b, said in grid.getTier(name).entries]
    row = talk_with(tmp_path, {"TextGrid": save(text)})
    assert fields(row["segments"], "text", "speaker") == rounded(theirs)
    assert fields(row["points"], "text", "tier") == [(1.5, 1.5, "H*", "tones")]


def test_an_aligners_tiers_are_not_taken_for_speakers(tmp_path):
    text, _ = textgrid_text(
        tmp_path, {"ann - phones": [(0, 0.2, "HH"), (0.2, 0.5, "AY")], "ann - words": [(0, 0.5, "hi")]}
    )
    row = talk_with(tmp_path, {"TextGrid": text})
    assert fields(row["segments"], "text", "speaker") == [(0, 0.5, "hi", "ann")]
    assert fields(row["phones"], "text") == [(0, 0.2, "HH"), (0.2, 0.5, "AY")]


def test_all_that_whisper_writes_gives_the_same_segments(tmp_path):
    from whisper.utils import get_writer

    said = [{"id": n, "start": 0.25 * n, "end": 0.25 * n + 0.2, "text": f" {word}"} for n, word in enumerate(WORDS[:4])]
    (tmp_path / "talk.wav").write_bytes(wav_bytes())
    for kind in ("json", "srt", "vtt"):
        get_writer(kind, str(tmp_path))({"text": "all", "language": "en", "segments": said}, "talk.wav")
    wanted = [(own["start"], 0.2, own["text"].strip(), "en") for own in said]
    corpora = [wf.open(tmp_path)]
    assert corpora[0][0]["segments"] == [own | {"speaker": None} for own in said]
    for corpus in [*corpora, *(wf.open(tmp_path, annotations=ending) for ending in (".json", ".srt", ".vtt"))]:
        assert [(row["start"], row.duration, row["text"], row["language"]) for row in corpus.segments()] == wanted


def test_the_last_chunk_of_a_pipeline_may_have_no_end(tmp_path):
    chunks = [{"timestamp": [0.0, 0.5], "text": " a"}, {"timestamp": [0.5, None], "text": " b"}]
    talk_with(tmp_path, {"json": json.dumps({"text": " a b", "chunks": chunks})})
    assert [(row["start"], row.duration, row["text"]) for row in wf.open(tmp_path).segments()] == [
        (0, 0.5, "a"),
        (0.5, 0.5, "b"),
    ]


def meetings(folder, name, content, **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    rows = [{"audio": f"wav/{key}.flac", "duration": 4000} for key in ("m0", "m1", "m2")]
    return wf.open(rows, annotations=[folder / name, *options.pop("more", [])], **options)


@SAVED
def test_rttm_and_uem_are_as_pyannote_reads_them(tmp_path, save):
    from pyannote.core import Segment
    from pyannote.database.util import load_rttm, load_uem

    text = "SPKR-INFO m0 1 <NA> <NA> <NA> unknown ann <NA> <NA>\n"
    for n, (start, end, _, who) in enumerate(turns()):
        text += f"SPEAKER  m{n % 2} 1\t{start} {end - start:.3f} <NA> <NA> {who} <NA>{' <NA>' * (n % 3 > 0)}\n"
    regions = "m0 1 30 50\nm0 1 5.5 20\nm0 1 15 25\nm2 1 0 100\n"
    (tmp_path / "clean.rttm").write_text(text)
    (tmp_path / "clean.uem").write_text(regions)
    (tmp_path / "all.uem").write_bytes(save(";; scored\n" + regions))
    rows = meetings(tmp_path, "all.rttm", save(text), more=[tmp_path / "all.uem"])
    for row, (_, theirs) in zip(rows[:2], sorted(load_rttm(tmp_path / "clean.rttm").items()), strict=True):
        assert fields(row["segments"], "speaker") == rounded((*own, who) for own, _, who in theirs.itertracks(True))
    gaps = load_uem(tmp_path / "clean.uem")["m0"].gaps(Segment(0, 4000))
    assert [(own["start"], own["end"] or 4000) for own in rows[0]["unannotated"]] == list(map(tuple, gaps))
    assert (rows[1]["unannotated"], rows[2]["segments"]) == (None, [])


@SAVED
def test_stm_is_as_pyannote_reads_it(tmp_path, save):
    from pyannote.database.util import load_stm

    lines = [f"m0 1 {who} {start} {end} <o,f0,male> {words}\n" for start, end, words, who in turns()]
    (tmp_path / "clean.stm").write_text("".join(lines))
    more = (
        ";; a comment\nm0 1 inter_segment_gap 70 75 <o,,unknown> ignore_time_segment_in_scoring\nm1 1 NA 1 2 <unk> a\n"
    )
    rows = meetings(tmp_path, "all.stm", save("".join(lines) + more))
    theirs = load_stm(tmp_path / "clean.stm")["m0"]
    assert fields(rows[0]["segments"], "speaker") == rounded((*own, who) for own, _, who in theirs.itertracks(True))
    assert fields(rows[0]["segments"], "text") == rounded(turn[:3] for turn in turns())
    assert rows[0]["unannotated"] == [{"start": 70, "end": 75}]
    assert (fields(rows[1]["segments"], "speaker", "text"), rows[2]["segments"]) == ([(1, 2, "NA", "<unk> a")], None)


@SAVED
def test_ctm_is_as_lhotse_reads_it(tmp_path, save):
    from lhotse import SupervisionSegment, SupervisionSet

    text = "".join(f"m0 1 {start} {end - start:.3f} {words.split()[0]} 0.5\n" for start, end, words, _ in turns())
    (tmp_path / "clean.ctm").write_text(text)
    whole = SupervisionSet.from_segments([SupervisionSegment("s", "m0", 0, 4000)])
    theirs = whole.with_alignment_from_ctm(tmp_path / "clean.ctm")["s"].alignment["word"]
    ours = meetings(tmp_path, "all.ctm", save(text))[0]["segments"]
    assert fields(ours, "text", "confidence") == rounded((own.start, own.end, own.symbol, own.score) for own in theirs)


def test_a_ctm_counts_from_the_utterance_or_the_recording_that_it_names(tmp_path):
    rows = [{"id": key, "audio": "call.wav", "start": start, "duration": 5} for key, start in [("u1", 10), ("u2", 20)]]
    (tmp_path / "by-row.ctm").write_text("u1 1 1 1 one\nu2 1 2 1 two\n")
    (tmp_path / "by-file.ctm").write_text("call 1 11 1 one\ncall 1 22 1 two\n")
    for name in ("by-row.ctm", "by-file.ctm"):
        words = wf.open(rows, annotations=tmp_path / name).segments()
        assert [(row["start"], row["text"]) for row in words] == [(11, "one"), (22, "two")]


@pytest.mark.parametrize("names", ["AB", "12", "01"])
def test_the_sides_of_a_call_keep_their_channels(tmp_path, names):
    stereo = noise(4, channels=2)
    soundfile.write(tmp_path / "call.wav", stereo, 16_000)
    one, other = names
    (tmp_path / "call.stm").write_text(f"x {one} a 0 1 hi\nx {other} b 0.5 2 yes\nx {one} a 2.5 3 bye\n")
    for rows, texts in [(wf.open(tmp_path).segments(), "hi|yes|bye"), (wf.open(tmp_path).windows(30), "hi bye|yes")]:
        assert "|".join(row["text"] for row in rows) == texts
        assert np.array_equal(rows[1].audio(), stereo[8000:32_000, 1])


CUE = "1\n00:00:00,000 --> 00:00:00,500\nfine\n\n"
GRID = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n9\n<exists>\n1\n"IntervalTier"\n"a"\n0\n9\n'


@pytest.mark.parametrize(
    ("ending", "content", "line", "cause"),
    [
        ("srt", CUE + "2\n00:00:03,000 --> 00:00:02,000\nx\n", 6, "ends at 2 s, before it starts at 3 s"),
        ("srt", CUE + "2\n00:00:03,000 -> 00:00:04,000\nx\n", 6, "times cannot be read. Write them as"),
        ("srt", CUE + "2\n00:00:73,000 --> 00:00:74,000\nx\n", 6, "times cannot be read. Write them as"),
        ("srt", CUE + "2\n00:00:0x,000 --> 00:00:04,000\nx\n", 6, "times cannot be read. Write them as"),
        ("srt", CUE + "2\nno times\n", 6, "the times of cue 2 should follow"),
        ("srt", CUE + "2\n00:00:0", 6, "the times of cue 2 should follow"),
        ("srt", "<html>\n" + CUE, 1, "begins with a cue's number"),
        ("srt", (CUE + "2\n00:00:03,000 --> 00:00:04,000\nZoë").encode("cp1252"), 7, "not utf-8 text.*encoding="),
        ("srt", CUE.encode("utf-16-le"), 1, "not utf-8 text.*encoding="),
        ("vtt", "<html>\n" + CUE, 1, "begins with WEBVTT"),
        ("vtt", "WEBVTT\n\n00:01.000 --> soon\nx\n", 3, "times cannot be read. Write them as"),
        ("vtt", "WEBVTT\n\nsoon --> 00:01.000\nx\n", 3, "belongs to no cue"),
        ("TextGrid", GRID + '1\n3\n2\n"x"\n', 14, "ends at 2 s, before it starts"),
        ("TextGrid", GRID + '2\n1\n2\n"x"\n', 15, "the file ends where a number"),
        ("TextGrid", GRID + '1\n1\n2\n"x"\n2\n3\n"y"\n', 16, "more tiers or intervals than it declares"),
        ("TextGrid", GRID + '1\n1\n2,5\n"x"\n', 14, "expected a number here"),
        ("rttm", "\nSPEAKER talk 1 0 -1 <NA> <NA> a <NA> <NA>\n", 2, "the duration must be a number, 0 or more"),
        ("rttm", "SPEAKER talk 1 0 1 <NA> <NA> Ann Lee <NA> <NA>\n", 1, "line must be: SPEAKER"),
        ("stm", "talk 1 a 2 1 x\n", 1, "before it starts"),
        ("ctm", "talk 1 0,5 1 x\n", 1, "the start must be a number"),
        ("uem", "talk 1 0 nan\n", 1, "the end must be a number"),
    ],
)
def test_a_bad_cue_names_its_file_and_line(tmp_path, ending, content, line, cause):
    with pytest.raises(wf.Error, match=rf"talk\.{ending}:{line}: .*{cause}"):
        talk_with(tmp_path, {ending: content})
    with pytest.raises(wf.Error, match=rf"talk\.{ending}:{line}: .*{cause}"):
        wf.open([{"audio": "talk.wav"}], annotations=tmp_path / f"talk.{ending}")
    assert "segments" not in wf.open(tmp_path, columns={"segments": None}).columns


def test_a_bad_cue_can_be_skipped_with_its_recording(tmp_path):
    (tmp_path / "other.wav").write_bytes(wav_bytes())
    with pytest.warns(UserWarning, match=r"bad rows skipped: 1.*\n.*talk\.srt:1"):
        assert talk_with(tmp_path, {"srt": "oops"}, on_error="skip").id == "other.wav"
    assert [(found.file[-8:], found.line) for found in wf.check(tmp_path).findings] == [("talk.srt", 1)]
    with pytest.warns(UserWarning, match=r"Bad lines of annotations: 1.*all\.ctm:2"):
        rows = meetings(tmp_path, "all.ctm", "m0 1 0 1 a\nm0 1 x 1 b\nm1 1 0 1 c\n", on_error="skip")
    assert [bool(row["segments"]) for row in rows] == [False, True, False]


def test_no_language_is_guessed_among_several(tmp_path):
    with pytest.raises(wf.Error, match=r'\.de\.srt, \.en\.srt have different texts\. Pass annotations="\.de\.srt"'):
        talk_with(tmp_path, {"de.srt": CUE.replace("fine", "gut"), "en.srt": CUE})
    assert "segments" not in wf.open(tmp_path, columns={"segments": None}).columns
    assert wf.open(tmp_path, annotations=".de.srt")[0]["segments"][0]["text"] == "gut"


def test_annotations_may_lie_in_another_folder_and_edits_are_seen(tmp_path):
    for name in ("audio/a", "subs/a", "audio/b", "subs/b"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / ("1.wav" if "audio" in name else "1.srt")).write_bytes(
            wav_bytes() if "audio" in name else b""
        )
    for text in ("fine", "good"):
        (tmp_path / "subs/b/1.srt").write_text(CUE.replace("fine", text))
        rows = wf.open(tmp_path / "audio", annotations=tmp_path / "subs").segments()
        assert [(row.id, row["text"]) for row in rows] == [("b/1.wav@0-0.5", text)]
    (tmp_path / "all.ctm").write_text("1 1 0 1 a\n")
    with pytest.raises(wf.Error, match=r"'1' could be of this row's audio, or of a/1\.wav"):
        wf.open(tmp_path / "audio", annotations=tmp_path / "all.ctm")


def test_annotations_that_fit_no_row_are_counted(tmp_path):
    with logged("recordings that the corpus lacks: 1, such as 'm9'"):
        meetings(tmp_path, "all.ctm", "m0 1 0 1 a\nm9 1 0 1 b\n")


def test_a_shard_has_annotations_too(tmp_path):
    (row,) = wf.open(write_tar(tmp_path / "a.tar", {"talk.wav": wav_bytes(), "talk.en.srt": CUE.encode()}))
    assert (fields(row["segments"], "text"), "#bytes=" in row["en.srt"]) == ([(0, 0.5, "fine")], True)


@pytest.mark.parametrize("sidecars", [(), ("txt",), ("noisy.txt", "clean.txt")])
def test_the_sides_of_a_pair_in_a_shard_are_one_row(tmp_path, sidecars):
    contents = {"clean.wav": wav_bytes(0.5), "noisy.wav": wav_bytes(0.25)} | dict.fromkeys(sidecars, b"words")
    shard = write_tar(tmp_path / "a.tar", {f"{key}.{end}": contents[end] for key in ("a", "b_1.5") for end in contents})
    rows = wf.open(shard, columns={"audio": "noisy.wav"})
    assert [(row.id, row.duration, row.clip("clean.wav").duration) for row in rows] == [
        ("a", 0.25, 0.5),
        ("b_1.5", 0.25, 0.5),
    ]
    if not sidecars:
        with pytest.raises(wf.Error, match=r"KEY\.clean\.wav and KEY\.noisy\.wav .*\{'audio': 'noisy\.wav'\}"):
            wf.open(shard)
        assert len(wf.open(shard, columns={"audio": "audio"})) == 4


def test_lhotses_supervisions_are_segments(tmp_path):
    from lhotse import CutSet, MonoCut, Recording, SupervisionSegment

    (tmp_path / "a.wav").write_bytes(wav_bytes(10))
    recording = Recording.from_file(tmp_path / "a.wav")
    said = [SupervisionSegment(f"s{n}", "a", 2.5 + 3 * n, 2, text=f"t{n}", speaker=f"p{n}") for n in range(3)]
    cuts = [
        MonoCut("two", 1, 9, 0, said[:2], recording=recording),
        MonoCut("one", 0.5, 9, 0, [said[0]], recording=recording),
    ]
    cuts.append(
        MonoCut("all", 7, 2, 0, [SupervisionSegment("all", "a", 0, 2, text="t", speaker="p")], recording=recording)
    )
    CutSet.from_cuts(cuts).to_file(tmp_path / "cuts.jsonl")
    corpus = wf.open(tmp_path / "cuts.jsonl")
    assert corpus[1]["supervisions"][0]["start"] == 2.5
    theirs = CutSet.from_cuts(cuts).trim_to_supervisions()
    assert [(row.id, row["start"], row.duration, row["text"], row["speaker"]) for row in corpus.segments()] == [
        (cut.id, cut.start, cut.duration, cut.supervisions[0].text, cut.supervisions[0].speaker) for cut in theirs
    ]


def test_gigaspeechs_lists_keep_their_own_keys(tmp_path):
    said = [
        {"sid": f"r_{n}", "begin_time": 2 * n, "end_time": 2 * n + 1.5, "text_tn": "A", "subsets": ["{XL}"]}
        for n in (0, 1)
    ]
    (tmp_path / "giga.json").write_text(json.dumps({"audios": [{"path": "r.opus", "duration": 9, "segments": said}]}))
    corpus = wf.open(tmp_path / "giga.json")
    assert corpus[0]["segments"][1] == said[1] | {"start": 2, "end": 3.5, "text": "A", "speaker": None}
    assert [(row.id, row["start"], row["text"], row["subsets"]) for row in corpus.segments()] == [
        ("r_0", 0, "A", ["{XL}"]),
        ("r_1", 2, "A", ["{XL}"]),
    ]
    other = write_jsonl(tmp_path / "m.jsonl", [{"audio": "a.wav", "duration": 9, "segments": 2, "turns": said}])
    assert len(wf.open(other, columns={"segments": "turns"}).segments()) == 2
    assert [row["segments"] for row in wf.open(other).chunks(5)] == [2, 2]
