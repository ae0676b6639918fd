"""The small files that lie beside a clip, in a folder or a shard: its transcript, and JSON."""

import json
from typing import Any

from wavefeed.manifests.annotations.files import segments_in_json
from wavefeed.manifests.annotations.segment import SEGMENTS
from wavefeed.manifests.json_values import check_nesting
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roles import original_name, role_of

TEXTS = ("txt", "lab", "text", "transcript", "normalized.txt")  # the preferred one first


class BadSidecar(Exception):
    """A clip's sidecars cannot be used. The message is the cause, without the clip's place."""


def columns_from(manifest: Manifest, contents: dict[str, bytes]) -> dict[str, Any]:
    """The columns that a clip's sidecars give it. `contents` are by what follows the clip's key in their names."""
    transcript_suffix = next((suffix for suffix in TEXTS if suffix in contents), None)
    columns: dict[str, Any] = {}
    for suffix, content in contents.items():
        value = _decoded(manifest, suffix, content)
        if suffix != "json":
            columns[suffix] = value
            continue
        fields = value if isinstance(value, dict) else {suffix: value}
        for key, item in fields.items():
            is_overruled = key == "text" and transcript_suffix is not None
            name = original_name(key, ()) if is_overruled or _is_of_the_recording(manifest, key) else key
            columns[name] = item
        if manifest.annotation_ending in ("", "json") and (segments := segments_in_json(value)):
            columns.setdefault(SEGMENTS, segments)
    if transcript_suffix is not None:
        columns["text"] = columns.pop(transcript_suffix)
    return columns


def _decoded(manifest: Manifest, suffix: str, content: bytes) -> Any:
    """A sidecar's text, or its value if it is JSON."""
    try:
        text = content.decode(manifest.codec).strip().replace("\r\n", "\n")
        if "\0" in text:
            raise UnicodeError
        if suffix.endswith("json"):
            return check_nesting(json.loads(text), text)
        return text
    except UnicodeError:
        raise BadSidecar(f"its .{suffix} is not {manifest.encoding} text. Name its encoding with encoding=.") from None
    except (ValueError, RecursionError) as error:
        raise BadSidecar(f"its .{suffix} is bad JSON: {error}. Mend it.") from None


def _is_of_the_recording(manifest: Manifest, key: str) -> bool:
    """Whether a key of a clip's JSON must be renamed, so that it does not get its usual role.

    In JSON, an id, a path or a start is of the recording that the clip was cut from, unless `columns=` chooses it.
    """
    return role_of(key) not in (None, "text", "duration") and key not in manifest.choices.values()
