"""`wavefeed.largest_budget`: the largest batches that a training step survives."""

import gc
import logging
import math
from collections.abc import Callable
from typing import Any

import torch

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError, one_of, real_number
from wavefeed.loader.batch import Batch
from wavefeed.loader.loader import Loader
from wavefeed.plan.budget import OverBudget
from wavefeed.tasks.task import Task

_log = logging.getLogger("wavefeed")
_FIRST_GUESSES = {"batch_seconds": 100, "batch_tokens": 2000, "batch_rows": 16}
_CLOSE_ENOUGH = 1.03
_TRIED_BATCHES = 4
_WORDS_FOR_NO_MEMORY = ("out of memory", "can't allocate memory", "_ALLOC_FAILED")


def largest_budget(
    corpus: Corpus, task: Task, step: Callable[[Batch], object], *, vary: str = "batch_seconds", **options: Any
) -> int:
    """The largest budget, to within 3%, at which `step` does not run out of memory on the loader's heaviest batches.

    Train a tenth below it, as memory fragments in a long run. The search stays in this process, so do it before the
    model is wrapped for several ranks, and give them all one result.

    Args:
        step: Does all that a training step does, the optimiser's part too. It may well change the model.
        vary: The budget to find: "batch_seconds", "batch_tokens" or "batch_rows".
        options: For `Loader`, as you will train with them. A value for `vary` is the first guess.
    """
    one_of("vary", vary, _FIRST_GUESSES)
    if not callable(step):
        raise SettingError(f"step must be a function of a batch, not {type(step).__name__}.")
    options = options | {"workers": 0, "rank": 0, "world_size": 1}
    budget = math.ceil(real_number(vary, options.get(vary) or _FIRST_GUESSES[vary], above=0))
    least = (task.pack_tokens or 1) if vary == "batch_tokens" else 1
    survived = 0
    failed = math.inf
    rows_before = None
    while True:
        budget = max(budget, least)
        options[vary] = budget
        try:
            with Loader(corpus, task, **options) as loader:
                batches = loader.heaviest(_TRIED_BATCHES)
        except OverBudget as error:
            if f"batch_{error.unit}" != vary:
                raise
            least = math.ceil(error.least)
            continue
        if _survives(step, batches):
            survived = budget
            rows = [batch.ids for batch in batches]
            if failed == math.inf and rows == rows_before:
                _log.warning("The batches no longer grow at %s=%d, so memory sets no limit.", vary, budget)
                return budget
            rows_before = rows
        elif budget <= least:
            raise Error(f"the step runs out of memory even at {vary}={least}, the least that holds the longest row.")
        else:
            failed = budget
        if failed <= max(survived + 1, survived * _CLOSE_ENOUGH) and survived:
            return survived
        budget = 2 * budget if failed == math.inf else int(survived + failed) // 2


def _survives(step: Callable[[Batch], object], batches: list[Batch]) -> bool:
    """The first batch comes again at the end, as an optimiser takes its memory only after the first step."""
    try:
        for batch in (*batches, batches[0]):
            step(batch)
    except (MemoryError, RuntimeError) as error:
        is_of_memory = isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)
        if not (is_of_memory or any(words in str(error) for words in _WORDS_FOR_NO_MEMORY)):
            raise
    else:
        return True
    gc.collect()  # only now, as the error's traceback held the step's tensors
    torch.cuda.empty_cache()
    return False
