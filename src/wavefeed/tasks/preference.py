"""Preference pairs, for DPO and similar methods."""

import copy
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError, real_number
from wavefeed.plan.budget import UNITS, Costs, LazyCosts, as_costs
from wavefeed.tables.row import Row, blame
from wavefeed.tasks.parts.audio_input import sharing_reads
from wavefeed.tasks.parts.limit import Limit
from wavefeed.tasks.parts.sides import REJECTED, sides_of
from wavefeed.tasks.task import Task, collates_arrays
from wavefeed.text.marks import IGNORED

_REFERENCE = ("ref_chosen_logps", "ref_rejected_logps")


class Preference(Task):
    """A task for preference pairs, as in DPO. It wraps another task, and runs it on both answers of each pair.

    **Rows** hold a pair in one of these forms:

    | Written by | Columns |
    | --- | --- |
    | ms-swift | A conversation, and `rejected_response`, `rejected_messages` or `rejected_audios` |
    | LLaMA-Factory, TRL | A prompt, and `chosen` and `rejected` as texts or messages; or two whole conversations |
    | You, for `CodecLM` | `codes` or `chosen_codes`, and `rejected_codes` |
    | You, for transcripts | `text` or `chosen_text`, and `rejected_text` |

    The batch has all chosen sequences and then all rejected ones, padded on the right, as the loss of TRL's
    `DPOTrainer` takes them. It has the wrapped task's keys except `labels`, and these, where B is the number of pairs:

    | Key | Shape | Type | Padding |
    | --- | --- | --- | --- |
    | `completion_mask` | (2 × B, L), 1 on the answers from the first that differs | int64 | 0 |
    | `ref_chosen_logps`, `ref_rejected_logps` | (B,), if the corpus has these columns | float32 | |

    Audio that both sides have is decoded and augmented once, and both sides get the same random choices.

    - **Cost:** twice the cost of the longer side, in seconds and in tokens. A pair counts as one row.
    - **Limits:** the wrapped task's limits, for each side.
    - **`num_targets`:** the pairs.
    - **Augmentations and stored features:** as in the wrapped task. Pass `augment=` to that task.

    Args:
        task: The task to wrap: `Chat`, `SpeechLLM` or `CodecLM`. A custom task works if its `collate_arrays` returns
            `input_ids`, `attention_mask` and `labels`. It cannot have `pack=`, `generate=True` or `layout="aligned"`.
    """

    def __init__(self, task: Task) -> None:
        if not isinstance(task, Task) or not collates_arrays(task):
            raise SettingError(f"Preference takes a task with collate_arrays, such as tasks.Chat, not {task!r}.")
        if task.pack_tokens:
            raise SettingError("each side of a pair needs a separate sequence. Remove pack= from the task.")
        self._task = task

    def for_corpus(self, corpus: Corpus) -> Self:
        """Return a copy whose wrapped task is bound to the chosen side of the corpus."""
        if not any(name in corpus.columns for name in REJECTED):
            raise SettingError(f"{corpus.view.name} has no preference pairs. It needs one of the columns {REJECTED}.")
        bound = copy.copy(self)
        bound._task = self._task.for_corpus(_sides(corpus)[0])
        return self if bound._task is self._task else bound

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        with blame(row):
            if all(row.get(name) is None for name in REJECTED):
                raise Error("it has no rejected answer. Give it one, or filter it out.")
            state, sides = rng.bit_generator.state, []
            with sharing_reads():
                for table in sides_of(row.table):
                    rng.bit_generator.state = state
                    sides.append(self._task.example(row.over(table), rng))
            return {"sides": sides} | {name: real_number(name, row[name]) for name in _REFERENCE if name in row}

    def collate_arrays(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = self._task.collate_arrays([example["sides"][side] for side in (0, 1) for example in examples])
        if not {"input_ids", "attention_mask", "labels"} <= batch.keys():
            raise SettingError("Preference needs a task that gives input_ids and labels. Remove generate= or layout=.")
        _move_padding_to_the_right(batch)
        batch["completion_mask"] = _completions(batch["input_ids"], batch.pop("labels") != IGNORED)
        given = [name for name in _REFERENCE if name in examples[0]]
        return batch | {name: np.array([example[name] for example in examples], np.float32) for name in given}

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """Return twice the cost of each pair's longer side."""
        seconds, tokens = zip(*map(self._task.costs, _sides(corpus)), strict=True)
        return partial(_doubled, UNITS[0], seconds, len(corpus)), partial(_doubled, UNITS[1], tokens, len(corpus))

    def length_limits(self, corpus: Corpus) -> list[Limit]:
        """Return the wrapped task's limits for each side."""
        return [limit for side in _sides(corpus) for limit in self._task.length_limits(side)]

    def count_targets(self, batch: dict[str, Any]) -> int:
        """Return the number of pairs."""
        return len(batch["input_ids"]) // 2


def _sides(corpus: Corpus) -> list[Corpus]:
    view = corpus.view
    return [Corpus(view.over(sides_of(table)[side] for table in view.tables)) for side in (0, 1)]


def _doubled(unit: str, sides: tuple[LazyCosts, ...], rows: int) -> Any:
    chosen, rejected = (as_costs(unit, costs, rows) for costs in sides)
    longer: Costs | None = None if chosen is None or rejected is None else np.maximum(chosen, rejected)
    return None if longer is None else 2 * longer


def _move_padding_to_the_right(batch: dict[str, Any]) -> None:
    paddings = batch["attention_mask"].argmax(axis=1).tolist()
    for key in (
        ("input_ids", "attention_mask", "labels", "token_type_ids", "mm_token_type_ids") if any(paddings) else ()
    ):
        for values, padding in zip(batch.get(key, ()), paddings, strict=False):
            values[:] = np.roll(values, -padding)


def _completions(ids: NDArray[np.int64], is_answer: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return a mask of the answers, from the first answer in which the two sides differ.

    Earlier answers belong to the prompt.
    """
    differs = np.not_equal(*np.split(ids, 2))
    first_difference = np.tile(np.where(differs.any(axis=1), differs.argmax(axis=1), ids.shape[1]), 2)
    answers = np.cumsum(np.diff(is_answer.astype(np.int8), prepend=0) > 0, axis=1)  # which answer each token is in
    is_later = is_answer & (np.arange(ids.shape[1]) >= first_difference[:, None])
    first_answer = np.where(is_later, answers, answers[:, -1:]).min(axis=1, keepdims=True)
    return np.asarray(is_answer & (answers >= first_answer), np.int64)
