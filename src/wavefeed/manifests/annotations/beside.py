"""The annotation files that lie beside a recording, in a folder or a shard."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from wavefeed.errors import Error
from wavefeed.manifests.annotations import nist
from wavefeed.manifests.annotations.files import (
    REGIONS,
    TABLES,
    Reading,
    agreed,
    format_of,
    in_preferred_order,
    is_annotation,
    records_in,
    timelines_in,
)
from wavefeed.manifests.annotations.segment import SEGMENTS, Ambiguous, BadLine, Timelines, is_timed
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roles import with_original_names


class AnnotationFile(NamedTuple):
    name: str
    """How messages name it."""
    content: bytes


def reading_of(manifest: Manifest) -> Reading:
    return Reading(manifest.encoding, manifest.time_rate, manifest.tier)


def may_be_annotation(name: str) -> bool:
    return is_annotation(name) or format_of(name) in TABLES


def is_wanted(manifest: Manifest, ending: str) -> bool:
    """Return whether a file with this ending may give segments, under the manifest's settings."""
    if manifest.tier is not None:
        return format_of(ending) in ("textgrid", "txt")
    chosen = manifest.annotation_ending
    return chosen is not None and (chosen in ("", ending.lower()) or ending.lower() == REGIONS)


def with_annotations(
    manifest: Manifest, columns: dict[str, Any], key: str, files: Mapping[str, AnnotationFile]
) -> dict[str, Any] | None:
    """Return a recording's columns with those from its `files`, or None if one is bad, which is reported.

    Segments that its JSON or its text file has given come first, unless an ending was chosen.
    """
    if not files:
        return columns
    found: dict[str, Timelines] = {}
    if is_timed(columns.get(SEGMENTS)) and not manifest.annotation_ending:
        found["json"] = {SEGMENTS: columns[SEGMENTS]}
    regions = [ending for ending in files if format_of(ending) == REGIONS]
    ending = ""
    try:
        for ending in in_preferred_order({*files, *found}.difference(regions)):
            if ending in files and (timelines := _read(manifest, files[ending], ending, is_spare=bool(found))):
                found[ending] = timelines
        added = agreed(found)
        chosen = next((ending for ending in found if found[ending] is added), "")
        if regions:
            records: list[nist.Record | BadLine] = []
            for ending in [*regions, *[chosen][: format_of(chosen) in nist.FORMATS]]:
                timelines_in(files[ending].content, format_of(ending), reading_of(manifest))  # which checks its lines
                records += records_in(files[ending].content, format_of(ending), manifest.encoding)
            together = nist.timelines_by_recording(
                r._replace(recording=key) for r in records if isinstance(r, nist.Record)
            )
            added = added | {name: items for name, items in together.get(key, {}).items() if name != SEGMENTS}
    except BadLine as bad:
        manifest.fault(bad.line, bad.cause, files[ending].name)
        return None
    except Ambiguous as error:
        raise Error(f"{manifest.name}: recording {key!r}: {error}") from None
    if chosen == "json":
        added = {name: items for name, items in added.items() if name != SEGMENTS}
    return with_original_names(columns, added.__contains__) | added


def _read(manifest: Manifest, file: AnnotationFile, ending: str, *, is_spare: bool) -> Timelines | None:
    """A file that is only compared with a preferred one may be bad."""
    try:
        timelines = timelines_in(file.content, format_of(ending), reading_of(manifest))
    except (BadLine, Ambiguous):
        if not is_spare:
            raise
        return None
    manifest.has_read_tier = manifest.tier is not None
    return timelines
