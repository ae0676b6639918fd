"""What a model family must define."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.row import Row
from wavefeed.plan.schedule import LazyCosts


class Task(ABC):
    """Turns a row into an example, and examples into a batch. It knows nothing of ranks, order or workers.

    Each worker process gets its own copy of the task when it starts.
    """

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
