"""The annotation files that are stored next to a recording, in a folder or a shard."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from wavefeed.errors import Error
from wavefeed.manifests.annotations import nist
from wavefeed.manifests.annotations.files import (
    REGIONS,
    TABLES,
    AnnotationOptions,
    first_if_consistent,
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
    """The file's name in messages."""
    content: bytes


def annotation_options(manifest: Manifest) -> AnnotationOptions:
    return AnnotationOptions(manifest.encoding, manifest.time_rate, manifest.tier)


def may_be_annotation(name: str) -> bool:
    return is_annotation(name) or format_of(name) in TABLES


def is_wanted(manifest: Manifest, ending: str) -> bool:
    """Return whether the manifest's options allow segments to be read from a file with this ending."""
    if manifest.tier is not None:
        return format_of(ending) in ("textgrid", "txt")
    chosen = manifest.annotation_ending
    return chosen is not None and (chosen in ("", ending.lower()) or ending.lower() == REGIONS)


def with_annotations(
    manifest: Manifest, columns: dict[str, Any], key: str, files: Mapping[str, AnnotationFile]
) -> dict[str, Any] | None:
    """Return a recording's columns together with those from its annotation `files`.

    If a file is bad, report it and return None. Segments that are already in `columns`, from the recording's JSON or
    text file, are preferred unless the user chose an ending.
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
            if ending in files and (timelines := _read(manifest, files[ending], ending, may_be_bad=bool(found))):
                found[ending] = timelines
        added = first_if_consistent(found)
        chosen = next((ending for ending in found if found[ending] is added), "")
        if regions:
            records: list[nist.Record | BadLine] = []
            for ending in [*regions, *[chosen][: format_of(chosen) in nist.FORMATS]]:
                timelines_in(
                    files[ending].content, format_of(ending), annotation_options(manifest)
                )  # which checks its lines
                records += records_in(files[ending].content, format_of(ending), manifest.encoding)
            together = nist.timelines_by_recording(
                record._replace(recording=key) for record in records if isinstance(record, nist.Record)
            )
            added = added | {name: items for name, items in together.get(key, {}).items() if name != SEGMENTS}
    except BadLine as bad:
        manifest.report_bad_row(bad.line, bad.cause, files[ending].name)
        return None
    except Ambiguous as error:
        raise Error(f"{manifest.name}: recording {key!r}: {error}") from None
    if chosen == "json":
        added = {name: items for name, items in added.items() if name != SEGMENTS}
    return with_original_names(columns, added.__contains__) | added


def _read(manifest: Manifest, file: AnnotationFile, ending: str, *, may_be_bad: bool) -> Timelines | None:
    """Return a file's timelines. With `may_be_bad`, return None for a bad file: it only served for comparison."""
    try:
        timelines = timelines_in(file.content, format_of(ending), annotation_options(manifest))
    except (BadLine, Ambiguous):
        if not may_be_bad:
            raise
        return None
    manifest.has_read_tier = manifest.tier is not None
    return timelines
