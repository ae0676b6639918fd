"""Arrow's parser gives exactly what Python's does, or stands aside."""

import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

from hypothesis import example, given, settings
from hypothesis import strategies as st

import wavefeed as wf
from wavefeed.manifests import text as reading
from wavefeed.manifests.formats import jsonl
from wavefeed.tables.field import ROOT

FIRST = (
    '{"id": "a", "audio": "x/a.wav", "text": "t", "duration": 1.5, "offset": 1, "n": 1, "f": 0.5, "s": "", "z": null}'
)
VALUES = [
    '"2024-01-02"',
    '""',
    '"007"',
    '"é\\u00e9\\ud83d\\ude00\\u0000"',
    '"\\udc00"',
    '"\\ud800"',
    '"a\tb"',
    "null",
    "true",
]
VALUES += ["7", "-0", "1e5", "1.50", "0.1234567890123456789", "9007199254740993", "1" + "0" * 30, "1e400", "NaN", "Inf"]
VALUES += ["-Infinity", "01", "[1]", '{"a": {}}', "[" * 5000 + "]" * 5000, "-1"]
pairs = st.tuples(
    st.sampled_from(["id", "audio", "text", "duration", "offset", "n", "f", "s", "z", "new"]), st.sampled_from(VALUES)
)
objects = st.lists(pairs, max_size=2).map(lambda found: "{" + ", ".join(f'"{k}": {v}' for k, v in found) + "}")
lines = objects | objects | st.sampled_from(["", "{} {}", '{"id":', '"b"}', '{"n": {}', "}", "null", " {}", "{},"])


def read(text):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        (path := Path(folder, "m.jsonl")).write_text(text, encoding="utf-8")
        (table,) = wf.open(path, on_error="skip").view.tables
        cells = [
            {name: table.column(name).at(row) for name in table.fields if name != ROOT} for row in range(table.size)
        ]
        return repr(cells).replace("-0.0", "0.0"), [
            str(fault).replace(folder, "") for fault in table.origin.summary.problems
        ]


@settings(max_examples=400)
@given(st.lists(lines, min_size=1, max_size=3))
@example(['{"id": 7}', '{"id": 1.50}'])
def test_both_parsers_agree(later):
    text = "\n".join([FIRST, *later])
    with patch.object(reading, "_PASSAGE_BYTES", len(FIRST)):
        fast = read(text)
        with patch.object(jsonl, "parsed_by_arrow", lambda *_: None):
            assert fast == read(text)


def test_arrow_takes_plain_lines_with_any_line_ends():
    with (
        patch.object(reading, "_PASSAGE_BYTES", len(FIRST)),
        patch.object(jsonl, "chunk_of", wraps=jsonl.chunk_of) as slow,
    ):
        read("\r\n".join([FIRST] * 20))
    assert slow.call_count == 1
