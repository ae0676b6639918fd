"""Errors for corpora and settings that would silently give other batches than the user meant."""

from contextlib import suppress

from wavefeed.errors import Error, SettingError
from wavefeed.manifests.annotations.segment import SEGMENTS, has_text
from wavefeed.plan.budget import Budget
from wavefeed.tables.row import CUT_TO_TEXT
from wavefeed.tables.view import View
from wavefeed.tasks.task import Task
from wavefeed.timeline.neighbours import ADJOINING, REGION

_SAMPLED_ROWS = 16


def check_text_is_used(view: View, task: Task) -> None:
    """Raise an error if the task needs text, but the transcripts were not read or are only in segments.

    Chunks and rows with cleared text pass, because they have no text on purpose.
    """
    for table in view.tables if task.reads_text else ():
        if table.origin.summary.unread_transcripts and "text" not in table.columns:
            raise SettingError(f"{table.origin.name}: {table.origin.summary.unread_transcripts}")
    if not task.reads_text or SEGMENTS not in view.columns or "text" in view.tables[0].columns:
        return
    is_unused = False
    with suppress(Error):  # the task gets the same error, if it reads this column
        rows = view.sample(_SAMPLED_ROWS).rows()
        is_unused = any(row.stated(REGION) != ADJOINING.value and has_text(row[SEGMENTS]) for row in rows)
    if is_unused:
        raise SettingError(
            f"{view.name}: its text is in its segments, which {type(task).__name__} would not use. {CUT_TO_TEXT} "
            "For the audio alone, use corpus.with_columns(text=None)."
        )


def check_batches_are_bounded(budget: Budget, without_audio: int, rows: int) -> None:
    """Raise an error if many rows have no audio and `batch_seconds` is the only budget.

    Such rows cost no seconds, so they would all fit one batch. A few are harmless: up to as many as clips of 1 s would
    be.
    """
    if budget.seconds and without_audio > budget.seconds and not (budget.rows or budget.tokens or budget.pack):
        raise SettingError(
            f"{without_audio:,} of {rows:,} rows have no audio, so batch_seconds= does not limit their batches. "
            "Give batch_tokens= or batch_rows= too."
        )
