"""What a model family must define."""

import sys
import warnings
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.row import Row
from wavefeed.errors import real_number
from wavefeed.plan.budget import LazyCosts, as_costs, budgeted
from wavefeed.tasks.parts.limit import Limit
from wavefeed.text.marks import IGNORED


class Task(ABC):
    """Turns a row into an example, and examples into a batch. It knows nothing of ranks, order or workers.

    Each worker process gets its own copy of the task when it starts.
    """

    _pack: int | None = None
    """The length of a sequence, if it packs rows into them."""

    @abstractmethod
    def example(self, row: Row, rng: np.random.Generator) -> Any:
        """One row's part of a batch. Draw from `rng` alone: it is a function of the seed, the epoch and the row."""

    @abstractmethod
    def collate(self, examples: list[Any]) -> dict[str, Any]:
        """The batch that the model takes."""

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """What each row adds to a batch at most, in seconds and in tokens, found without decoding.

        Each of the two is an array, a function that gives one and is called only if the budget needs it, or None.
        """
        return lambda: corpus.durations, None

    def count_targets(self, batch: dict[str, Any]) -> int | None:
        """What the model's loss on this batch is a mean over, for `Batch.num_targets`. None stands for its rows.

        By default, the entries of integer `labels` that are not -100.
        """
        labels: Any = batch.get("labels")
        if isinstance(labels, np.ndarray):
            return int((labels != IGNORED).sum()) if labels.dtype.kind == "i" else None
        if (torch := sys.modules.get("torch")) and isinstance(labels, torch.Tensor) and not labels.is_floating_point():
            return int((labels.long() != IGNORED).sum())
        return None

    def within_limits(
        self, corpus: Corpus, *, batch_seconds: float | None = None, batch_tokens: int | None = None
    ) -> Corpus:
        """The rows that this task's model can take, and that fit these budgets. A warning counts the others."""
        corpus = _within(self._limits(corpus), corpus)
        if batch_seconds is None and batch_tokens is None:
            return corpus
        budgets = zip(("seconds", "tokens"), self.costs(corpus), (batch_seconds, batch_tokens), strict=True)
        return _within(
            [
                Limit(
                    budgeted(unit, as_costs(unit, costs, len(corpus))),
                    real_number(f"batch_{unit}", most, above=0),
                    unit,
                )
                for unit, costs, most in budgets
                if most is not None
            ],
            corpus,
        )

    def _limits(self, corpus: Corpus) -> list[Limit]:
        return []

    def _variants(self) -> list[Self]:
        """This task at each of its speeds, if it has several. The plan chooses among them, as they change lengths."""
        return []


def _within(limits: list[Limit], corpus: Corpus) -> Corpus:
    kept = np.ones(len(corpus), bool)
    for sizes, most, unit in limits:
        if over := int((kept & (sizes > most)).sum()):
            warnings.warn(f"Left out {over:,} of {len(corpus):,} rows, for having over {most:g} {unit}.", stacklevel=3)
        kept &= sizes <= most
    return corpus._where(kept)
