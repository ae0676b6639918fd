"""`wavefeed.Plan`: the order of epochs as a batch sampler, without a loader."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from wavefeed.columns.named_splits import check_no_held_out_rows
from wavefeed.corpus.corpus import Corpus
from wavefeed.distributed.agreement import Rendezvous
from wavefeed.distributed.ranks import Ranks, current_ranks, given_ranks
from wavefeed.errors import SettingError, whole_number
from wavefeed.hints import with_hints
from wavefeed.plan.budget import Budget, RowCosts
from wavefeed.plan.identity import differences_between_ranks
from wavefeed.plan.inputs import epochs_of
from wavefeed.plan.option_hints import PLAN_HINTS
from wavefeed.plan.order import Position


class Plan:
    """A batch sampler for a PyTorch `DataLoader`: yields the batches of a `Loader` as lists of row indexes.

    Call `set_epoch` before each epoch. `len(plan)` is the number of steps in an epoch, and is the same on every rank.
    If no row is left for a rank in the last step, its batch repeats one row: see `is_filler`. A plan has no saved
    state.

    Args:
        seconds: A corpus, a mixture, or a sequence with each row's duration in seconds. Random chunks need a `Loader`.
        tokens: Each row's number of tokens, for `batch_tokens`.
        batch_seconds: Maximum padded batch size in seconds: number of rows × longest row.
        batch_rows: Maximum number of rows in a batch.
        batch_tokens: Maximum padded batch size in tokens: number of rows × longest row. Give at least one of the three
            budgets.
        shuffle: Whether to regroup and reorder the rows in each epoch, as in `Loader`.
        bucket: Whether to batch rows of similar length together, as in `Loader`.
        drop_last: Whether to drop incomplete batches, as in `Loader`.
        seed: Random seed for the order of the rows.
        rank: This process's data-parallel rank. The default is found as in `Loader`.
        world_size: Number of data-parallel ranks. Give it together with `rank`.

    Raises:
        Error: If a single row exceeds a budget, or there are no rows.

    Examples:
        >>> from torch.utils.data import DataLoader
        >>> corpus = wf.open("demo/manifest.jsonl")
        >>> plan = wf.Plan(corpus, batch_seconds=200)
        >>> plan.set_epoch(1)
        >>> [len(rows) for rows in DataLoader(corpus, batch_sampler=plan, collate_fn=list)]
        [27, 27, 21, 21]
    """

    @with_hints(PLAN_HINTS)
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
                raise SettingError(
                    "a Plan yields only row indexes, so random chunks would never change. Use a wavefeed.Loader."
                )
            if shuffle:
                check_no_held_out_rows(view)
            costs = RowCosts.of(view.durations, tokens, needs, len(view))
            self._order = epochs(view, costs, budget)
        else:
            costs = RowCosts.of(seconds, tokens, needs, len(seconds))
            self._order = epochs(len(seconds), costs, budget)
        self._epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next loop yields. A plan does not move to the next epoch by itself.

        Args:
            epoch: The epoch's number, counted from 0.
        """
        self._epoch = whole_number("epoch", epoch, minimum=0)

    def is_filler(self, step: int) -> bool:
        """Return whether this rank's batch at `step` is a filler, which repeats a row to keep the ranks in step.

        Give a filler's loss no weight.

        Args:
            step: The step's number within an epoch, counted from 0.
        """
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
            if number < 2:  # as in a loader, so that one rank alone can peek at the first batch
                plan = self._order.identity | start.as_compared()
                Rendezvous(plan, ranks, differences_between_ranks, brief=not number).wait()
            yield step.rows.tolist()
