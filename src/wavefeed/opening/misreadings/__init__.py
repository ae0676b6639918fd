"""Finding that a manifest of an unknown layout has been misread. It is then read again, or refused.

Only strong evidence counts, and nothing is doubted that `columns=` or a known layout has decided.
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
    """Return what the first rows show about their text and about their times."""
    if table.origin.summary.is_stored:
        return []
    sample = Sample(table)
    of_text = texts.unread(sample) or texts.no_transcripts(sample)
    of_times = times.unused(sample) or times.other_unit(sample) or times.shared_files(sample)
    return [found for found in (of_text, of_times) if found]


def correction_of(tables: list[Table]) -> Misreading | None:
    """Return a misreading whose right reading is evident, and holds for all these tables."""
    if len({tuple(table.listed) for table in tables}) != 1:
        return None
    found = next((found for found in find_misreadings(tables[0]) if found.is_evident), None)
    if found and found.time_rate and any(found.time_rate != _rate_of(table) for table in tables[1:]):
        return None
    return found


def refuse_misreadings(tables: list[Table]) -> list[Table]:
    """Raise an error for a misreading. Unread transcripts are only noted, for whoever needs the text."""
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
    """Open misread manifests in this block, so that `check` can report on them."""
    token = _are_allowed.set(True)
    try:
        yield
    finally:
        _are_allowed.reset(token)


def _rate_of(table: Table) -> float | None:
    found = times.other_unit(Sample(table))
    return found.time_rate if found else None
