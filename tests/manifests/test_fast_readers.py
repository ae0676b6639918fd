"""Tables and JSON documents give the same rows, however their text falls into passages."""

import csv
import json
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wavefeed as wf
from wavefeed.manifests import text as reading
from wavefeed.manifests.formats import delimited

FIELDS = [
    "a",
    "b c",
    "",
    " ",
    " x\u3000",
    '"q"',
    '"a,b"',
    '" pad"',
    '"say ""hi"""',
    'mid"dle',
    '"open',
    "text",
    "\x1cz",
    '"two\nlines"',
    "NA",
]


def read(text, name, passage_characters=1 << 21):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        (path := Path(folder, name)).write_text(text, encoding="utf-8")
        try:
            with patch.object(reading, "_PASSAGE_BYTES", passage_characters):
                corpus = wf.open(path, on_error="skip")
        except wf.Error as error:
            return str(error).replace(folder, "")
        (table,) = corpus.view.tables
        rows = [
            (table.place(row.index).line, {name: row[name] for name in row if name != "duration"}) for row in corpus
        ]
        return rows, [str(fault).replace(folder, "") for fault in table.origin.summary.problems]


@settings(max_examples=150)
@given(
    st.lists(
        st.lists(st.sampled_from(FIELDS), min_size=3, max_size=3) | st.lists(st.sampled_from(FIELDS), max_size=4),
        max_size=3,
    ),
    st.sampled_from(",;\t"),
)
def test_arrow_reads_a_table_as_python_does(rows, delimiter):
    text = "\n".join(map(delimiter.join, [["id", "text", "note"], ["first", "row", ""], *rows]))
    fast = read(text, "m.csv", 4)
    with patch.object(delimited, "simple_columns", lambda *given, **options: None):
        assert fast == read(text, "m.csv")


def test_arrow_takes_what_a_csv_writer_usually_writes(tmp_path):
    rows = [["id", "text"], ["a", 'She said, "no".'], ["b", "plain"]]
    with (tmp_path / "m.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    with patch.object(delimited, "_columns", None):
        assert [[row.id, row["text"]] for row in wf.open(tmp_path / "m.csv")] == rows[1:]


ROWS = [
    {"id": f"r{n}", "audio": "a.wav", "text": 'é"\\' * 30 * n, "n": 12345.678e10, "more": [None, True]}
    for n in range(4)
]


@pytest.mark.parametrize("size", [1, 7, 100])
@pytest.mark.parametrize(
    "document", [ROWS, {"v": 1234567, "other": [{"x": 1}], "audios": ROWS, "z": []}, {row["id"]: row for row in ROWS}]
)
def test_a_json_document_is_read_in_pieces(document, size):
    text = json.dumps(document, indent=1)
    rows, _ = read(text, "m.json", size)
    assert [row for _, row in rows] == ROWS
    assert [text.split("\n")[line].strip() for line, _ in rows] == [f'"id": "{row["id"]}",' for row in ROWS]
    broken = text.replace('"r2",', '"r2" oops')
    assert read(broken, "m.json", size) == read(broken, "m.json")
    assert f":{text[: text.index('r2' + chr(34) + ',')].count(chr(10)) + 1}: bad JSON" in read(broken, "m.json")
