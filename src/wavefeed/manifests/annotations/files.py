"""From annotation files to what they say. A suffix says which files to look at, and the content says what each is."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from wavefeed.manifests.annotations import nist
from wavefeed.manifests.annotations.segment import SEGMENTS, Ambiguous, BadLine, Timelines, letters_of
from wavefeed.manifests.annotations.subtitles import READERS, format_by_content
from wavefeed.manifests.annotations.textgrid import read_textgrid
from wavefeed.manifests.annotations.timed_lines import read_timed_lines
from wavefeed.manifests.annotations.whisper_json import segments_in_json
from wavefeed.text_decoding import NotText, decoded

SUFFIXES = ("textgrid", *READERS, "aud", *nist.FORMATS)
"""Those of files that are always annotations, in lower case, the preferred one first."""
TABLES = ("tsv", "csv")
TEXTS = ("txt", "lab", "text", "transcript", "normalized.txt")  # the preferred one first
"""Files with these suffixes, and tables, are annotations if their lines have times."""
UNREAD = ("eaf", "trs", "cha", "exb", "ttml", "dfxp", "srv1", "srv2", "srv3", "lrc", "smi", "scc", "stl", "sub", "docx")
"""Those of annotations that are not read, and that an error names."""
REGIONS = "uem"
"""The one that holds no segments, and goes with any of the others."""
_PREFERRED = ("json", *SUFFIXES, *TABLES, *TEXTS)
_TAG = re.compile(r"[a-z]{2,3}([-_]\w+)*")  # a language before the suffix, as in talk.en-US.vtt


class Reading(NamedTuple):
    """The settings of `wavefeed.open` that say how an annotation file is read."""

    encoding: str
    time_rate: float = 1.0
    tier: str | None = None


def format_of(name: str) -> str:
    """Return a file's last suffix in lower case, without its dot."""
    return name.rpartition(".")[2].lower()


def is_annotation(name: str) -> bool:
    return format_of(name) in SUFFIXES


def may_have_times(name: str) -> bool:
    """Return whether a file's suffix is one that annotations can have."""
    return format_of(name) in _PREFERRED


def splits_of(name: str) -> Iterable[tuple[str, str]]:
    """Yield each way to take an annotation file's name for that of a recording and an ending, such as "en.vtt"."""
    stem, _, suffix = name.rpartition(".")
    yield stem, suffix
    shorter, _, tag = stem.rpartition(".")
    if _TAG.fullmatch(tag):
        yield shorter, f"{tag}.{suffix}"


def timelines_in(content: bytes, format: str, reading: Reading) -> Timelines | None:
    """Return what a file about one recording says, or None if it is text, a table or JSON without times."""
    text = _decoded(content, reading.encoding)
    if format in nist.FORMATS:
        return _of_one_recording(text, format)
    if format != "json":
        return timelines_of_text(text, format, reading)
    try:
        segments = segments_in_json(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise BadLine(getattr(error, "lineno", 1), f"bad JSON: {getattr(error, 'msg', error)}. Correct it.") from None
    return None if segments is None else {SEGMENTS: segments}


def timelines_of_text(text: str, format: str, reading: Reading) -> Timelines | None:
    if format == "textgrid" or text.startswith('File type = "ooTextFile'):
        return read_textgrid(text, reading.tier)
    format = format_by_content(text) or format
    if format in READERS:
        return READERS[format](text)
    return read_timed_lines(text, format, reading.time_rate, reading.tier)


def records_in(content: bytes, format: str, encoding: str) -> Iterator[nist.Record | BadLine]:
    """Yield the records of a file in one of NIST's formats."""
    return nist.records_in(_decoded(content, encoding), format)


def in_preferred_order(endings: Iterable[str]) -> list[str]:
    """Return the endings of a recording's files that may give its segments. Any without a language rule out others."""
    ordered = sorted(endings, key=lambda ending: (_PREFERRED.index(format_of(ending)), ending))
    return [ending for ending in ordered if "." not in ending] or ordered


def agreed(by_ending: Mapping[str, Timelines]) -> Timelines:
    """Return the first of several files of one recording that has text. All that have text must have the same."""
    spoken = {ending: letters for ending, found in by_ending.items() if (letters := letters_of(found[SEGMENTS]))}
    if len(set(spoken.values())) > 1:
        raise Ambiguous(
            f"its files {', '.join(f'.{ending}' for ending in spoken)} have different texts. Pass "
            f"annotations='.{next(iter(spoken))}' or another of these, or columns={{'segments': None}} for none."
        )
    return by_ending[next(iter(spoken or by_ending))] if by_ending else {}


def _of_one_recording(text: str, format: str) -> Timelines:
    """A file that is named after its recording may call that anything in its lines."""
    records = []
    for record in nist.records_in(text, format):
        if isinstance(record, BadLine):
            raise record
        records.append(record)
    if len({record.recording for record in records}) > 1:
        raise BadLine(1, "it covers several recordings. Give its path as annotations=, in place of this name.")
    return next(iter(nist.timelines_by_recording(records).values()), {SEGMENTS: []})


def _decoded(content: bytes, encoding: str) -> str:
    try:
        return decoded(content, encoding)
    except NotText as error:
        raise BadLine(error.line, str(error)) from None
