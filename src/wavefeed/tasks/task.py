"""The base class of all tasks, built-in and custom, and the functions through which the loader uses a task."""

import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import SettingError, real_number
from wavefeed.features.base import Features
from wavefeed.plan.budget import UNITS, LazyCosts, as_costs, required_costs
from wavefeed.tables.column import Seconds
from wavefeed.tables.row import Row
from wavefeed.tasks.parts.audio_input import AudioInput
from wavefeed.tasks.parts.limit import Limit, check_limits, rows_within
from wavefeed.tasks.parts.packed_sequences import packed_columns
from wavefeed.tensors import as_tensors
from wavefeed.text.marks import IGNORED

_Task = TypeVar("_Task", bound="Task")
_IGNORES_INNER = "wavefeed:ignores inner tasks"


class Task(ABC):
    """The base class of tasks. A task turns a row into an example, and a list of examples into a batch.

    A task knows nothing about ranks, order or workers. Each worker process gets a copy of the task when it starts.

    Define `example`, and either `collate_arrays` or `collate`. Everything else has a default. To read audio, keep a
    `wavefeed.AudioInput` in an attribute. The built-in tasks follow the same contract. `wavefeed/tasks/asr.py` uses
    only public names, so you can start from a copy of that file.

    To change a built-in task, keep it in an attribute of your task, and call its `example` and `collate_arrays`. Its
    costs, limits, speeds and `features_on=` then apply to your task.

    Examples:
        >>> import numpy as np
        >>> class SpeakerID(wf.Task):
        ...     def __init__(self, speakers):
        ...         self.speakers = speakers
        ...         self.audio = wf.AudioInput(features=wf.features.Fbank())
        ...
        ...     def example(self, row, rng):
        ...         return self.audio.read(row, rng), self.speakers.index(row["speaker"])
        ...
        ...     def collate_arrays(self, examples):
        ...         clips, labels = zip(*examples)
        ...         speech, lengths = self.audio.collate(clips)
        ...         return {"speech": speech, "lengths": lengths, "labels": np.array(labels)}
        >>> corpus = wf.open("demo/test.jsonl")
        >>> task = SpeakerID(sorted({row["speaker"] for row in corpus}))
        >>> next(iter(wf.Loader(corpus, task, batch_rows=3, workers=0)))
        <Batch of 3 rows: speech: float32 (3, 331, 80), lengths: int64 (3,), labels: int64 (3,)>
    """

    pack_tokens: int | None = None
    """The length of a sequence in tokens, for a task that packs several rows into each sequence.

    When it is set, `batch_tokens` and `batch_rows` count sequences instead of rows. The examples of a batch arrive in
    an order in which filling one sequence after another needs no more sequences than were planned. See
    `collate_packed`.
    """

    reads_text: bool = False
    """Whether the task trains on transcripts.

    If true, the loader raises an error for a corpus whose text is only in its segments, or whose transcripts were not
    read.
    """

    @abstractmethod
    def example(self, row: Row, rng: np.random.Generator) -> Any:
        """Return one row's part of a batch. It may be any object that your collate method understands.

        Args:
            row: The row to read.
            rng: A NumPy generator that depends only on the seed, the epoch and the row. Take all random numbers from
                it, so that batches do not depend on the workers and resuming is exact. For third-party code that uses
                global generators, see `wavefeed.seeded`.
        """

    def collate_arrays(self, examples: list[Any]) -> dict[str, Any]:
        """Join examples into a batch of NumPy arrays. The loader yields the arrays as tensors.

        With this method the workers need not import torch, which saves each of them seconds and hundreds of megabytes.
        Do not keep the arrays after the call, because their memory is reused.

        Args:
            examples: The result of `example` for each row of the batch.
        """
        raise SettingError(f"{type(self).__name__} must define collate_arrays or collate.")

    def collate(self, examples: list[Any]) -> dict[str, Any]:
        """Join examples into the final batch. The default calls `collate_arrays` and converts its arrays to tensors.

        Override it instead of `collate_arrays` to have the loader yield exactly what you return. NumPy arrays then
        become tensors only if the loader has `device=`.

        Args:
            examples: The result of `example` for each row of the batch.
        """
        batch: dict[str, Any] = as_tensors(self.collate_arrays(examples))
        return batch

    def after_features(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Return the final batch after the loader has computed its features. It is called only with `features_on=`.

        With `features_on=`, `collate_arrays` gets a placeholder for the features, which has only a `shape`. Put any
        work that needs their values here. This method runs in the training process.

        Args:
            batch: The batch, with its features as tensors on the device.
        """
        inner = _wrapped(self)
        return inner.after_features(batch) if inner else batch

    def for_corpus(self, corpus: Corpus) -> Self:
        """Return the task that a loader should use for a corpus. The default is this task.

        The loader calls this method first. Override it if an example needs other rows, and return a copy of the task
        that holds the corpus.

        Args:
            corpus: The loader's corpus. `row.index` is an index into it.
        """
        bound = {name: inner.for_corpus(corpus) for name, inner in _inner_tasks(self).items()}
        return _with_parts(self, bound)

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """Return upper bounds on each row's size in seconds and in tokens, without decoding audio.

        The loader uses them for `batch_seconds` and `batch_tokens`. By default a row costs its duration after the audio
        input's augmentations, and has no cost in tokens. `Corpus.measure` computes token counts once and caches them.

        Args:
            corpus: The rows to measure.

        Returns:
            A pair `(seconds, tokens)`. Each is an array with one number per row, None, or a function that returns the
                array. A function is called only if the budget needs that unit.
        """
        if inner := _wrapped(self):
            return inner.costs(corpus)
        inputs = _audio_inputs(self).values()
        if not inputs:
            return lambda: corpus.durations, None
        return lambda: np.max([audio.most_seconds(corpus.durations) for audio in inputs], axis=0), None

    def variant_costs(self, corpus: Corpus) -> Sequence[tuple[LazyCosts, LazyCosts]]:
        """Return the `costs` of each variant, for a task that can give a row several different lengths.

        The plan chooses evenly among the variants before it makes batches, so they add no padding. `example` finds the
        choice in `row.variant`. `costs` must be an upper bound for all variants. By default the variants are the speeds
        of the task's audio input.

        Args:
            corpus: The rows to measure.

        Returns:
            One pair `(seconds, tokens)` per variant, or an empty list if there are no variants.
        """
        inputs = {name: audio._variants() for name, audio in _audio_inputs(self).items()}
        inputs = {name: variants for name, variants in inputs.items() if variants}
        if len({len(variants) for variants in inputs.values()}) > 1:
            raise SettingError(
                "the task's audio inputs have different numbers of speeds. Give each input the same number."
            )
        combinations = (dict(zip(inputs, chosen, strict=True)) for chosen in zip(*inputs.values(), strict=True))
        return [_with_inputs(self, chosen).costs(corpus) for chosen in combinations]

    def length_limits(self, corpus: Corpus) -> Sequence[Limit]:
        """Return the model's limits on the size of a row, as a list of `wavefeed.Limit`. The default is no limits.

        Nothing is truncated. A loader raises an error for a corpus with a row over a limit, and `within_limits` drops
        such rows.

        Args:
            corpus: The rows to measure.
        """
        inner = _wrapped(self)
        return inner.length_limits(corpus) if inner else []

    def collate_packed(self, examples: Sequence[Mapping[str, Any]], padding: Mapping[str, float]) -> dict[str, Any]:
        """Join examples into packed sequences, each of which holds several rows.

        To pack in your own task, set `pack_tokens`, return tokens from `costs`, and call this method from
        `collate_arrays`. `Chat`, `CodecLM` and `SpeechLLM` do so when you pass `pack=`.

        `batch_tokens` and `batch_rows` then count sequences instead of rows, and `batch_seconds` still bounds clips ×
        longest clip. In a large corpus the plan fills 99% of each sequence, minus a margin of 0.1 s for each clip. With
        `batch_rows=1` there is no padding at all, which suits flash attention.

        The batch has the keys of `padding`, except `attention_mask`. The first label of each row is -100. These keys
        are added, where B is the number of sequences and L is the length of the longest:

        | Key | Shape | Type | Value |
        | --- | --- | --- | --- |
        | `position_ids` | (B, L) | int64 | Counts from 0 in each row, and again in the padding |
        | `seq_idx` | (B, L) | int32 | The index of each token's row, or -1 on padding |
        | `cu_seq_lens_q`, `cu_seq_lens_k` | (segments + 1,) | int32 | Segment boundaries in the flattened batch |
        | `max_length_q`, `max_length_k` | | int | The length of the longest segment |
        | `use_cache` | | bool | False |

        A segment is one row, or the padding at the end of a sequence. Pass all keys to the model. With an attention
        mask or a cache, the model would let each row attend to the rows before it.

        Before version 4.53, transformers ignores the boundaries. In later versions it depends on the model class. So
        test your model in float32: a packed row must have the same logits as that row alone.

        Args:
            examples: One mapping per row, with an array of one value per token for each key. `input_ids` is required.
            padding: The keys to join, each with its padding value, such as `{"input_ids": 0, "labels": -100}`.

        Raises:
            Error: If `pack_tokens` is not set, or an example is longer than it.
        """
        if not self.pack_tokens:
            raise SettingError(
                f"collate_packed needs the length of a sequence. Set pack_tokens in {type(self).__name__}."
            )
        return packed_columns(examples, padding, self.pack_tokens)

    def count_targets(self, batch: dict[str, Any]) -> int | None:
        """Return the number of items that the model's loss is averaged over. It becomes `Batch.num_targets`.

        The default counts the entries of integer `labels` that are not -100. Without such labels, it returns None.

        Args:
            batch: The batch, as `collate` returns it.

        Returns:
            The count, or None to count the rows.
        """
        labels: Any = batch.get("labels")
        torch = sys.modules.get("torch")
        if torch and isinstance(labels, torch.Tensor) and not labels.is_floating_point():
            labels = labels.long().numpy(force=True)  # counting in torch would start its threads for a large tensor
        if isinstance(labels, np.ndarray) and labels.dtype.kind == "i":
            return int(np.count_nonzero(labels != IGNORED))
        return None

    def within_limits(
        self, corpus: Corpus, *, batch_seconds: float | None = None, batch_tokens: int | None = None
    ) -> Corpus:
        """Return the corpus without the rows that exceed the task's limits or a batch budget.

        A warning says how many rows were dropped.

        Args:
            corpus: The corpus to filter.
            batch_seconds: Also drop the rows that cost more than this many seconds.
            batch_tokens: Also drop the rows that cost more than this many tokens.
        """
        corpus = rows_within(self.length_limits(corpus), corpus)
        if batch_seconds is None and batch_tokens is None:
            return corpus
        budgets = []
        for unit, costs, budget in zip(UNITS, self.costs(corpus), (batch_seconds, batch_tokens), strict=True):
            if budget is not None:
                sizes = required_costs(unit, as_costs(unit, costs, len(corpus)))
                budgets.append(Limit(sizes, real_number(f"batch_{unit}", budget, above=0), unit))
        return rows_within(budgets, corpus)

    def _check_stored_features(self, corpus: Corpus) -> None:
        for audio in _audio_inputs(self).values():
            audio._check_prepared_features(corpus)

    def _generate_options(self, row: Row) -> dict[str, str]:
        """Return the arguments that make a model's `generate` begin with the same tokens as this row's labels."""
        return {}

    def _as_released(self) -> Self:
        """Return a copy with the costs of release 0.2, if they differ. It is tried if a saved state does not match."""
        if not _inner_tasks(self):
            return self
        released = copy.copy(self)
        vars(released)[_IGNORES_INNER] = True
        return released


# What the loader needs of a task. These are functions, so that no attribute of a user's subclass can hide them.


def collates_arrays(task: Task) -> bool:
    """Return whether the task makes its batches with `collate_arrays`, and does not override `collate`."""
    return getattr(task.collate, "__func__", None) is Task.collate


def check_task_on_corpus(task: Task, corpus: Corpus) -> None:
    """Raise an error before training if a row is over the task's limits, or the task cannot use stored features."""
    if collates_arrays(task) and getattr(task.collate_arrays, "__func__", None) is Task.collate_arrays:
        task.collate_arrays([])  # raises an error that says which method to define
    task._check_stored_features(corpus)
    check_limits(task.length_limits(corpus), corpus)


def seconds_after_crop(task: Task, durations: Seconds) -> Seconds:
    """Return the durations that remain of these clips after the task's crops."""
    crops = [crop for audio in _audio_inputs(task).values() for crop in audio._crop_seconds()]
    return np.minimum(durations, min(crops)) if crops else durations


def without_augmentation(task: Task) -> Task:
    """Return the task for evaluation, without its augmentations or those of the tasks that it wraps."""
    return _with_inputs(task, {path: audio._for_evaluation() for path, audio in _audio_inputs(task).items()})


def as_released(task: Task) -> Task:
    return task._as_released()


def generate_options(task: Task, row: Row) -> dict[str, str]:
    return task._generate_options(row)


def defer_features(task: Task) -> tuple[Task, list[Features]]:
    """Return a copy of the task that defers its features to the loader, and the list of extractors.

    `Pending.extractor` is an index into that list.
    """
    if not collates_arrays(task):
        raise SettingError("features_on= needs a task that defines collate_arrays and does not override collate.")
    inputs = {}
    extractors: list[Features] = []
    for name, audio in _audio_inputs(task).items():
        if features := audio._batchable():
            inputs[name] = audio._with_deferred_features(len(extractors))
            extractors.append(features)
    if not extractors:
        raise SettingError(
            "features_on= needs a task whose features= is one of wavefeed.features, without an overridden __call__."
        )
    return _with_inputs(task, inputs), extractors


def _inner_tasks(task: Task) -> dict[str, Task]:
    attributes = {} if _IGNORES_INNER in vars(task) else vars(task)
    return {name: value for name, value in attributes.items() if isinstance(value, Task)}


def _wrapped(task: Task) -> Task | None:
    """Return the task's only inner task, unless the task also has an audio input itself."""
    inner = list(_inner_tasks(task).values())
    return (
        inner[0]
        if len(inner) == 1 and not any(isinstance(value, AudioInput) for value in vars(task).values())
        else None
    )


def _audio_inputs(task: Task) -> dict[tuple[str, ...], AudioInput]:
    """Return the audio inputs of the task and of its inner tasks, keyed by their paths of attribute names."""
    inputs: dict[tuple[str, ...], AudioInput] = {
        (name,): value for name, value in vars(task).items() if isinstance(value, AudioInput)
    }
    nested = {
        (name, *path): audio
        for name, inner in _inner_tasks(task).items()
        for path, audio in _audio_inputs(inner).items()
    }
    return {**inputs, **nested}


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
