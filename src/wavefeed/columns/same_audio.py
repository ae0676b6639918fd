"""Finding the rows that share audio: overlapping time spans of one file."""

import hashlib
import os
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.audio.clip import Clip
from wavefeed.audio.load import TOLERANCE_SECONDS, WHOLE_FILE
from wavefeed.index.urls import without_signatures
from wavefeed.index.values import numbers_in
from wavefeed.manifests import conversations
from wavefeed.manifests.tracks import TRACKS
from wavefeed.tables.column import Either, Numbers, Seconds
from wavefeed.tables.cut import ORIGINAL_SECONDS, ORIGINAL_START
from wavefeed.tables.row import Row
from wavefeed.tables.table import Table
from wavefeed.tables.view import View
from wavefeed.timeline.neighbours import track_blocks

COPIED_FROM = "wavefeed:copied_from"
COPIED_START = "wavefeed:copied_start"
"""Hidden columns for audio that `pack` has copied: the `file_digest` of its source, and its start in the source."""
_ROUNDING_SECONDS = 0.001  # a copy's duration is a whole number of samples


class Clips(NamedTuple):
    """The clips of some rows. A start, a duration or a channel that is not stated is NaN."""

    rows: Numbers
    files: pa.ChunkedArray
    starts: Seconds
    seconds: Seconds
    channels: Seconds


def has_copies(view: View) -> bool:
    """Return whether `pack` has copied the audio of any row."""
    return any(COPIED_FROM in table.fields for table in view.tables)


def file_digest(location: str) -> str:
    name = without_signatures(location).replace("/./", "/")
    return hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def overlapping_clips(view: View) -> tuple[Numbers, Numbers]:
    """Return the position of each clip's row, and a group number that is equal for clips that share audio."""
    rows, files, starts, seconds, channels = clips_of(view, at_sources=has_copies(view), backgrounds=False)
    names = pc.replace_substring(files, "/./", "/").cast(pa.large_string()).dictionary_encode()
    codes = numbers_in(pa.chunked_array([chunk.indices for chunk in names.chunks], pa.int32()), np.int32, -1)
    shared = np.flatnonzero((codes >= 0) & (np.bincount(codes + 1)[codes + 1] > 1))
    shared = shared[~_are_placeholders(files.take(shared), codes[shared], starts[shared], seconds[shared])]
    codes, channels = codes[shared].astype(np.int64), channels[shared]
    is_mixed_down = np.isin(codes, codes[np.isnan(channels)])
    _, tracks = np.unique(codes << 16 | np.where(is_mixed_down, 0, channels).astype(np.int64), return_inverse=True)
    groups = np.zeros(len(shared), np.int64)
    for track in track_blocks(tracks, starts[shared], seconds[shared] - _ROUNDING_SECONDS):
        begins, ends, _ = track.on_one_axis()
        is_first = begins >= np.append(0, np.maximum.accumulate(ends)[:-1])
        groups[track.numbers] = track.numbers[is_first][np.cumsum(is_first) - 1]
    return rows[shared], groups


def clips_of(view: View, *, at_sources: bool, backgrounds: bool = True) -> Clips:
    """Return each row's audio, and the clips in its messages and tracks. A random chunk counts as its whole recording.

    With `at_sources`, a file is given by its digest, and a copy from `pack` is given as a time span of its source.
    """

    def times(usual: str, of_random: str) -> Seconds:
        def of_table(table: Table, numbers: Numbers) -> Seconds:
            return table.column(of_random if table.fields["start"].starts else usual).numbers(numbers)

        return view.gathered(of_table, float)

    files = view.values(Table.full_paths).cast(pa.string())
    starts, seconds, channels = (
        times("start", ORIGINAL_START),
        times("duration", ORIGINAL_SECONDS),
        view.floats("channel"),
    )
    if at_sources:
        is_copy = view.has_values(COPIED_FROM)
        sources = view.values(lambda table: Either(table.column(COPIED_FROM), table.full_paths())).to_pylist()
        pairs = zip(sources, is_copy, strict=True)
        files = pa.chunked_array(
            [[name if copied else name and file_digest(name) for name, copied in pairs]], pa.string()
        )
        starts = np.where(is_copy, np.nan_to_num(starts) + view.floats(COPIED_START), starts)
    rows = np.arange(len(view))
    if not any(conversations.may_hold_conversation(table.names) or TRACKS in table.names for table in view.tables):
        return Clips(rows, files, starts, seconds, channels)

    def inner_clips(row: Row) -> list[Clip]:
        if not row.has_tracks():
            return row.message_clips() or []
        clip = row.clip()
        is_random = row.table.fields["start"].starts
        return list((clip.over(WHOLE_FILE, None) if is_random else clip).files(backgrounds=backgrounds))

    clips = [(row, clip) for row, clips in enumerate(view.each(inner_clips)) for clip in clips]
    inner = np.array([(row, clip.start, clip.stated_duration, clip.channel) for row, clip in clips], float).reshape(
        -1, 4
    )
    rows, starts, seconds, channels = np.concatenate([[rows, starts, seconds, channels], inner.T], axis=1)
    files = pa.chunked_array(
        [*files.chunks, [(file_digest if at_sources else str)(clip.location) for _, clip in clips]], pa.string()
    )
    return Clips(rows.astype(np.int64), files, starts, seconds, channels)


def _are_placeholders(files: pa.ChunkedArray, codes: Numbers, starts: Seconds, seconds: Seconds) -> np.ndarray:
    """Return whether each clip's file is a placeholder: it does not exist, and rows give it different durations."""
    whole = pa.table({"code": codes, "file": files, "seconds": seconds}).filter(np.isnan(starts) & ~np.isnan(seconds))
    ranges = whole.group_by(["code", "file"]).aggregate([("seconds", "min"), ("seconds", "max")])
    inconsistent = ranges.filter(pc.field("seconds_max") - pc.field("seconds_min") > 2 * TOLERANCE_SECONDS).to_pylist()
    return np.isin(
        codes, [row["code"] for row in inconsistent if "://" not in row["file"] and not os.path.exists(row["file"])]
    )
