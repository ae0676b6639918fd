"""The contract of a task. Ours keep to it, and so can a user's."""

import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import SettingError, real_number
from wavefeed.features.base import Features
from wavefeed.plan.budget import UNITS, LazyCosts, as_costs, budgeted
from wavefeed.tables.column import Seconds
from wavefeed.tables.row import Row
from wavefeed.tasks.parts.audio_input import AudioInput
from wavefeed.tasks.parts.limit import Limit, refuse_rows_past, rows_within
from wavefeed.tasks.parts.packed_sequences import packed_columns
from wavefeed.tensors import as_tensors
from wavefeed.text.marks import IGNORED

_Task = TypeVar("_Task", bound="Task")
_IGNORES_INNER = "wavefeed:ignores inner tasks"


class Task(ABC):
    """Turns a row into an example, and examples into a batch. It knows nothing of ranks, order or workers.

    Define `example`, and one of `collate_arrays` and `collate`. All else has a default. To read audio, keep a
    `wavefeed.AudioInput` in an attribute. Each worker process gets its own copy of the task when it starts.

    To wrap another task, keep it in an attribute. Its costs, limits, speeds and `features_on=` then apply to yours.
    """

    pack_tokens: int | None = None
    """The length of a sequence, for a task that packs several rows into each. The budget then counts sequences, and a
    batch's examples come in an order in which filling one sequence after another needs no more than were planned."""

    reads_text: bool = False
    """Whether it trains on transcripts. A corpus whose text is only in its segments is then an error."""

    @abstractmethod
    def example(self, row: Row, rng: np.random.Generator) -> Any:
        """One row's part of a batch. Draw from `rng` alone: it is a function of the seed, the epoch and the row."""

    def collate_arrays(self, examples: list[Any]) -> dict[str, Any]:
        """The batch that the model takes, with NumPy arrays where it is to get tensors.

        The workers then need no torch, which saves each of them seconds and hundreds of megabytes. Keep none of the
        arrays beyond the call, as their memory is used again.
        """
        raise SettingError(f"{type(self).__name__} must define collate_arrays or collate.")

    def collate(self, examples: list[Any]) -> dict[str, Any]:
        """The batch that the model takes. By default that of `collate_arrays`, with tensors.

        If you define it, the loader hands out just what it returns. With `device=`, arrays arrive there as tensors.
        """
        batch: dict[str, Any] = as_tensors(self.collate_arrays(examples))
        return batch

    def after_features(self, batch: dict[str, Any]) -> dict[str, Any]:
        """With `features_on=` alone: the batch to hand out, given the one whose features have just been computed.

        It is for whatever `collate_arrays` would make of the features' values. It runs in the training process.
        """
        inner = _wrapped(self)
        return inner.after_features(batch) if inner else batch

    def for_corpus(self, corpus: Corpus) -> Self:
        """The task that a loader runs on this corpus, which it asks for before all else. By default this one.

        A task whose examples draw on other rows returns a copy that knows the corpus, in which `row.index` counts.
        """
        bound = {name: inner.for_corpus(corpus) for name, inner in _inner_tasks(self).items()}
        return _with_parts(self, bound)

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """What each row adds to a batch at most, in seconds and in tokens, found without decoding.

        Each of the two is an array, a function that gives one and is called only if the budget needs it, or None.
        `corpus.measure` finds counts of tokens once. By default a row costs what its audio input makes of its duration.
        """
        if inner := _wrapped(self):
            return inner.costs(corpus)
        inputs = _audio_inputs(self).values()
        if not inputs:
            return lambda: corpus.durations, None
        return lambda: np.max([own.most_seconds(corpus.durations) for own in inputs], axis=0), None

    def variant_costs(self, corpus: Corpus) -> Sequence[tuple[LazyCosts, LazyCosts]]:
        """The `costs` of each variant of the rows, where they come in several lengths. `costs` must cover them all.

        The plan chooses among them evenly, so that they add no padding, and `example` finds its choice in
        `row.variant`. By default they are the speeds of the task's audio input.
        """
        inputs = {name: own._variants() for name, own in _audio_inputs(self).items()}
        inputs = {name: variants for name, variants in inputs.items() if variants}
        if len({len(variants) for variants in inputs.values()}) > 1:
            raise SettingError("the task's audio inputs have different numbers of speeds. Give them the same.")
        each = (dict(zip(inputs, chosen, strict=True)) for chosen in zip(*inputs.values(), strict=True))
        return [_with_inputs(self, chosen).costs(corpus) for chosen in each]

    def length_limits(self, corpus: Corpus) -> Sequence[Limit]:
        """The most that the model takes of a row. A loader refuses a corpus with a row past any, as nothing is cut."""
        inner = _wrapped(self)
        return inner.length_limits(corpus) if inner else []

    def collate_packed(self, examples: Sequence[Mapping[str, Any]], padding: Mapping[str, float]) -> dict[str, Any]:
        """For `collate_arrays` in a task with `pack_tokens`: return the examples joined into packed sequences.

        The batch also gets `position_ids`, `seq_idx` and the bounds for variable-length attention.

        Args:
            examples: Each has an array with a value for each token under `input_ids`, and under any other keys.
            padding: The keys to join, each with its padding value, as in {"input_ids": 0, "labels": -100}.
        """
        if not self.pack_tokens:
            raise SettingError(
                f"collate_packed needs the length of a sequence. Set pack_tokens in {type(self).__name__}."
            )
        return packed_columns(examples, padding, self.pack_tokens)

    def count_targets(self, batch: dict[str, Any]) -> int | None:
        """What the model's loss on this batch is a mean over, for `Batch.num_targets`. None stands for its rows.

        It gets the batch as `collate` gives it. By default it counts the entries of integer `labels` that are not -100.
        """
        labels: Any = batch.get("labels")
        torch = sys.modules.get("torch")
        if torch and isinstance(labels, torch.Tensor) and not labels.is_floating_point():
            labels = labels.long().numpy(force=True)  # torch would start its threads for a large one
        if isinstance(labels, np.ndarray) and labels.dtype.kind == "i":
            return int(np.count_nonzero(labels != IGNORED))
        return None

    def within_limits(
        self, corpus: Corpus, *, batch_seconds: float | None = None, batch_tokens: int | None = None
    ) -> Corpus:
        """The rows that this task's model can take, and that fit these budgets. A warning counts the others."""
        corpus = rows_within(self.length_limits(corpus), corpus)
        if batch_seconds is None and batch_tokens is None:
            return corpus
        budgets = []
        for unit, costs, most in zip(UNITS, self.costs(corpus), (batch_seconds, batch_tokens), strict=True):
            if most is not None:
                sizes = budgeted(unit, as_costs(unit, costs, len(corpus)))
                budgets.append(Limit(sizes, real_number(f"batch_{unit}", most, above=0), unit))
        return rows_within(budgets, corpus)

    def _refuse_unfit_features(self, corpus: Corpus) -> None:
        for audio in _audio_inputs(self).values():
            audio._refuse_unfit(corpus)

    def _generate_options(self, row: Row) -> dict[str, str]:
        """Return the arguments that make a model's `generate` begin as this row's labels do."""
        return {}

    def _as_released(self) -> Self:
        """Return a copy with the costs of release 0.2 if they differ, for a saved state that does not match."""
        if not _inner_tasks(self):
            return self
        released = copy.copy(self)
        vars(released)[_IGNORES_INNER] = True
        return released


# What the loader needs of a task. These are functions, so that no attribute of a user's subclass can hide them.


def collates_arrays(task: Task) -> bool:
    """Whether the task's batches are those of `collate_arrays`, as it has no `collate` of its own."""
    return getattr(task.collate, "__func__", None) is Task.collate


def refuse_unfit(task: Task, corpus: Corpus) -> None:
    """Refuse, before training, a corpus that has rows past the task's limits, or features that it cannot use."""
    if collates_arrays(task) and getattr(task.collate_arrays, "__func__", None) is Task.collate_arrays:
        task.collate_arrays([])  # which says what to define
    task._refuse_unfit_features(corpus)
    refuse_rows_past(task.length_limits(corpus), corpus)


def heard_seconds(task: Task, durations: Seconds) -> Seconds:
    """Return how much of clips of these durations the task's augmentations leave."""
    crops = [crop for audio in _audio_inputs(task).values() for crop in audio._crop_seconds()]
    return np.minimum(durations, min(crops)) if crops else durations


def without_augmentation(task: Task) -> Task:
    """Return the task for evaluation. The tasks that it wraps lose their augmentation too."""
    return _with_inputs(task, {path: audio._for_evaluation() for path, audio in _audio_inputs(task).items()})


def as_released(task: Task) -> Task:
    return task._as_released()


def generate_options(task: Task, row: Row) -> dict[str, str]:
    return task._generate_options(row)


def leaving_features(task: Task) -> tuple[Task, list[Features]]:
    """A copy of the task that leaves its features to the loader, and the extractors that its `Pending`s count in."""
    if not collates_arrays(task):
        raise SettingError("features_on= needs a task that defines collate_arrays, and has no collate of its own.")
    inputs = {}
    extractors: list[Features] = []
    for name, audio in _audio_inputs(task).items():
        if features := audio._batchable():
            inputs[name] = audio._leaving_features(len(extractors))
            extractors.append(features)
    if not extractors:
        raise SettingError("features_on= needs a task whose features= is one of wavefeed.features, with its own call.")
    return _with_inputs(task, inputs), extractors


def _inner_tasks(task: Task) -> dict[str, Task]:
    attributes = {} if _IGNORES_INNER in vars(task) else vars(task)
    return {name: value for name, value in attributes.items() if isinstance(value, Task)}


def _wrapped(task: Task) -> Task | None:
    """Return the one task that reads all its audio, if it has one."""
    inner = list(_inner_tasks(task).values())
    return inner[0] if len(inner) == 1 and not any(isinstance(one, AudioInput) for one in vars(task).values()) else None


def _audio_inputs(task: Task) -> dict[tuple[str, ...], AudioInput]:
    """Return its inputs and those of the tasks within it, by the names of the attributes that lead to each."""
    inputs: dict[tuple[str, ...], AudioInput] = {
        (name,): value for name, value in vars(task).items() if isinstance(value, AudioInput)
    }
    within = {
        (name, *path): audio
        for name, inner in _inner_tasks(task).items()
        for path, audio in _audio_inputs(inner).items()
    }
    return {**inputs, **within}


def _with_inputs(task: Task, inputs: Mapping[tuple[str, ...], AudioInput]) -> Task:
    parts: dict[str, object] = {path[0]: audio for path, audio in inputs.items() if len(path) == 1}
    for name, inner in _inner_tasks(task).items():
        parts[name] = _with_inputs(inner, {path[1:]: audio for path, audio in inputs.items() if path[0] == name})
    return _with_parts(task, parts)


def _with_parts(task: _Task, parts: Mapping[str, object]) -> _Task:
    if all(part is vars(task)[name] for name, part in parts.items()):
        return task
    changed = copy.copy(task)
    vars(changed).update(parts)
    return changed
