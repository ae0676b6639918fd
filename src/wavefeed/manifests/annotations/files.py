"""From an annotation file's bytes to what it says, by its suffix."""

import codecs
import json
from collections.abc import Callable, Iterator
from typing import Any

from wavefeed.manifests.annotations import nist
from wavefeed.manifests.annotations.segment import SEGMENTS, BadLine, Segment, Timelines, is_timed, segment
from wavefeed.manifests.annotations.subtitles import read_srt, read_vtt
from wavefeed.manifests.annotations.textgrid import read_textgrid
from wavefeed.manifests.text import codec_for

_OF_ONE_RECORDING: dict[str, Callable[[str], Timelines]] = {"textgrid": read_textgrid, "srt": read_srt, "vtt": read_vtt}
SUFFIXES = (*_OF_ONE_RECORDING, *nist.FORMATS)
"""In lower case, the preferred one first."""
REGIONS = "uem"
"""The one of them that holds no segments, and goes with any of the others."""


def format_of(name: str) -> str:
    """A file's last suffix in lower case, without its dot."""
    return name.rpartition(".")[2].lower()


def timelines_in(content: bytes, format: str, encoding: str) -> Timelines:
    """What a file about one recording says: subtitles, a TextGrid or Whisper's JSON."""
    text = _decoded(content, format, encoding)
    if format != "json":
        return _OF_ONE_RECORDING[format](text)
    try:
        segments = segments_in_json(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise BadLine(getattr(error, "lineno", 1), f"bad JSON: {getattr(error, 'msg', error)}. Mend it.") from None
    if segments is None:
        raise BadLine(1, "it holds no `segments` or `chunks` with times, as Whisper writes them. Leave it out.")
    return {SEGMENTS: segments}


def records_in(content: bytes, format: str, encoding: str) -> Iterator[nist.Record | BadLine]:
    """The records of a file in one of NIST's formats."""
    return nist.records_in(_decoded(content, format, encoding), format)


def segments_in_json(value: Any) -> list[Segment] | None:
    """The segments in a result of Whisper, or of transformers' pipeline, whose last chunk may have no end."""
    if not isinstance(value, dict):
        return None
    if value.get(SEGMENTS) == [] or is_timed(value.get(SEGMENTS)):
        return list(value[SEGMENTS])
    chunks = value.get("chunks")
    if not isinstance(chunks, list) or not chunks or not all(map(_is_chunk, chunks)):
        return None
    return [segment(own["timestamp"][0], own["timestamp"][1], own.get("text"), own.get("speaker")) for own in chunks]


def _is_chunk(chunk: Any) -> bool:
    return isinstance(chunk, dict) and isinstance(chunk.get("timestamp"), list) and len(chunk["timestamp"]) == 2


def _decoded(content: bytes, format: str, encoding: str) -> str:
    """The text, with plain line ends. Praat saves a TextGrid as UTF-16 by itself, once it holds more than ASCII."""
    if format == "textgrid" and content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    cause = f"this is not {encoding} text. Save it as UTF-8, or name its encoding with encoding=, such as 'cp1252'."
    try:
        text = content.decode(codec_for(encoding))
    except UnicodeDecodeError as error:
        raise BadLine(error.object.count(b"\n", 0, error.start) + 1, cause) from None
    if "\0" in text:
        raise BadLine(1, cause)
    return text.replace("\r\n", "\n").replace("\r", "\n")
