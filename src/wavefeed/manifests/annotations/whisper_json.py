"""The JSON of Whisper, WhisperX, stable-ts, whisper.cpp and transformers' pipeline, and any list of timed texts."""

from typing import Any

from wavefeed.manifests.annotations.cues import Cue, segments_from_cues
from wavefeed.manifests.annotations.segment import SEGMENTS, Segment, is_number, is_timed, segment

WHISPER_CPP_KEY = "transcription"


def segments_in_json(value: Any) -> list[Segment] | None:
    """Return the segments in a tool's JSON, or None for other JSON. A pipeline's last chunk may have no end."""
    if isinstance(value, list):
        return list(value) if is_timed(value) else _of_chunks(value)
    if not isinstance(value, dict):
        return None
    if value.get(SEGMENTS) == [] or is_timed(value.get(SEGMENTS)):
        return list(value[SEGMENTS])
    if isinstance(items := value.get(WHISPER_CPP_KEY), list) and all(map(_has_offsets, items)):
        return segments_from_cues(
            [Cue(*_seconds_of(item), [str(item.get("text", ""))], item.get("speaker")) for item in items]
        )
    return _of_chunks(value.get("speakers")) or _of_chunks(value.get("chunks"))


def _has_offsets(item: Any) -> bool:
    offsets = item.get("offsets") if isinstance(item, dict) else None
    return isinstance(offsets, dict) and all(is_number(offsets.get(key)) for key in ("from", "to"))


def _seconds_of(item: dict[str, Any]) -> tuple[float, float]:
    return item["offsets"]["from"] / 1000, item["offsets"]["to"] / 1000


def _of_chunks(chunks: Any) -> list[Segment] | None:
    if not isinstance(chunks, list) or not chunks or not all(map(_is_chunk, chunks)):
        return None
    return [
        segment(item["timestamp"][0], item["timestamp"][1], item.get("text"), item.get("speaker")) for item in chunks
    ]


def _is_chunk(chunk: Any) -> bool:
    return isinstance(chunk, dict) and isinstance(chunk.get("timestamp"), list) and len(chunk["timestamp"]) == 2
