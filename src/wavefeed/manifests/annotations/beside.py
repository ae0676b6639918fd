"""The annotation files that lie beside a recording, in a folder or a shard."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from wavefeed.manifests.annotations import nist
from wavefeed.manifests.annotations.files import REGIONS, SUFFIXES, format_of, records_in, timelines_in
from wavefeed.manifests.annotations.segment import SEGMENTS, BadLine, Timelines, is_timed
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roles import with_original_names

_TAG = re.compile(r"[a-z]{2,3}([-_]\w+)*")  # a language before the suffix, as in talk.en-US.vtt


class AnnotationFile(NamedTuple):
    name: str
    """How messages name it."""
    content: bytes


def is_annotation(name: str) -> bool:
    return format_of(name) in SUFFIXES


def splits_of(name: str) -> Iterable[tuple[str, str]]:
    """Each way to take an annotation file's name for that of a recording and an ending, such as "en.vtt"."""
    stem, _, suffix = name.rpartition(".")
    yield stem, suffix
    shorter, _, tag = stem.rpartition(".")
    if _TAG.fullmatch(tag):
        yield shorter, f"{tag}.{suffix}"


class Beside:
    """Reads each recording's annotations for one manifest, and counts the recordings that have several."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._doubtful = 0
        self._first_doubt: tuple[str, list[str]] = ("", [])

    def is_wanted(self, ending: str) -> bool:
        """Whether a file with this ending may be read, under the manifest's settings."""
        chosen = self.manifest.annotation_ending
        return chosen is not None and (chosen in ("", ending.lower()) or ending.lower() == REGIONS)

    def added_to(self, columns: dict[str, Any], key: str, files: Mapping[str, AnnotationFile]) -> dict[str, Any] | None:
        """A recording's columns, with those from its `files`. None if one of these is at fault, which is reported.

        Segments that its JSON has given come first, unless an ending was chosen.
        """
        if not files:
            return columns
        json_first = is_timed(columns.get(SEGMENTS)) and not self.manifest.annotation_ending
        endings = self._chosen(key, files, json_first)
        timelines: Timelines = {}
        records: list[nist.Record] = []
        for ending in endings:
            try:
                if format_of(ending) in nist.FORMATS:
                    records += self._records(key, format_of(ending), files[ending].content)
                else:
                    timelines = timelines_in(files[ending].content, format_of(ending), self.manifest.encoding)
            except BadLine as bad:
                self.manifest.fault(bad.line, bad.cause, files[ending].name)
                return None
        of_records = nist.timelines_by_recording(records).get(key, {SEGMENTS: []})
        if all(format_of(ending) == REGIONS for ending in endings):
            del of_records[SEGMENTS]
        added = of_records | timelines
        return with_original_names(columns, added.__contains__) | added

    def finish(self) -> None:
        """Leave a note about the recordings that have several, once all have been read."""
        if self._doubtful:
            key, endings = self._first_doubt
            self.manifest.notes.append(
                f"{self.manifest.name}: recordings with several annotation files: {self._doubtful:,}, such as {key!r} "
                f"with {', '.join(f'.{ending}' for ending in endings)}. Of several formats the first is read, and of "
                f"several languages none. Choose with annotations='.{endings[-1]}'."
            )

    def _chosen(self, key: str, files: Mapping[str, AnnotationFile], json_first: bool) -> list[str]:
        """The endings of the files to read: at most one with segments, and any regions."""
        regions = [ending for ending in files if format_of(ending) == REGIONS]
        rivals = sorted(files.keys() - regions, key=lambda own: ("." in own, SUFFIXES.index(format_of(own)), own))
        if json_first:
            rivals.insert(0, "json")
        if len(rivals) > 1:
            self._doubtful += 1
            if self._doubtful == 1:
                self._first_doubt = key, rivals
        tags = {ending.rpartition(".")[0] for ending in rivals}
        if json_first or (len(tags) > 1 and "" not in tags):
            return regions
        return [*rivals[:1], *regions]

    def _records(self, key: str, format: str, content: bytes) -> list[nist.Record]:
        """The records under the recording's own name. A file that knows only one may call it anything."""
        records = []
        for record in records_in(content, format, self.manifest.encoding):
            if isinstance(record, BadLine):
                raise record
            records.append(record)
        if len({record.recording for record in records}) > 1:
            raise BadLine(1, "it covers several recordings. Give its path as annotations=, in place of this name.")
        return [record._replace(recording=key) for record in records]
