"""Reading annotation files. The suffix decides which files are read, and the content decides their format."""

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
"""The lower-case suffixes of files that are always annotations, the preferred one first."""
TABLES = ("tsv", "csv")
TEXTS = ("txt", "lab", "text", "transcript", "normalized.txt")  # the preferred one first
"""Files with these suffixes, and those in `TABLES`, are annotations if their lines have times."""
UNREAD = ("eaf", "trs", "cha", "exb", "ttml", "dfxp", "srv1", "srv2", "srv3", "lrc", "smi", "scc", "stl", "sub", "docx")
"""The suffixes of annotation formats that are not supported. The error for missing text names such a file."""
REGIONS = "uem"
"""The suffix of the one format that holds no segments. It can be combined with any other format."""
_PREFERRED = ("json", *SUFFIXES, *TABLES, *TEXTS)
_TAG = re.compile(r"[a-z]{2,3}([-_]\w+)*")  # a language before the suffix, as in talk.en-US.vtt


class AnnotationOptions(NamedTuple):
    """The options of `wavefeed.open` that say how an annotation file is read."""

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


def stems_and_endings(name: str) -> Iterable[tuple[str, str]]:
    """Yield each way to split a file's name into a recording's name and an ending, such as "vtt" or "en.vtt"."""
    stem, _, suffix = name.rpartition(".")
    yield stem, suffix
    shorter, _, tag = stem.rpartition(".")
    if _TAG.fullmatch(tag):
        yield shorter, f"{tag}.{suffix}"


def timelines_in(content: bytes, format: str, options: AnnotationOptions) -> Timelines | None:
    """Return the timelines in a file about one recording, or None for text, a table or JSON without times."""
    text = _decoded(content, options.encoding)
    if format in nist.FORMATS:
        return _of_one_recording(text, format)
    if format != "json":
        return timelines_of_text(text, format, options)
    try:
        segments = segments_in_json(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise BadLine(getattr(error, "lineno", 1), f"bad JSON: {getattr(error, 'msg', error)}. Correct it.") from None
    return None if segments is None else {SEGMENTS: segments}


def timelines_of_text(text: str, format: str, options: AnnotationOptions) -> Timelines | None:
    if format == "textgrid" or text.startswith('File type = "ooTextFile'):
        return read_textgrid(text, options.tier)
    format = format_by_content(text) or format
    if format in READERS:
        return READERS[format](text)
    return read_timed_lines(text, format, options.time_rate, options.tier)


def records_in(content: bytes, format: str, encoding: str) -> Iterator[nist.Record | BadLine]:
    """Yield the records of a file in one of NIST's formats."""
    return nist.records_in(_decoded(content, encoding), format)


def in_preferred_order(endings: Iterable[str]) -> list[str]:
    """Sort a recording's file endings by preference. If any ending has no language tag, drop those that have one."""
    ordered = sorted(endings, key=lambda ending: (_PREFERRED.index(format_of(ending)), ending))
    return [ending for ending in ordered if "." not in ending] or ordered


def first_if_consistent(by_ending: Mapping[str, Timelines]) -> Timelines:
    """Return the timelines of a recording's first file that has text. Raise `Ambiguous` if the texts differ."""
    texts = {ending: letters for ending, found in by_ending.items() if (letters := letters_of(found[SEGMENTS]))}
    if len(set(texts.values())) > 1:
        raise Ambiguous(
            f"its files {', '.join(f'.{ending}' for ending in texts)} have different texts. Pass "
            f'annotations=".{next(iter(texts))}" or another of these endings. '
            "To read none of them, pass columns={'segments': None}."
        )
    return by_ending[next(iter(texts or by_ending))] if by_ending else {}


def _of_one_recording(text: str, format: str) -> Timelines:
    """Read a NIST file that is named after its recording. Its lines may use any one name for the recording."""
    records = []
    for record in nist.records_in(text, format):
        if isinstance(record, BadLine):
            raise record
        records.append(record)
    if len({record.recording for record in records}) > 1:
        raise BadLine(1, "this file is named after one recording, but covers several. Pass its path as annotations=.")
    return next(iter(nist.timelines_by_recording(records).values()), {SEGMENTS: []})


def _decoded(content: bytes, encoding: str) -> str:
    try:
        return decoded(content, encoding)
    except NotText as error:
        raise BadLine(error.line, str(error)) from None
