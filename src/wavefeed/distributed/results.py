"""Losses and results across ranks."""

from collections import Counter
from collections.abc import Iterable, Sequence, Sized
from typing import Any, Protocol

import numpy as np
import torch
from torch import distributed

from wavefeed.columns.join import Gathered, mark_of
from wavefeed.distributed.ranks import Ranks, distributed_ranks
from wavefeed.errors import Error, SettingError
from wavefeed.tables.row import Row
from wavefeed.tensors import map_tensors


class LoaderBatch(Protocol):
    """The attributes of a loader's batch."""

    rows: Sequence[Row]
    filler: bool
    num_targets: int
    ranks: Ranks


def loss_weights(batches: Sequence[LoaderBatch], *, group: Any = None) -> torch.Tensor:
    """Return the factor for each batch's mean loss, so that every target of an optimiser step counts equally.

    Batches differ in size, so a mean of their mean losses would favour small batches. The factor is:

    `batch.num_targets` × number of ranks ÷ the step's targets on all ranks

    This allows for DDP's and FSDP's averaging of gradients over ranks, so divide by nothing else. A filler's factor is
    0. All ranks must call this function, which takes one small all-reduce.

    Args:
        batches: This rank's batches for one optimiser step, as the loader yielded them.
        group: The torch.distributed process group to reduce over. The default is all processes.

    Returns:
        A float32 tensor with one factor for each batch. It is on the CPU, unless the backend works only on GPUs.

    Raises:
        Error: If a batch has been rebuilt without its attributes.

    Examples:
        >>> batches = list(wf.Loader(wf.open("demo/manifest.jsonl"), wf.tasks.ASR(), batch_seconds=200, workers=0))
        >>> weights = wf.loss_weights(batches)  # then call (mean_loss * weight).backward() for each batch
        >>> len(weights), round(float(weights.sum()), 3)
        (4, 1.0)
    """
    return weights_of([targets_of(batch) for batch in batches], group)


def weights_of(counts: list[int], group: Any = None) -> torch.Tensor:
    """Return `loss_weights` for batches with these numbers of targets."""
    mean = mean_over_ranks(sum(counts), group)
    return _as_tensor(counts, mean.device) / mean.clamp(min=torch.finfo().tiny)


def targets_of(batch: LoaderBatch) -> int:
    if not hasattr(batch, "num_targets"):
        raise SettingError(
            "this batch has no num_targets, because rebuilding a batch drops its attributes. "
            "Pass the batch as the loader yielded it, or move it with batch.to(device)."
        )
    return batch.num_targets


def mean_over_ranks(value: float, group: Any = None) -> torch.Tensor:
    """Return the mean of `value` over the ranks. It stays on the backend's device, so the host need not wait for it."""
    if distributed_ranks() is None:
        return _as_tensor(value, torch.device("cpu"))
    kinds = [pair.partition(":")[0] for pair in distributed.get_backend_config(group).split(",")]
    total = _as_tensor(value, torch.device("cpu" if "cpu" in kinds else kinds[0]))
    distributed.all_reduce(total, group=group)
    return total / distributed.get_world_size(group)


def _as_tensor(values: float | list[int], device: torch.device) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32, device="cpu").to(device, non_blocking=device.type == "cuda")


class Results:
    """A collector of one result for each row, which gathers the results of all ranks in the corpus's order.

    Use it for evaluation or inference, with a loader that has `shuffle=False`. Fillers are ignored. `Corpus.join` can
    add the results to the corpus.

    Examples:
        >>> results = wf.Results()
        >>> corpus = wf.open("demo/manifest.jsonl")
        >>> for batch in wf.Loader(corpus, wf.tasks.ASR(), batch_seconds=200, shuffle=False, workers=0):
        ...     results.add(batch, batch["speech_lengths"])
        >>> results.gather()[:2]
        [('demo-00', tensor(53225)), ('demo-01', tensor(39581))]
    """

    def __init__(self) -> None:
        self._rows: dict[int, tuple[str, Any, str]] = {}
        self._ranks: set[Ranks] = set()

    def add(self, batch: LoaderBatch, results: Iterable[Any]) -> None:
        """Store the results of one batch, unless it is a filler. If a row comes twice, its first result is kept.

        Args:
            batch: The batch, as the loader yielded it.
            results: A list, array or tensor with one result for each row. Tensors are detached and copied to the CPU.

        Raises:
            Error: If the number of results differs from the number of rows.
        """
        targets_of(batch)
        if not isinstance(results, Sized) or isinstance(results, str | dict) or getattr(results, "ndim", 1) == 0:
            raise SettingError(f"give a list or a tensor with one result for each row, not {type(results).__name__}.")
        if len(results) != len(batch.rows):
            raise SettingError(
                f"the batch has {len(batch.rows)} rows, but there are {len(results)} results. Give one for each row."
            )
        self._ranks.add(batch.ranks)
        if not batch.filler:
            for row, result in zip(batch.rows, map_tensors(lambda tensor: tensor.detach().cpu(), results), strict=True):
                copied = result.copy() if isinstance(result, np.ndarray) else map_tensors(torch.clone, result)
                self._rows.setdefault(row.index, (row.id, copied, mark_of(row)))

    def gather(self, *, group: Any = None) -> list[tuple[str, Any]]:
        """Return the results of all ranks. All ranks must call this, and all get the same list.

        Args:
            group: The torch.distributed process group to gather from. The default is all processes.

        Returns:
            An (id, result) pair for each row, in the corpus's order.

        Raises:
            Error: If the results of some of the loader's ranks are missing.
        """
        parts = [(self._rows, self._ranks)]
        if distributed_ranks():
            parts *= distributed.get_world_size(group)
            distributed.all_gather_object(parts, parts[0], group=group)
        for size, count in Counter(part.world_size for part in set().union(*(ranks for _, ranks in parts))).items():
            if count < size:
                raise Error(
                    f"the results are from only {count} of the loader's {size} ranks, so rows are missing. Initialise "
                    "torch.distributed, and run the loop on all ranks. For one process alone, give the loader rank=0 "
                    "and world_size=1, and a slice of the corpus if it should process only a part."
                )
        rows = {position: row for part, _ in reversed(parts) for position, row in part.items()}
        gathered = Gathered(rows[position][:2] for position in sorted(rows))
        gathered.marks = [rows[position][2] for position in sorted(rows)]
        return gathered
