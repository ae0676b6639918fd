"""Warnings about uses of a loader that work, but seldom give what was meant."""

from contextlib import suppress

import numpy as np

from wavefeed.errors import Error, warn
from wavefeed.manifests.annotations.segment import SEGMENTS, has_text
from wavefeed.plan.budget import Budget
from wavefeed.plan.order import Position
from wavefeed.tables.row import CUT_TO_TEXT
from wavefeed.tables.view import View
from wavefeed.tasks.task import Task, crop_seconds

_SAMPLED_ROWS = 16
_BATCHES_OF_A_LOOK = 2
_NOTICEABLE_SHARE = 0.02


def warn_of_unused_text(view: View, task: Task) -> None:
    if not task.reads_text or SEGMENTS not in view.columns or "text" in view.columns:
        return
    with suppress(Error):  # the task meets the same fault, if it reads this column
        rows = map(view.row, range(0, len(view), max(1, len(view) // _SAMPLED_ROWS)))
        if not any(has_text(row[SEGMENTS]) for row in rows):
            return
        warn(
            f"{view.name}: its text lies in its segments, which {type(task).__name__} leaves unused. {CUT_TO_TEXT} "
            "To do without the text, clear it with corpus.with_columns(segments=None)."
        )


def warn_of_unbounded_batches(budget: Budget, without_audio: int, rows: int) -> None:
    """Rows of text alone may cost no seconds, and any number of them fits `batch_seconds`."""
    if not without_audio or budget.rows or budget.tokens or budget.pack:
        return
    warn(
        f"{without_audio:,} of {rows:,} rows have no audio, so batch_seconds does not bound "
        "their batches. Give batch_tokens or batch_rows too."
    )


def warn_of_cropped_shares(view: View, task: Task) -> None:
    seconds = crop_seconds(task)
    if seconds is None or view.mixture is None or view.mixture.by != "seconds" or not view.mixture.needs_seconds:
        return
    if view.mixture.weighs("tokens"):
        return
    durations = np.nan_to_num(view.readable_durations())
    quotas = [quota for quota in view.quotas(durations) if quota.rows]
    weighed = np.array([quota.rows * durations[quota.positions].mean() for quota in quotas])
    heard = np.array([quota.rows * np.minimum(durations[quota.positions], seconds).mean() for quota in quotas])
    weighed /= weighed.sum()
    heard /= heard.sum()
    worst = int((weighed - heard).argmax())
    if weighed[worst] - heard[worst] > _NOTICEABLE_SHARE:
        warn(
            f"The source {quotas[worst].name!r} has a share of {weighed[worst]:.0%}, but gives {heard[worst]:.0%} of "
            f"the audio, as Crop keeps only {seconds:g} s of each row. For shares of what the model hears, use "
            f"corpus.chunks({seconds:g}, random=True) in place of Crop."
        )


class Restarts:
    """Warns once of loops that are left early and begun again. A look at the first batch or two is no such loop."""

    def __init__(self, *, shuffles: bool) -> None:
        self._may_warn = shuffles
        self._latest_start: tuple[Position, int] | None = None
        self._unfinished_batches = 0

    def count_start(self, start: Position, jumps: int) -> None:
        """`jumps` is how often the loader was told to move."""
        if (start, jumps) != self._latest_start:
            self._unfinished_batches = 0
        self._latest_start = (start, jumps)
        if self._may_warn and self._unfinished_batches > _BATCHES_OF_A_LOOK:
            self._may_warn = False
            warn(
                f"A loop over this loader was left early, so epoch {start.epoch} starts again with the same rows. Its "
                "later rows never come this way. Keep one iterator, or call loader.set_epoch with a new number before "
                "each loop."
            )

    def count_batch(self, *, last: bool) -> None:
        self._unfinished_batches = 0 if last else self._unfinished_batches + 1
