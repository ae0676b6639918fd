import gzip
import json

import pytest
from helpers import write_jsonl

import wavefeed as wf
from wavefeed.manifests.chunk import CHUNK_ROWS

LINES = '{"id": "a", "audio": "a.wav", "duration": 1.5, "text": "größe 大"}\n{"id": "b", "audio": "b.wav", "duration": 2, "text": ""}\n'  # noqa: E501
ROWS = [("a", "a.wav", "größe 大"), ("b", "b.wav", "")]


def listed(path, **options):
    return [(row.id, row["audio"], row.get("text")) for row in wf.open(path, **options)]


def opened(tmp_path, content, name="train.jsonl", **options):
    (tmp_path / name).write_text(content)
    return wf.open(tmp_path / name, **options)


@pytest.mark.parametrize(
    "names",
    [("id", "audio", "text"), ("key", "source", "target"), ("key", "wav", "txt"), ("ID", "Audio Filepath", " Text ")],
)
def test_usual_column_names(tmp_path, names):
    path = write_jsonl(tmp_path / "data.list", [dict(zip(names, row, strict=True)) for row in ROWS])
    assert listed(path) == ROWS
    assert tuple(wf.open(path)[0][name] for name in names) == ROWS[0]


@pytest.mark.parametrize(
    "saved",
    [
        LINES.encode("utf-8-sig"),
        LINES.replace("\n", "\r\n").encode(),
        LINES.replace("\n", "\r").encode(),
        ("\n \n" + LINES.replace("\n", " \n\n")).encode(),
        LINES.rstrip().replace("1.5", '"1.5"').encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, saved):
    (tmp_path / "train.jsonl").write_bytes(saved)
    assert listed(tmp_path / "train.jsonl") == ROWS
    assert wf.open(tmp_path / "train.jsonl").durations.tolist() == [1.5, 2.0]


def test_gzip(tmp_path):
    path = tmp_path / "train.jsonl.gz"
    path.write_bytes(gzip.compress(LINES.encode()))
    assert listed(path) == ROWS
    path.write_bytes(gzip.compress(LINES.encode())[:-12])
    with pytest.raises(wf.Error, match="gzip data is damaged"):
        wf.open(path)


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16-le"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    (tmp_path / "train.jsonl").write_bytes(LINES.encode(encoding))
    with pytest.raises(wf.Error, match=r"train\.jsonl:1: .*encoding="):
        wf.open(tmp_path / "train.jsonl")
    assert listed(tmp_path / "train.jsonl", encoding=encoding) == ROWS


def test_a_bad_byte_is_found_on_its_line(tmp_path):
    (tmp_path / "train.jsonl").write_bytes(LINES.encode() * 500 + b'{"text": "caf\xe9"}\n')
    with pytest.raises(wf.Error, match=r"train\.jsonl:1001: "):
        wf.open(tmp_path / "train.jsonl")


def test_ids_and_transcripts_stay_as_typed(tmp_path):
    typed = ['"007"', "1e5", '"NA"', '"null"', '"2024-01-02"', "1.50", "12", '" a\\u2028b "']
    corpus = opened(tmp_path, "".join(f'{{"id": {value}, "text": {value}}}\n' for value in typed))
    expected = ["007", "1e5", "NA", "null", "2024-01-02", "1.50", "12", " a\u2028b "]
    assert [(row.id, row["text"]) for row in corpus] == list(zip(expected, expected, strict=True))


def test_a_column_may_appear_or_change_type_late(tmp_path):
    early = {"audio": "a.wav", "duration": 1, "score": 1, "tag": 1, "big": 2**60 + 1, "gone": "x"}
    late = {"wav": "b.wav", "duration": 1.5, "score": 0.5, "tag": "one", "big": 0.5, "new": {"a": [1]}, "text": "t"}
    corpus = wf.open(write_jsonl(tmp_path / "train.jsonl", [early] * CHUNK_ROWS + [late]))
    assert dict(corpus[0]) == early | {"id": "a.wav", "new": None, "text": None}
    late["audio"] = late["id"] = late.pop("wav")
    assert dict(corpus[-1]) == late | {"gone": None}


def test_other_columns_come_back_unchanged(tmp_path):
    values = [{"a": 1}, {"b": [1, "x", None]}, "text", 2**70, True, [], None, 1.5]
    corpus = wf.open(write_jsonl(tmp_path / "train.jsonl", [{"audio": "a.wav", "meta": value} for value in values]))
    assert json.dumps([row["meta"] for row in corpus]) == json.dumps(values)


def test_a_rival_column_never_stands_in(tmp_path):
    rows = [
        {"audio_path": "a.wav", "source": "libri", "text": "one", "target": "eins"},
        {"audio_path": "b.wav", "source": "libri", "target": "zwei"},
    ]
    path = write_jsonl(tmp_path / "train.jsonl", rows)
    assert listed(path) == [("a.wav", "a.wav", "one"), ("b.wav", "b.wav", None)]
    assert wf.open(path)[1]["source"] == "libri"
    chosen = wf.open(path, columns={"text": "target"})[0]
    assert (chosen["text"], chosen["original_text"]) == ("eins", "one")


def test_rivals_that_meet_late_are_ambiguous(tmp_path):
    rows = [{"wav": "a.wav", "txt": "x"}] * CHUNK_ROWS + [{"wav": "a.wav", "txt": "x", "text": "y"}]
    with pytest.raises(wf.Error, match=f":{CHUNK_ROWS + 1}: both 'txt' and 'text' could be the text"):
        wf.open(write_jsonl(tmp_path / "train.jsonl", rows))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"id": "c", "audio": ', "bad JSON line"),
        ('{"id": "c"} {"id": "d"}', "More follows"),
        ("[1, 2]", "not an object"),
        ("[" * 100_000, "bad JSON line"),
        *(
            (f'{{"id": "c", "duration": {v}}}', "row 'c': 'duration' is")
            for v in ('"1,500"', "-1", "NaN", "true", "[1]")
        ),
        ('{"id": "c", "text": ["x"]}', "row 'c': 'text' is .* must be text"),
        ('{"id": "c", "audio": {"path": "x"}}', "row 'c': 'audio' is"),
        ('{"id": "c", "channel": 0.5}', "row 'c': 'channel' is 0.5"),
        ('{"id": "c", "start": 2, "end": 1}', "row 'c': 'end' is 1.* after the start"),
        ('{"id": "c", "start": 1, "end": 2, "duration": 5}', "row 'c': .* disagrees"),
        ('{"id": "c", "text": "\\ud800"}', ".*half of a character"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(wf.Error, match=rf"train\.jsonl:4: .*{cause}"):
        opened(tmp_path, f"{LINES}\n{line}\n")


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("\n", {}, "is empty"),
        ("a,b\n", {}, "pass format="),
        ("\n", {"format": "jsonl"}, "has no rows"),
        (LINES, {"format": "xml"}, "format must be one of"),
        (LINES, {"encoding": "klingon"}, "not an encoding"),
        (LINES, {"columns": {"audio": "clip"}}, "names 'clip' as the audio"),
        (LINES, {"columns": {"clip": "audio"}}, "a key of columns"),
        (LINES, {"root": "no/such/folder"}, "not a folder"),
    ],
)
def test_what_cannot_be_opened(tmp_path, content, options, cause):
    with pytest.raises(wf.Error, match=cause):
        opened(tmp_path, content, "list", **options)


def test_kaldi_joins_text_by_id(tmp_path):
    (tmp_path / "wav.scp").write_text("007 my clips/a b.wav\nb\tb.wav\nc  c.wav\n")
    (tmp_path / "text").write_text("b\n007 one  two\nd spare\ne spare\n")
    for _ in range(2):  # the second time from the cache
        with pytest.raises(wf.Error, match=r"text without audio in wav.scp, such as d\..*on_error=\"skip\""):
            wf.open(tmp_path)
        with pytest.warns(UserWarning, match="are left out: 2, such as d"):
            assert listed(tmp_path, on_error="skip") == [
                ("007", "my clips/a b.wav", "one  two"),
                ("b", "b.wav", ""),
                ("c", "c.wav", None),
            ]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"wav.scp": "a a.wav\nb\n"}, r"wav\.scp:2: row 'b': no audio"),
        ({"wav.scp": "a a.wav\na b.wav\n"}, r"wav\.scp:2: row 'a': an earlier line"),
        ({"wav.scp": "a a.wav\n", "text": "a x\na y\n"}, "text:2: row 'a': an earlier line"),
        ({"wav.scp": "a a.wav\n", "segments": "s b 0 1\n"}, "segments:1: row 's': wav.scp has no recording 'b'"),
        ({"wav.scp": "a a.wav\n", "segments": "s a 0 1\nt a 2 1\n"}, "segments:2: row 't'.*after the start"),
        ({"wav.scp": "a a.wav\n", "segments": "s a 0\n"}, "segments:1: row 's': a line must have"),
        ({"text": "a x\n"}, r"holds no wav\.scp"),
    ],
)
def test_kaldi_faults(tmp_path, files, cause):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(wf.Error, match=cause):
        wf.open(tmp_path)


def test_ljspeech_is_unquoted_and_normalised(tmp_path):
    corpus = opened(tmp_path, '007|"In 1455|"In fourteen fifty-five\n||\nb|NA|\n', "metadata.csv")
    assert listed(tmp_path) == [("007", "wavs/007.wav", '"In fourteen fifty-five'), ("b", "wavs/b.wav", "NA")]
    assert corpus[0]["raw_text"] == '"In 1455'


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ('a|"Yes."\n', ("a", "wavs/a.wav", '"Yes."')),
        ('a|"the ""Bible"" of 1455"\n', ("a", "wavs/a.wav", 'the "Bible" of 1455')),
        ('"id"|"text"\n"a"|"hello"\n', ("a", "wavs/a.wav", "hello")),
        ("a|text\n", ("a", "wavs/a.wav", "text")),
        ("clips/a.flac|7|hello\n", ("clips/a.flac", "clips/a.flac", "hello")),
        ("ID | Text | Speaker\na|hello|x\n", ("a", "wavs/a.wav", "hello")),
        ("speaker|audio_file|text\nx|a.mp3|hello\n", ("a.mp3", "a.mp3", "hello")),
    ],
)
def test_ljspeech_relatives(tmp_path, content, row):
    (tmp_path / "metadata.csv").write_text(content)
    assert listed(tmp_path) == [row]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a|x|x\nb|x|y|z\n", r"metadata\.csv:2: row 'b': 4 fields"),
        ("a|x|y|z\n", "2 or 3 fields"),
        ("".join(f"{n}|text {n}|{'Zoë ' * 20}\n" for n in range(9)), "repeats as a speaker's name"),
    ],
)
def test_ljspeech_faults(tmp_path, content, cause):
    with pytest.raises(wf.Error, match=cause):
        opened(tmp_path, content, "metadata.csv")


@pytest.mark.parametrize(
    ("name", "audio", "text"),
    [
        ("funasr/train.jsonl", "source", "target"),
        ("sensevoice/data/train_example.jsonl", "source", "target"),
        ("nemo/an4_val.json", "audio_filepath", "text"),
        ("wenet/test/resources/dataset/data.list", "wav", "txt"),
    ],
)
def test_published_json_lines(samples, name, audio, text):
    expected = [json.loads(line) for line in (samples / name).read_text().splitlines()]
    assert listed(samples / name) == [(row.get("key", row[audio]), row[audio], row[text]) for row in expected]
    corpus = wf.open(samples / name)
    assert [{key: row[key] for key in same} for row, same in zip(corpus, expected, strict=True)] == expected


def test_published_kaldi_files_match_their_json_lines(samples):
    wenet = samples / "wenet/test/resources/dataset"
    assert listed(wenet) == listed(wenet / "data.list")
    assert listed(samples / "funasr/train_wav.scp") == listed(samples / "funasr/train.jsonl")
    assert wf.open(wenet, root=samples / "wenet").durations == pytest.approx([4.281, 8.73])


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array(tmp_path, indent):
    rows = [{"id": 7, "caption": ["a ]", "b"], "meta": {"clips": [1, 2]}}, {"id": "x", "caption": "c", "meta": None}]
    corpus = opened(tmp_path, "\ufeff\n" + json.dumps(rows, indent=indent), "data.json")
    assert [(row.id, row["caption"], row["meta"]) for row in corpus] == [
        (str(r["id"]), r["caption"], r["meta"]) for r in rows
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[\n{"id": "a"},\n\n{"id": "b", "duration": "x"}\n]', ":4: row 'b'"),
        ('[\n{"id": "a"}\n\n{"id": "b"}]', ":4: bad JSON: Expecting ','"),
        ('[{"id": "a"},\n{"id": ', ":2: bad JSON"),
        ('[{"id": "a"}]\n[{"id": "b"}]', ":2: bad JSON: More follows"),
        ('[{"id": "a"}, 5]', "not an object"),
        ("[]", "has no rows"),
    ],
)
def test_json_array_faults(tmp_path, content, cause):
    with pytest.raises(wf.Error, match=cause):
        opened(tmp_path, content, "data.json")
