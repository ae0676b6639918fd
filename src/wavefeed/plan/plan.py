"""The plan on its own, as a batch sampler."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.corpus import Corpus
from wavefeed.distributed.agreement import check_agreement
from wavefeed.distributed.ranks import Ranks, current_ranks, given_ranks
from wavefeed.errors import whole_number
from wavefeed.plan.budget import Budget
from wavefeed.plan.epochs.identity import identity
from wavefeed.plan.epochs.schedule import Schedule
from wavefeed.plan.shares import groups_of, shares_of


class Plan:
    """The batches that a `Loader` would make, as lists of row numbers: a batch sampler for a plain DataLoader.

    Call `set_epoch` before each epoch. A rank for which no row is left in the last step repeats one row:
    see `is_filler`.

    Args:
        seconds: Each row's duration, or a corpus, which may be a mixture.
        tokens: Each row's count of tokens, for `batch_tokens`.
        batch_seconds, batch_rows, batch_tokens, shuffle, seed, rank, world_size: As for `Loader`.
    """

    def __init__(
        self,
        seconds: Corpus | Sequence[float] | NDArray[np.number],
        *,
        tokens: Sequence[int] | NDArray[np.number] | None = None,
        batch_seconds: float | None = None,
        batch_rows: int | None = None,
        batch_tokens: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self._ranks, self._epoch = given_ranks(rank, world_size), 0
        corpus = seconds if isinstance(seconds, Corpus) else None
        self._schedule = Schedule(
            len(seconds),
            (lambda: seconds.durations) if isinstance(seconds, Corpus) else seconds,
            tokens,
            Budget(batch_seconds, batch_rows, batch_tokens),
            shuffle=shuffle,
            seed=seed,
            place="row {}".format if corpus is None else corpus._place,
            shares=None if corpus is None else shares_of(corpus),
            groups=None if corpus is None else groups_of(corpus),
        )
        self._identity = identity(self._schedule, "" if corpus is None else corpus._fingerprint())
        self._compared = False

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that iterating gives."""
        self._epoch = whole_number("epoch", epoch, least=0)

    def is_filler(self, step: int) -> bool:
        """Whether this rank's batch at `step`, counted from 0, only repeats a row to keep the ranks in step."""
        return step == len(self) - 1 and self._schedule.ends_with_filler(self._ranks or current_ranks())

    def __len__(self) -> int:
        return self._schedule.length(self._ranks or current_ranks())

    def __iter__(self) -> Iterator[list[int]]:
        return self._batches(self._epoch, self._ranks or current_ranks())

    def _batches(self, epoch: int, ranks: Ranks) -> Iterator[list[int]]:
        if not self._compared:
            check_agreement(self._identity | {"epoch": epoch, "consumed": 0}, ranks)
            self._compared = True
        for step in self._schedule.steps(epoch, 0, ranks):
            yield step.rows.tolist()
