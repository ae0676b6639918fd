"""CSV, TSV and JSON as people save them, and the other layouts that list clips."""

import csv
import gzip
import io
import json
import warnings
import zipfile

import numpy as np
import pandas
import pytest
import soundfile
from helpers import make_corpus, noise
from hypothesis import given
from hypothesis import strategies as st

import wavefeed as wf
from wavefeed.manifests import text as reading

CLEAN = [
    ("007", "a b.wav", 1.5, "NA"),
    ("1e5", "字.wav", 12.0, 'He said "no", then; left'),
    ("null", "c.wav", 0.25, ""),
]
CSV = 'id,audio,duration,text\n007,a b.wav,1.5,NA\n1e5,字.wav,12,"He said ""no"", then; left"\nnull,c.wav,0.25,\n'
TSV = (
    'id\taudio\tduration\ttext\n007\ta b.wav\t1.5\tNA\n1e5\t字.wav\t12\tHe said "no", then; left\nnull\tc.wav\t0.25\t\n'
)
SEMICOLONS = (
    'id;audio;duration;text\n007;a b.wav;1,500;NA\n1e5;字.wav;12;"He said ""no"", then; left"\nnull;c.wav;0,25;\n'
)
ROWS = [dict(zip(("id", "audio", "duration", "text"), row, strict=True)) for row in CLEAN]


def opened(tmp_path, content, name="m.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return wf.open(tmp_path / name, **options)


def listed(corpus):
    return [(row.id, row["audio"], row.duration, row["text"]) for row in corpus]


@pytest.mark.parametrize(
    ("clean", "delimiter"), [(CSV, ","), (TSV, "\t"), (SEMICOLONS, ";"), (TSV.replace("\t", "|"), "|")]
)
@pytest.mark.parametrize(
    "saved",
    [
        lambda text, d: text,
        lambda text, d: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text, d: text.replace("\n", "\r")[:-1],
        lambda text, d: "\n" + text.replace("\n", f"\n\n{d * 3}\n"),
        lambda text, d: f" ID {d} Audio Path{d}DURATION {d}Text\n" + text.partition("\n")[2],
        lambda text, d: f"Export of 2024{d * 3}\n{d * 3}\nText\n{text}",
        lambda text, d: f"sep={d}\n{text}",
        lambda text, d: text.replace(f"{d}1.5{d}", f'{d}"1,5"{d}' if d == "," else f"{d} 1,5 {d}"),
    ],
)
def test_a_table_as_people_save_it(tmp_path, caplog, clean, delimiter, saved):
    with warnings.catch_warnings(action="error"):
        assert listed(opened(tmp_path, text := saved(clean, delimiter))) == CLEAN
    assert ["the header is line 4" in message for message in caplog.messages] == [True] * text.startswith("Export")


@given(
    st.lists(st.text(st.sampled_from('ab ,;"\n\t|é\u2028\x85'), max_size=6).map(str.strip), min_size=1, max_size=4),
    st.sampled_from(",;"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_pythons_csv_writer_writes(tmp_path, texts, delimiter, quoting):
    rows = [["text", "audio", "speaker"], *([text, f"{n}.wav", "x"] for n, text in enumerate(texts))]
    csv.writer(saved := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(rows)
    assert [row["text"] for row in opened(tmp_path, saved.getvalue())] == texts


def test_other_columns_joined_files_and_names_of_ones_own(tmp_path):
    corpus = opened(
        tmp_path,
        ",Clip,Words, Speaker Id ,\n0,a.wav,x,07,\n\ufeff,Clip,Words, Speaker Id ,\n1,b.wav,y,,\n",
        columns={"audio": "Clip", "text": "Words"},
    )
    assert [(row["audio"], row["text"], row["speaker_id"], row["Speaker Id"]) for row in corpus] == [
        ("a.wav", "x", "07", "07"),
        ("b.wav", "y", None, None),
    ]
    assert listed(opened(tmp_path, gzip.compress(TSV.encode()), "m.tsv.gz")) == CLEAN
    assert [row.id for row in opened(tmp_path, "path\na.wav\n")] == ["a.wav"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('audio,text\na.wav,"Hello\nb.wav,there"\n', ":2: a quote opens here, and is still open at line 3"),
        ('audio,text\na.wav,"Hello\n', ":2: a quote opens here, and is never closed"),
        ('audio,text\na.wav,"Hello" he said\n', ":2: a quote does not end where"),
        ("audio,text\na.wav,Hello, there\n", ":2: row 'a.wav': 3 fields, where the header has 2"),
        ("audio,text,\na.wav,Hello, there\n", "3 fields, where the header has 2"),
        ("audio\ttext\tspeaker\na.wav\tHello\nthere\tx\n", ":2: .*line break"),
        ('audio,start\na.wav,"1,234"\n', "ambiguous"),
        ("audio;start\na.wav;1.234,5\n", "must be a number"),
        ("id,audio,duration\na,a.wav,3\nTotal,,3\n", ":3: row 'Total': it has neither"),
        ("audio,duration\na.wav,0:03:00:12\n", "must be a number"),
        ("audio,text,text\na.wav,b,c\n", "names a column twice"),
        ("a.wav,hello\nb.wav,text\nc.wav,more\n", "needs a header"),
        ("Title\na|x\nb|y\n", "Remove any title"),
        ("audio,text\na.wav,é\n".encode("cp1252"), ":2: .*encoding="),
        (CSV.encode("utf-16-le"), "encoding="),
    ],
)
def test_a_table_that_cannot_be_read_as_it_stands(tmp_path, content, cause):
    with pytest.raises(wf.Error, match=cause):
        opened(tmp_path, content)


def test_other_encodings_by_name(tmp_path):
    for encoding in ("utf-16", "gb18030"):
        assert listed(opened(tmp_path, TSV.encode(encoding), encoding=encoding)) == CLEAN


def test_common_voice(tmp_path):
    (tmp_path / "clips").mkdir()
    soundfile.write(tmp_path / "clips/a.mp3", noise(1), 16_000)
    (tmp_path / "clip_durations.tsv").write_text("clip\tduration[ms]\nb.mp3\t2500\na.mp3\t1008\n")
    corpus = opened(
        tmp_path, 'client_id\tpath\tsentence\tage\nx\ta.mp3\t"Open quote\t\ny\tb.mp3\tshut"\t\n', "train.tsv"
    )
    assert listed(corpus) == [("a.mp3", "a.mp3", 1.008, '"Open quote'), ("b.mp3", "b.mp3", 2.5, 'shut"')]
    assert len(corpus[0].audio()) == 16_000
    with pytest.raises(wf.Error, match=r"holds clip_durations\.tsv, train\.tsv\. Give the path"):
        wf.open(tmp_path, layouts=False)


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "document",
    [
        ROWS,
        {"annotation": ROWS},
        {"version": 1, "licences": [{"name": "x"}], "data": ROWS},
        {row["id"]: {key: row[key] for key in ("audio", "duration", "text")} for row in ROWS},
        [{key.title(): str(value).replace(".5", ",5") for key, value in row.items()} for row in ROWS],
    ],
)
def test_json_documents(tmp_path, document, indent):
    text = "\ufeff" + json.dumps(document, indent=indent, ensure_ascii=False).replace("\n", "\r\n")
    assert listed(opened(tmp_path, text, "m.json")) == CLEAN


def test_json_that_is_one_row_or_no_rows(tmp_path):
    row = ROWS[0] | {"meta": {"a": 1}, "words": [{"w": "NA"}]}
    assert listed(opened(tmp_path, json.dumps(row), "m.json")) == CLEAN[:1]
    assert listed(opened(tmp_path, json.dumps(ROWS[0], indent=1), "m.json")) == CLEAN[:1]
    assert listed(opened(tmp_path, json.dumps(row, indent=1), "m.json")) == CLEAN[:1]
    with pytest.raises(wf.Error, match="several lists of rows"):
        opened(tmp_path, json.dumps({"train": ROWS, "test": ROWS}), "m.json")


def test_fairseq_with_label_files(tmp_path):
    (tmp_path / "train.ltr").write_text("A | B C |\n\n")
    corpus = opened(tmp_path, "/data\nx/a b.flac\t16000\nb.flac\t5\n", "train.tsv")
    assert [(row.path("audio"), row["samples"], row["text"]) for row in corpus] == [
        ("/data/x/a b.flac", 16_000, "A BC"),
        ("/data/b.flac", 5, ""),
    ]
    assert opened(tmp_path, "wav\na.flac\t5\n", "dev.tsv")[0].path("audio") == f"{tmp_path}/wav/a.flac"
    (tmp_path / "train.wrd").write_text("a bc\nd\n")
    assert [(row["text"], row["ltr"]) for row in wf.open(tmp_path / "train.tsv")] == [("a bc", "A | B C |"), ("d", "")]
    for labels, cause in (("a\n", "fewer"), ("a\nb\nc\n", "more")):
        (tmp_path / "train.wrd").write_text(labels)
        with pytest.raises(wf.Error, match=rf"train\.wrd: it has {cause} lines"):
            wf.open(tmp_path / "train.tsv")


def test_fairseq_with_a_header_and_a_zip(tmp_path):
    soundfile.write(tmp_path / "a.flac", noise(0.1), 16_000)
    np.save(tmp_path / "a.npy", features := noise(0.01).reshape(20, 8))
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(tmp_path / "a.flac", "a.flac")
        archive.write(tmp_path / "a.npy", "b.npy")
        places = [
            f"all.zip:{info.header_offset + 30 + len(info.filename)}:{info.file_size}" for info in archive.infolist()
        ]
    corpus = opened(
        tmp_path, "id\taudio\tn_frames\ttgt_text\n" + "".join(f"u\t{place}\t1\tx\n" for place in places), "t.tsv"
    )
    assert np.array_equal(corpus[0].audio(), noise(0.1))
    assert np.array_equal(wf.tasks.ASR().example(corpus[1], None)["speech"].values, features)


def test_librispeechs_tree(tmp_path):
    (home := tmp_path / "dev/19/198").mkdir(parents=True)
    for n in range(3):
        soundfile.write(home / f"19-198-000{n}.flac", noise(0.1), 16_000)
    (home / "19-198.trans.txt").write_text("19-198-0001 B C\n19-198-0000 A\n")
    with pytest.raises(wf.Error, match=r"clips without text.*on_error=\"skip\""):
        wf.open(tmp_path)
    with pytest.warns(UserWarning, match=r"left out: 1, such as dev/19/198/19-198-0002"):
        assert [(row.id, row["text"], row["speaker"], row.duration) for row in wf.open(tmp_path, on_error="skip")] == [
            ("19-198-0001", "B C", "19", 0.1),
            ("19-198-0000", "A", "19", 0.1),
        ]
    (home / "19-198-0000.flac").unlink()
    with pytest.raises(wf.Error, match=r"trans\.txt:2: row '19-198-0000': no audio"):
        wf.open(tmp_path)


def test_a_folder_of_audio(tmp_path):
    (tmp_path / "x").mkdir()
    (tmp_path / "x/loop").symlink_to(tmp_path)
    for name in ("a.1.WAV", "x/b.flac", "x/._b.flac"):
        soundfile.write(tmp_path / name, noise(0.1), 16_000)
    assert [row.id for row in wf.open(tmp_path)] == ["a.1.WAV", "x/b.flac"]
    (tmp_path / "a.1.txt").write_bytes("\ufeffé\r\n".encode())
    (tmp_path / "x/b.json").write_text('{"text": "b", "speaker": 7}')
    assert [(row["text"], row["speaker"], row.duration) for row in wf.open(tmp_path)] == [
        ("é", None, 0.1),
        ("b", 7, 0.1),
    ]
    assert [(row.id, row["text"]) for row in wf.open(tmp_path / "x/*.flac")] == [("b.flac", "b")]
    (tmp_path / "metadata.csv").write_text("file_name,transcription\nx/b.flac,from the table\n")
    assert [(row["text"], row.duration) for row in wf.open(tmp_path)] == [("from the table", 0.1)]
    assert len(wf.open(tmp_path, format="folder")) == 2


def test_rows_given_in_python(tmp_path):
    frame = pandas.DataFrame(ROWS)
    for rows in (ROWS, iter(ROWS), frame, frame.to_dict("list")):
        assert listed(wf.open(rows)) == CLEAN
    clip = make_corpus(tmp_path, [0.1]).with_name("0.wav")
    kinds = [
        clip,
        clip.read_bytes(),
        {"bytes": clip.read_bytes(), "path": None},
        {"array": noise(0.1), "sampling_rate": 16_000},
    ]
    corpus = wf.open({"audio": audio, "snr": np.float32(2)} for audio in kinds)
    assert all(np.array_equal(row.audio(), noise(0.1)) and row["snr"] == 2 for row in corpus)
    for bad, cause in (
        ([], "no rows"),
        ([ROWS[0], "a.wav"], "row 2 is str"),
        (7, "not int"),
        ({"audio": "a.wav"}, "columns"),
    ):
        with pytest.raises(wf.Error, match=cause):
            wf.open(bad)


def test_globs(tmp_path):
    for name in ("b.jsonl", "a.jsonl", "[a].jsonl"):
        (tmp_path / name).write_text(json.dumps({"id": name}))
    assert [row.id for row in wf.open(tmp_path / "?.jsonl")] == ["a.jsonl", "b.jsonl"]
    assert [row.id for row in wf.open(tmp_path / "[a].jsonl")] == ["[a].jsonl"]
    with pytest.raises(wf.Error, match="none matches"):
        wf.open(tmp_path / "*.csv")


def test_limits_on_lines_and_nesting(tmp_path, monkeypatch):
    for depth in (101, 100_000):
        with pytest.raises(wf.Error, match=r":1: .*limit of 100 levels"):
            opened(tmp_path, '{"id": "a", "x": ' + "[" * depth + "]" * depth + "}", "m.jsonl")
    assert len(opened(tmp_path, '{"id": "a", "x": ' + "[" * 99 + "]" * 99 + "}", "m.jsonl")) == 1
    monkeypatch.setattr(reading, "LINE_CHARACTERS", 1000)
    with pytest.raises(wf.Error, match=":2: this line is past the limit"):
        opened(tmp_path, "audio,text\na.wav," + "x" * 3_000_000)


@pytest.mark.parametrize("content", [CSV, TSV, json.dumps({"annotation": ROWS}), "\n".join(map(json.dumps, ROWS))])
def test_damage_gives_rows_or_our_error(tmp_path, content):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(60):
        data = bytearray(content.encode())
        for place in rng.integers(len(data), size=3):
            data[place] = rng.choice(list(b'",;|\t\n{}[]:\0\xff\\1'))
        try:
            with warnings.catch_warnings(action="ignore"):
                assert len(opened(tmp_path, bytes(data), "m.txt"))
        except wf.Error:
            refused += 1
    assert refused > 20
