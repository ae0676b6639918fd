"""Detecting that a manifest with an unknown layout has been misread. It is then read again, or an error is raised.

Only strong evidence counts. A role that `columns=` or a known corpus layout has decided is never questioned.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from wavefeed.errors import Error, redacted
from wavefeed.opening.misreadings import texts, times
from wavefeed.opening.misreadings.sample import Misreading, Sample
from wavefeed.tables.table import Table

_CHECKED_TABLES = 4  # of the manifests that are opened together and have the same columns
_are_allowed = ContextVar("misreadings_allowed", default=False)


def find_misreadings(table: Table) -> list[Misreading]:
    """Return the misreadings of text and of times that the first rows show."""
    if table.origin.summary.is_stored:
        return []
    sample = Sample(table)
    about_text = texts.find_unread_transcripts(sample) or texts.find_wrong_text(sample)
    about_times = times.find_unused_times(sample) or times.find_wrong_unit(sample) or times.find_shared_files(sample)
    return [found for found in (about_text, about_times) if found]


def correction_of(tables: list[Table]) -> Misreading | None:
    """Return a misreading whose correction is evident and applies to all these tables, or None."""
    if len({tuple(table.listed) for table in tables}) != 1:
        return None
    found = next((found for found in find_misreadings(tables[0]) if found.is_evident), None)
    if found and found.time_rate and any(found.time_rate != _rate_of(table) for table in tables[1:]):
        return None
    return found


def check_misreadings(tables: list[Table]) -> list[Table]:
    """Raise an error for a misreading. Unread transcripts are only recorded, for a task that needs text to report."""
    checked = Counter[tuple[str, ...]]()
    results = []
    for table in tables:
        checked[columns := tuple(table.listed)] += 1
        for found in find_misreadings(table) if checked[columns] <= _CHECKED_TABLES else ():
            if found.kind == texts.UNREAD:
                table = table.with_origin(summary=replace(table.origin.summary, unread_transcripts=found.cause))
            elif not _are_allowed.get():
                raise Error(f"{table.origin.name}: {redacted(found.cause)}", kind=found.kind)
        results.append(table)
    return results


@contextmanager
def misreadings_allowed() -> Iterator[None]:
    """Let misread manifests open during the block, so that `check` can report on them."""
    token = _are_allowed.set(True)
    try:
        yield
    finally:
        _are_allowed.reset(token)


def _rate_of(table: Table) -> float | None:
    found = times.find_wrong_unit(Sample(table))
    return found.time_rate if found else None
