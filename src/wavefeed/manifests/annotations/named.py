"""Reading the annotation files that `annotations=` names, and grouping their content by recording."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from wavefeed.errors import Error, SettingError
from wavefeed.manifests.annotations import nist
from wavefeed.manifests.annotations.files import (
    REGIONS,
    AnnotationOptions,
    first_if_consistent,
    format_of,
    in_preferred_order,
    records_in,
    stems_and_endings,
    timelines_in,
)
from wavefeed.manifests.annotations.segment import Ambiguous, BadLine, Timelines
from wavefeed.manifests.annotations.subtitles import READERS
from wavefeed.problems import Place, Problem, error_at
from wavefeed.storage.addresses import without_audio_suffix
from wavefeed.storage.paths import AnyPath, content_of


class NamedFiles:
    """A reader of annotation files. `is_recording` returns whether the corpus has a recording with a given name."""

    def __init__(self, options: AnnotationOptions, skip: bool, is_recording: Callable[[str], bool]) -> None:
        self._options = options
        self._skip = skip
        self._is_recording = is_recording
        self._bad_recordings: set[str | None] = set()
        self.problems: list[Problem] = []

    def read(self, files: Iterable[tuple[str, AnyPath]]) -> dict[str, Timelines]:
        """Return the timelines of each recording, from (file name, path) pairs."""
        records: list[nist.Record] = []
        formats = set()
        by_stem = defaultdict[str, dict[str, AnyPath]](dict)
        for name, path in files:
            format = format_of(name)
            stem = name.rpartition(".")[0]
            if format in nist.FORMATS:
                formats.add(format)
                records += self._records(stem, path)
                continue
            has_language = format in READERS and without_audio_suffix(stem) == stem
            stem, ending = list(stems_and_endings(name))[-1] if has_language else (without_audio_suffix(stem), format)
            if by_stem[stem].setdefault(ending, path) is not path:
                raise _several_kinds_error(f"{by_stem[stem][ending]} and {path}")
        by_name = {stem: found for stem, paths in by_stem.items() if (found := self._of_recording(paths))}
        if len(formats - {REGIONS}) + bool(by_name) > 1:
            raise _several_kinds_error("files of several formats")
        if by_stem and not by_name and not self.problems:
            example = next(iter(next(iter(by_stem.values())).values()))
            raise SettingError(
                f"annotations= names files without times, such as {example}. For text without times, use transcripts=."
            )
        for name, timelines in nist.timelines_by_recording(records).items():
            by_name[name] = timelines | by_name.get(name, {})
        return {name: timelines for name, timelines in by_name.items() if name not in self._bad_recordings}

    def _records(self, stem: str, path: AnyPath) -> list[nist.Record]:
        """Return a NIST file's records. If the file is named after its only recording, its lines may use any name."""
        try:
            found = list(records_in(content_of(path), format_of(path.name), self._options.encoding))
        except BadLine as bad:
            found = [bad]
        names = {record.recording for record in found} - {None}
        is_renamed = len(names) == 1 and stem not in names and self._is_recording(stem)
        records = []
        for record in found:
            if isinstance(record, BadLine):
                self._report(path, record)
                self._bad_recordings.add(stem if is_renamed else record.recording)
            else:
                records.append(record._replace(recording=stem) if is_renamed else record)
        return records

    def _of_recording(self, paths: dict[str, AnyPath]) -> Timelines:
        found = {}
        for ending in in_preferred_order(paths):
            try:
                if timelines := timelines_in(content_of(paths[ending]), format_of(ending), self._options):
                    found[ending] = timelines
            except BadLine as bad:
                if not found:
                    self._report(paths[ending], bad)
                    return {}
            except Ambiguous as error:
                raise Error(f"{paths[ending]}: {error}") from None
        try:
            return first_if_consistent(found)
        except Ambiguous:
            raise _several_kinds_error(" and ".join(str(paths[ending]) for ending in found)) from None

    def _report(self, path: AnyPath, bad: BadLine) -> None:
        if not self._skip:
            raise error_at(path, bad.line, bad.cause) from None
        self.problems.append(Problem(Place(str(path), bad.line), bad.cause))


def _several_kinds_error(which: str) -> SettingError:
    return SettingError(
        f"annotations= names {which}, and each would give the segments. "
        'Name one kind, as in annotations="FOLDER/*.en.vtt".'
    )
