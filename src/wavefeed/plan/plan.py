"""The plan on its own, as a batch sampler."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from wavefeed.columns.named_splits import refuse_held_out_rows
from wavefeed.corpus.corpus import Corpus
from wavefeed.distributed.agreement import Meeting
from wavefeed.distributed.ranks import Ranks, current_ranks, given_ranks
from wavefeed.errors import SettingError, whole_number
from wavefeed.hints import with_hints
from wavefeed.plan import first_guesses
from wavefeed.plan.budget import Budget, RowCosts
from wavefeed.plan.identity import differences_between_ranks
from wavefeed.plan.inputs import epochs_of
from wavefeed.plan.order import Position


class Plan:
    """The batches that a `Loader` would make, as lists of row numbers: a batch sampler for a plain DataLoader.

    Call `set_epoch` before each epoch. A rank for which no row is left in the last step repeats one row:
    see `is_filler`.

    Args:
        seconds: Each row's duration, or a corpus, which may be a mixture.
        tokens: Each row's count of tokens, for `batch_tokens`.
        batch_seconds, batch_rows, batch_tokens, shuffle, bucket, drop_last, seed, rank, world_size: As for `Loader`.
    """

    @with_hints(first_guesses.OF_PLANS)
    def __init__(
        self,
        seconds: Corpus | Sequence[float] | NDArray[np.number],
        *,
        tokens: Sequence[int] | NDArray[np.number] | None = None,
        batch_seconds: float | None = None,
        batch_rows: int | None = None,
        batch_tokens: int | None = None,
        shuffle: bool = True,
        bucket: bool = True,
        drop_last: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self._given_ranks = given_ranks(rank, world_size)
        budget = Budget(batch_seconds, batch_rows, batch_tokens)
        needs = budget.needs(shuffle=bool(shuffle))
        epochs = partial(epochs_of, shuffle=shuffle, seed=seed, bucket=bucket, drop_last=drop_last)
        self._drop_last = drop_last
        if isinstance(seconds, Corpus):
            view = seconds.view
            if view.has_random_starts:
                raise SettingError("a Plan gives only rows, so random chunks would never move. Use a wavefeed.Loader.")
            if shuffle:
                refuse_held_out_rows(view)
            costs = RowCosts.of(view.durations, tokens, needs, len(view))
            self._order = epochs(view, costs, budget)
        else:
            costs = RowCosts.of(seconds, tokens, needs, len(seconds))
            self._order = epochs(len(seconds), costs, budget)
        self._epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that iterating gives."""
        self._epoch = whole_number("epoch", epoch, least=0)

    def is_filler(self, step: int) -> bool:
        """Whether this rank's batch at `step`, counted from 0, only repeats a row to keep the ranks in step."""
        return not self._drop_last and step == len(self) - 1 and self._order.schedule.ends_with_filler(self._ranks)

    def __len__(self) -> int:
        return self._order.length(self._ranks)

    def __iter__(self) -> Iterator[list[int]]:
        return self._batches(Position(self._epoch, 0), self._ranks)

    @property
    def _ranks(self) -> Ranks:
        return self._given_ranks or current_ranks()

    def _batches(self, start: Position, ranks: Ranks) -> Iterator[list[int]]:
        for number, step in enumerate(self._order.steps(start, ranks)):
            if number < 2:  # as in a loader, so that one rank alone can look at the first batch
                plan = self._order.identity | start.as_compared()
                Meeting(plan, ranks, differences_between_ranks, brief=not number).wait()
            yield step.rows.tolist()
