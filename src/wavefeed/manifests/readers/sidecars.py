"""The small files that lie beside a clip, in a folder or a shard: its transcript, and JSON."""

import json
from typing import Any

from wavefeed.manifests.json_values import check_nesting
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roles import role_of

TEXTS = ("txt", "lab", "text", "transcript", "normalized.txt")  # the preferred one first


class BadSidecar(Exception):
    pass


def columns_from(manifest: Manifest, contents: dict[str, bytes]) -> dict[str, Any]:
    """`contents` are by what follows the clip's key in their names.

    In JSON, an id, a path or a start is of the recording that the clip was cut from, so it does not get that role.
    """
    columns: dict[str, Any] = {}
    for name, content in contents.items():
        try:
            text = content.decode(manifest.codec).strip().replace("\r\n", "\n")
            if "\0" in text:
                raise UnicodeError
            value = check_nesting(json.loads(text), text) if name.endswith("json") else text
        except UnicodeError:
            raise BadSidecar(
                f"its .{name} is not {manifest.encoding} text. Name its encoding with encoding=."
            ) from None
        except (ValueError, RecursionError) as error:
            raise BadSidecar(f"its .{name} is bad JSON: {error}. Mend it.") from None
        for key, item in value.items() if name == "json" and isinstance(value, dict) else [(name, value)]:
            stale = (
                name == "json"
                and role_of(key) not in (None, "text", "duration")
                and key not in manifest.choices.values()
            )
            columns[
                f"original_{key}" if stale or (name == "json" and key == "text" and contents.keys() & TEXTS) else key
            ] = item
    if text_name := next((name for name in TEXTS if name in contents), None):
        columns["text"] = columns.pop(text_name)
    return columns
