"""Filtering by duration. What is kept of a large corpus is found once, and is then mapped from the cache."""

from functools import partial
from typing import BinaryIO

from wavefeed.corpus.selection import Run
from wavefeed.corpus.view import View, is_large
from wavefeed.storage.cache import made_once


def lasting(view: View, least: float, most: float) -> View:
    """The rows whose duration lies within the limits, both included."""
    if not is_large(view):
        seconds = view.durations()
        return view.where((least <= seconds) & (seconds <= most))
    runs = []
    for run in view.selection.runs:
        if not len(run):
            runs.append(run)
            continue
        own = view.of_runs([run]).own_tables()
        file = made_once(own.cache_file(".rows", run.key(), least, most), partial(_write_kept, own, least, most))
        runs.append(Run.of_file(run.start, run.stop, file))
    return view.of_runs(runs)


def _write_kept(view: View, least: float, most: float, file: BinaryIO) -> None:
    for stretch in view.stretches():
        seconds = stretch.durations()
        kept = stretch.numbers()[(least <= seconds) & (seconds <= most)]
        file.write(kept.astype(Run.stored_type(view.table_rows)).data)
