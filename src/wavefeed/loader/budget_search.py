"""`wavefeed.largest_budget`: the largest batches for which a training step fits in memory."""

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
_TRIED_BATCHES = 6  # one for each measure of `Loader.heaviest`
_WORDS_FOR_NO_MEMORY = ("out of memory", "can't allocate memory", "_ALLOC_FAILED")


def largest_budget(
    corpus: Corpus, task: Task, step: Callable[[Batch], object], *, vary: str = "batch_seconds", **options: Any
) -> int:
    """Return the largest budget, to within 3%, at which a training step does not run out of memory.

    The search runs `step` on the batches of `Loader.heaviest`, with different budgets. Train with 90% of the result,
    because memory becomes fragmented in long runs.

    The step changes the model, so search before you load its weights. The search runs in this process alone, so do it
    before you wrap the model for several ranks, and give all ranks the same result.

    Args:
        corpus: The training corpus.
        task: The training task.
        step: A function that runs a whole training step on a batch: the forward pass, the backward pass and the
            optimiser's step. `MemoryError` and PyTorch's out-of-memory errors count as too large a budget.
        vary: The budget to find: "batch_seconds", "batch_tokens" or "batch_rows".
        **options: Other options of `Loader`, as you will train with them. A value for the budget that `vary` names is
            the first guess. `workers`, `rank` and `world_size` are ignored.

    Returns:
        The budget, in the unit of `vary`. If the batches stop growing before memory runs out, a warning is logged, and
            the last budget that was tried is returned.

    Raises:
        Error: If the step runs out of memory even at the smallest budget that holds the longest row.

    Examples:
        >>> def step(batch):
        ...     if batch["speech"].numel() > 50 * 16_000:
        ...         raise MemoryError
        >>> wf.largest_budget(wf.open("demo/manifest.jsonl"), wf.tasks.ASR(), step)
        50
    """
    one_of("vary", vary, _FIRST_GUESSES)
    if not callable(step):
        raise SettingError(f"step must be a function of a batch, not {type(step).__name__}.")
    options = options | {"workers": 0, "rank": 0, "world_size": 1}
    budget = math.ceil(real_number(vary, options.get(vary) or _FIRST_GUESSES[vary], above=0))
    min_budget = (task.pack_tokens or 1) if vary == "batch_tokens" else 1
    survived = 0
    failed = math.inf
    rows_before = None
    while True:
        budget = max(budget, min_budget)
        options[vary] = budget
        try:
            with Loader(corpus, task, **options) as loader:
                batches = loader.heaviest(_TRIED_BATCHES)
        except OverBudget as error:
            if f"batch_{error.unit}" != vary:
                raise
            min_budget = math.ceil(error.min_budget)
            continue
        if _survives(step, batches):
            survived = budget
            rows = [batch.ids for batch in batches]
            if failed == math.inf and rows == rows_before:
                _log.warning("The batches no longer grow at %s=%d, so memory sets no limit.", vary, budget)
                return budget
            rows_before = rows
        elif budget <= min_budget:
            raise Error(
                f"the step runs out of memory even at {vary}={min_budget}, the smallest budget that holds "
                "the longest row. Drop the longest rows, or make the step use less memory."
            )
        else:
            failed = budget
        if failed <= max(survived + 1, survived * _CLOSE_ENOUGH) and survived:
            return survived
        budget = 2 * budget if failed == math.inf else int(survived + failed) // 2


def _survives(step: Callable[[Batch], object], batches: list[Batch]) -> bool:
    """Return whether `step` fits in memory for all batches.

    The first batch is run again at the end, because an optimiser allocates its state only after the first step.
    """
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
