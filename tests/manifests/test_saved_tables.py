"""Tables as people, spreadsheets and other toolkits save them."""

import csv
import datetime
import json
import sys
import unicodedata

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import logged, run_wavefeed, write_jsonl
from imitations import sound, write

import wavefeed as wf

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TEXTS = ["Le thé, enfin.", 'She said "no"', "one line\nand another", "007"]
ROWS = [["audio", "text", "speaker"], *([f"{n}.wav", text, "ada"] for n, text in enumerate(TEXTS))]


def save_csv(path, rows, encoding="utf-8", **options):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **options).writerows(rows)
    return path


def save_workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def texts_of(path):
    return [row["text"] for row in wf.open(path)]


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("width", [2, 3])
def test_what_a_csv_writer_saves(tmp_path, delimiter, encoding, width):
    assert texts_of(save_csv(tmp_path / "m.txt", [row[:width] for row in ROWS], encoding, delimiter=delimiter)) == TEXTS


def test_quotes_between_tabs(tmp_path):
    of_excel = write(tmp_path / "a.tsv", "audio\ttext", 'a.wav\t"Tea, please."', "b.wav\tYes.")
    assert texts_of(of_excel) == ["Tea, please.", "Yes."]
    spoken = ['"Tea, please."', "Yes, do.", '"Never closed', 'closed later"']
    assert texts_of(write(tmp_path / "b.tsv", "audio\ttext", *(f"a.wav\t{text}" for text in spoken))) == spoken


def test_a_workbook(tmp_path):
    assert texts_of(save_workbook(tmp_path / "a.xlsx", [["Notes"]], ROWS)) == TEXTS
    timed = [["file", "start", "end", "snr"], ["a.wav", datetime.time(0, 1, 2, 500_000), 64, 0.1 + 0.2]]
    (row,) = wf.open(save_workbook(tmp_path / "b.xlsx", timed))
    assert (row["start"], row.duration, row["snr"]) == (62.5, 1.5, 0.3)


@pytest.mark.parametrize(
    ("sheets", "cause"),
    [
        ([ROWS, ROWS], "each hold a table"),
        ([[ROWS[0], ["a.wav", "=A1"]]], "B2 has no stored result"),
        ([[ROWS[0], ["a.wav", "#NAME?"]]], "B2 shows #NAME"),
    ],
)
def test_a_workbook_that_is_unclear(tmp_path, sheets, cause):
    with pytest.raises(wf.Error, match=cause):
        wf.open(save_workbook(tmp_path / "a.xlsx", *sheets))


def test_a_workbook_that_cannot_be_read(tmp_path, monkeypatch):
    for name, cause in ("a.xlsx", "not an Excel workbook"), ("a.xls", r"Save it as \.xlsx or as CSV"):
        with pytest.raises(wf.Error, match=cause):
            wf.open(write(tmp_path / name, "text"))
    path = save_workbook(tmp_path / "b.xlsx", ROWS)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(wf.Error, match=r"wavefeed\[excel\]"):
        wf.open(path)


def test_a_row_of_totals_is_no_clip(tmp_path):
    with pytest.raises(wf.Error, match=r"m\.csv:3: .*If it is a total"):
        wf.open(write(tmp_path / "m.csv", "audio,duration,text", "a.wav,2,total", "Total,2,"))


@pytest.mark.parametrize(
    ("typed", "seconds"), [("00:01:02.500", 62.5), ("1:02", 62), ("1:00:00", 3600), ('"0:01,5"', 1.5)]
)
def test_clock_times(tmp_path, typed, seconds):
    assert wf.open(write(tmp_path / "m.csv", "audio,start,duration", f"a.wav,{typed},1"))[0]["start"] == seconds


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("clips/a.wav", r"clips\a.wav"),
        ("clips/a.wav", r"D:\Data\corpus\clips\a.wav"),
        (" a.wav", " a.wav"),
        (unicodedata.normalize("NFD", "é.wav"), "é.wav"),
    ],
)
def test_a_path_leads_to_its_file_also_after_storing(tmp_path, name, written):
    samples = sound(tmp_path / "in" / name, 0)
    corpus = wf.open(write(tmp_path / "in/m.csv", "audio,text", f"{written},tea"))
    corpus.save(tmp_path / "saved.jsonl")
    wf.pack(corpus, tmp_path / "packed", workers=0)
    for one in corpus, wf.open(tmp_path / "saved.jsonl"), wf.open(tmp_path / "packed"):
        assert (one[0].audio() == samples).all()


def test_a_table_between_bars_that_excel_saved(tmp_path):
    texts = [f"Sentence {n}" + ", again" * (n % 3) for n in range(9)]
    lines = [f"a{n}|{text}" for n, text in enumerate(texts)]
    assert texts_of(save_csv(tmp_path / "a.csv", [[line] for line in lines])) == texts
    assert texts_of(save_csv(tmp_path / "b.csv", [[*line.split(","), "", ""][:3] for line in lines])) == texts


@pytest.mark.parametrize("form", ["{n}|{speaker}|{text}", "{n}|{text}|{speaker}"])
@pytest.mark.parametrize("speakers", [["ada", "bo"], ["说话人一", "Zoë Smith"], ["0", "1"]])
def test_the_speaker_between_bars(tmp_path, form, speakers):
    rows = [{"speaker": speakers[n % 2], "text": f"This is sentence {n}."} for n in range(6)]
    corpus = wf.open(write(tmp_path / "metadata.csv", *(form.format(n=n, **row) for n, row in enumerate(rows))))
    assert [{name: row[name] for name in rows[0]} for row in corpus] == rows


def test_spoken_digits_between_bars_have_no_speaker(tmp_path):
    lines = (f"{n}|{n % 2}|{['zero', 'one'][n % 2]}" for n in range(20))
    assert texts_of(write(tmp_path / "metadata.csv", *lines)) == ["zero", "one"] * 10


def test_audioset(tmp_path):
    samples = sound(tmp_path / "audio/Y--PJ.wav", 0)
    head = [
        "# Segments csv created Sun Mar  5 2017",
        "# num_ytids=2, num_segs=2",
        "# YTID, start_seconds, end_seconds, positive_labels",
    ]
    path = write(
        tmp_path / "eval_segments.csv", *head, '--PJ, 30.000, 40.000, "/m/09x0r,/t/dd1"', 'gone, 0.000, 10.000, "/m/1"'
    )
    with logged("not found are left out: 1"):
        (row,) = wf.open(path)
    assert (row.id, row["labels"], row["split"]) == ("--PJ", ["/m/09x0r", "/t/dd1"], "eval")
    assert (row.audio() == samples).all()


def test_covosts_own_training_split(tmp_path):
    marks = ["train", "train_covost", "dev", "test", "test_covost"]
    write(tmp_path / "validated.tsv", "client_id\tpath\tsentence", *(f"c\t{mark}.mp3\tSatz" for mark in marks))
    path = write(
        tmp_path / "covost_v2.de_en.tsv", "path\ttranslation\tsplit", *(f"{mark}.mp3\tText\t{mark}" for mark in marks)
    )
    assert [row.id for row in wf.open(path, split="train")] == ["train.mp3", "train_covost.mp3"]
    assert [row.id for row in wf.open(path, split="test")] == ["test.mp3"]


def test_cosyvoices_parquet_that_is_called_a_tar(tmp_path):
    samples = sound(tmp_path / "a.wav", 0)
    row = {
        "utt": "u",
        "wav": "/gone/a.wav",
        "audio_data": (tmp_path / "a.wav").read_bytes(),
        "text": "tea",
        "spk": "ada",
    }
    pq.write_table(pa.Table.from_pylist([row]), shard := tmp_path / "parquet_000000000.tar")
    for path in shard, write(tmp_path / "data.list", shard):
        (found,) = wf.open(path)
        assert (found.id, found["text"], found["speaker"], found.audio().tolist()) == (
            "u",
            "tea",
            "ada",
            samples.tolist(),
        )


def test_label_studios_regions(tmp_path):
    sound(tmp_path / "a.wav", 0, 4)
    regions = [{"start": n, "end": n + 0.5, "channel": 0, "labels": ["Speech"]} for n in (1, 2)]
    rows = [
        ["audio", "labels", "transcription"],
        ["a.wav", json.dumps(regions), json.dumps(["one", "two"])],
        ["a.wav", json.dumps(regions[:1]), "three"],
    ]
    corpus = wf.open(save_csv(tmp_path / "a.csv", rows))
    assert [(row["start"], row["text"]) for row in corpus.segments()] == [(1, "one"), (2, "two"), (1, "three")]
    with pytest.raises(wf.Error, match="2 regions and 1 in its transcription"):
        wf.open(save_csv(tmp_path / "b.csv", [rows[0], [*rows[1][:2], "one"]]))


@pytest.mark.system
def test_ls_escapes_what_its_output_cannot_encode(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    result = run_wavefeed("ls", write_jsonl(tmp_path / "m.jsonl", [{"audio": "a.wav", "duration": 1, "text": "雨"}]))
    assert r"\u96e8" in result.stdout


def test_a_repeated_header_between_bars_is_no_row(tmp_path):
    (tmp_path / "m.csv").write_text("audio|text\na.wav|one\n\ufeffaudio|text\nb.wav|two\n")
    assert [row["text"] for row in wf.open(tmp_path / "m.csv")] == ["one", "two"]
