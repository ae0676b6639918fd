"""Rows whose audio overlaps a test clip, in the same file or in a copy of it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.columns.same_audio import Clips, clips_of, has_copies
from wavefeed.index.values import numbers_in
from wavefeed.leaks.copies import Copies, file_of
from wavefeed.leaks.leak import COPY, OVERLAP, Leak
from wavefeed.storage.access import Access
from wavefeed.tables.column import Flags, Numbers
from wavefeed.tables.selection import positions_by_code
from wavefeed.tables.view import View

_BLOCK_ROWS = 1 << 17
_OVERLAP_SECONDS = 0.1  # neighbouring segments may overlap this much, because their times are rounded
_ROUNDING_SECONDS = 1e-6
_PAIRS_AT_ONCE = 1 << 20


def audio_leaks(view: View, test: View) -> Iterator[Leak]:
    test_clips = _TestClips(clips_of(test, at_sources=False))
    at_sources = _TestClips(clips_of(test, at_sources=True)) if has_copies(view) or has_copies(test) else None
    copies = Copies(list(test_clips.by_file), _access_of(test), _access_of(view))
    for first, block in zip(range(0, len(view), _BLOCK_ROWS), view.blocks(_BLOCK_ROWS), strict=True):
        clips = clips_of(block, at_sources=False)
        codes, names = _coded(clips.files)
        found = [(OVERLAP, test_clips.overlapped_by(clips, codes, _same_names(names, test_clips)))]
        if at_sources:
            sources = clips_of(block, at_sources=True)
            source_codes, digests = _coded(sources.files)
            found.append((OVERLAP, at_sources.overlapped_by(sources, source_codes, _same_names(digests, at_sources))))
        seconds = np.full(len(names) + 1, np.nan)  # the duration of each file that some row covers whole
        is_whole = np.isnan(clips.starts)
        seconds[codes[is_whole]] = clips.seconds[is_whole]
        found.append((COPY, test_clips.overlapped_by(clips, codes, copies.among(names, seconds[:-1]))))
        for cause, pairs in found:
            yield from (Leak(cause, first + rows, test_rows) for rows, test_rows in pairs)


class _TestClips:
    def __init__(self, clips: Clips) -> None:
        self._clips = clips
        codes, names = _coded(clips.files)
        self.by_file = dict(zip(names, positions_by_code(codes + 1, len(names) + 1)[1:], strict=True))

    def overlapped_by(
        self, clips: Clips, codes: Numbers, same_files: Mapping[int, list[str]]
    ) -> Iterator[tuple[Numbers, Numbers]]:
        """Yield the rows whose clips overlap a test clip, and the test row for each.

        `codes` has the index of each clip's file. `same_files` maps some of those indexes to the equal files of the
        test set.
        """
        by_code = defaultdict(list)
        for index in np.flatnonzero(np.isin(codes, list(same_files))).tolist():
            by_code[int(codes[index])].append(index)
        for code, indexes in by_code.items():
            test_indexes = np.concatenate([self.by_file[name] for name in same_files[code]])
            for block in np.array_split(np.array(indexes), -(-len(indexes) * len(test_indexes) // _PAIRS_AT_ONCE)):
                overlaps = _overlaps(clips, block[:, None], self._clips, test_indexes)
                leaks = overlaps.any(axis=1)
                yield clips.rows[block[leaks]], self._clips.rows[test_indexes[overlaps.argmax(axis=1)[leaks]]]


def _access_of(view: View) -> Access:
    """Return the settings for accessing a view's files: those of its first remote table, if it has one."""
    return max(view.tables, key=lambda table: table.origin.is_slow).origin.access


def _coded(files: pa.ChunkedArray) -> tuple[Numbers, list[str]]:
    """Return each clip's index among the distinct files, or -1, and those files. A pipe counts as its file."""
    coded = files.combine_chunks().dictionary_encode()
    names: list[str] = coded.dictionary.to_pylist()
    codes = numbers_in(coded.indices, np.int32, -1).astype(np.int64)
    is_unusual = pc.match_substring_regex(coded.dictionary, r"/\.\.?/|\|\s*$")
    if not pc.any(is_unusual).as_py():
        return codes, names
    indexes: dict[str, int] = {}
    renumbered = [indexes.setdefault(file_of(name), len(indexes)) for name in names]
    return np.array([*renumbered, -1])[codes], list(indexes)


def _same_names(names: list[str], test: _TestClips) -> dict[int, list[str]]:
    return {code: [name] for code, name in enumerate(names) if name in test.by_file}


def _overlaps(clips: Clips, indexes: Numbers, test: Clips, test_indexes: Numbers) -> Flags:
    """Return whether each pair of clips of one file overlaps. Two different channels do not."""
    starts, test_starts = np.nan_to_num(clips.starts[indexes]), np.nan_to_num(test.starts[test_indexes])
    seconds, test_seconds = (
        np.nan_to_num(clips.seconds[indexes], nan=np.inf),
        np.nan_to_num(test.seconds[test_indexes], nan=np.inf),
    )
    shared = np.minimum(starts + seconds, test_starts + test_seconds) - np.maximum(starts, test_starts)
    min_overlap = np.minimum(_OVERLAP_SECONDS, np.minimum(seconds, test_seconds) / 2)
    # Rows without audio may all name one placeholder file. Their durations then differ.
    are_whole = np.isnan(clips.starts[indexes]) & np.isnan(test.starts[test_indexes])
    are_placeholders = are_whole & (abs(clips.seconds[indexes] - test.seconds[test_indexes]) > 2 * _OVERLAP_SECONDS)
    are_other_channels = abs(clips.channels[indexes] - test.channels[test_indexes]) > 0
    return np.asarray((shared > min_overlap + _ROUNDING_SECONDS) & ~are_placeholders & ~are_other_channels)
