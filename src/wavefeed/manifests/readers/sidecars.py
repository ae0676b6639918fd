"""Sidecars: the transcript and JSON files that are stored next to a clip, in a folder or a shard."""

import json
import re
from typing import Any

from wavefeed.errors import Error
from wavefeed.manifests.annotations.beside import annotation_options, is_wanted
from wavefeed.manifests.annotations.cues import without_speaker_labels
from wavefeed.manifests.annotations.files import TEXTS, timelines_of_text
from wavefeed.manifests.annotations.segment import SEGMENTS, Ambiguous, BadLine
from wavefeed.manifests.annotations.timed_lines import without_timit_prefix
from wavefeed.manifests.annotations.whisper_json import WHISPER_CPP_KEY, segments_in_json
from wavefeed.manifests.json_values import check_nesting
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roles import original_name, role_of
from wavefeed.text_decoding import NotText, decoded

_MAY_HAVE_TIMES = re.compile(r"\A\W*(\d|WEBVTT|start|File type|Script Info)|\t")


class BadSidecar(Exception):
    """A clip's sidecars cannot be used. The message gives the cause, but does not name the clip."""


def columns_from(manifest: Manifest, contents: dict[str, bytes]) -> dict[str, Any]:
    """Return the columns from a clip's sidecars. `contents` is keyed by the part of each name after the clip's key."""
    values = {suffix: _decoded(manifest, suffix, content) for suffix, content in contents.items()}
    timed = _take_timed(manifest, values)
    transcript_suffix = next((suffix for suffix in TEXTS if suffix in values), None)
    columns: dict[str, Any] = {}
    for suffix, value in values.items():
        fields = _fields_of_json(manifest, value) if suffix == "json" else {suffix: value}
        for key, item in fields.items():
            is_overruled = suffix == "json" and key == "text" and transcript_suffix is not None
            columns[original_name(key, ()) if is_overruled or _is_of_the_recording(manifest, key) else key] = item
    if transcript_suffix is not None:
        columns["text"] = without_timit_prefix(without_speaker_labels(columns.pop(transcript_suffix)))
    if "spk" in values:
        columns.setdefault("speaker", values["spk"])
    return columns | {name: items for name, items in timed.items() if name not in columns}


def _take_timed(manifest: Manifest, values: dict[str, Any]) -> dict[str, Any]:
    """Remove the texts whose lines have times from `values`, and return the timelines of the preferred one."""
    found: dict[str, Any] = {}
    for suffix in (suffix for suffix in TEXTS if suffix in values and _MAY_HAVE_TIMES.search(values[suffix])):
        wanted = is_wanted(manifest, suffix)
        try:
            timelines = timelines_of_text(values[suffix], suffix, annotation_options(manifest))
        except BadLine as bad:
            if wanted:
                raise BadSidecar(f"line {bad.line} of its .{suffix}: {bad.cause}") from None
            timelines = {}
        except Ambiguous as error:
            if wanted:
                raise Error(f"{manifest.name}: in a .{suffix} file, {error}") from None
            timelines = {}
        if timelines is not None:
            del values[suffix]
            found = found or (timelines if wanted else {})
            manifest.has_read_tier = manifest.tier is not None
    return found


def _fields_of_json(manifest: Manifest, value: Any) -> dict[str, Any]:
    try:
        segments = segments_in_json(value)
    except BadLine as bad:
        raise BadSidecar(f"in its .json, {bad.cause}") from None
    fields = dict(value) if isinstance(value, dict) else {"json": value} if segments is None else {}
    if segments is not None and isinstance(fields.get(WHISPER_CPP_KEY), list):
        del fields[WHISPER_CPP_KEY]
        fields = (fields.pop("result") if isinstance(fields.get("result"), dict) else {}) | fields  # with the language
    if segments is not None and manifest.annotation_ending in ("", "json"):
        fields.setdefault(SEGMENTS, segments)
    return fields


def _decoded(manifest: Manifest, suffix: str, content: bytes) -> Any:
    """Return a sidecar's text, or its parsed value if it is JSON."""
    try:
        text = decoded(content, manifest.encoding).strip()
        if suffix.endswith("json"):
            return check_nesting(json.loads(text), text)
        return text
    except NotText:
        raise BadSidecar(f"its .{suffix} is not {manifest.encoding} text. Name its encoding with encoding=.") from None
    except (ValueError, RecursionError) as error:
        raise BadSidecar(f"its .{suffix} is bad JSON: {error}. Correct it.") from None


def _is_of_the_recording(manifest: Manifest, key: str) -> bool:
    """Return whether a key of a clip's JSON must be renamed, so that it does not get its default role.

    An id, a path or a start in the JSON refers to the recording that the clip was cut from, unless `columns=` chooses
    it.
    """
    return role_of(key) not in (None, "text", "duration") and key not in manifest.choices.values()
