"""Writing the clean rows of a check as JSON Lines that open from anywhere."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from wavefeed.corpus.chores.output_file import stored_beside, writing
from wavefeed.corpus.corpus import Corpus, view_of
from wavefeed.corpus.side_files import SideFiles
from wavefeed.corpus.standalone import columns_in_cache, copied, json_line, standing_alone


def write_rows(path: Path, corpus: Corpus, seconds: Iterable[float]) -> None:
    """Write the rows with these durations."""
    side_files = SideFiles.of(view_of(corpus))
    store = partial(stored_beside, path)
    with writing(path) as file:
        for row, duration in zip(corpus, seconds, strict=True):
            changes: dict[str, object] = {
                column: copied(row[column], column, store) for column in columns_in_cache(row)
            }
            changes["duration"] = duration if duration > 0 else None
            file.write(json_line(standing_alone(row, side_files, changes)))
