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


class Batch(Protocol):
    """The attributes of a loader's batch."""

    rows: Sequence[Row]
    filler: bool
    num_targets: int
    ranks: Ranks


def loss_weights(batches: Sequence[Batch], *, group: Any = None) -> torch.Tensor:
    """For one optimiser step's batches: the factor for each one's mean loss, so that every target counts the same.

    All ranks of `group` (by default all) call it. It allows for DDP's and FSDP's averaging of gradients over ranks, so
    divide by nothing else. A filler's factor is 0.
    """
    return weights_of([targets_of(batch) for batch in batches], group)


def weights_of(counts: list[int], group: Any = None) -> torch.Tensor:
    """`loss_weights` of batches with so many targets."""
    mean = mean_over_ranks(sum(counts), group)
    return _beside(counts, mean.device) / mean.clamp(min=torch.finfo().tiny)


def targets_of(batch: Batch) -> int:
    if not hasattr(batch, "num_targets"):
        raise SettingError("this is not a batch as a loader gave it: rebuilding one drops its attributes.")
    return batch.num_targets


def mean_over_ranks(value: float, group: Any = None) -> torch.Tensor:
    """It stays on the device that the ranks talk through, so that the host need not wait for it."""
    if distributed_ranks() is None:
        return _beside(value, torch.device("cpu"))
    kinds = [pair.partition(":")[0] for pair in distributed.get_backend_config(group).split(",")]
    total = _beside(value, torch.device("cpu" if "cpu" in kinds else kinds[0]))
    distributed.all_reduce(total, group=group)
    return total / distributed.get_world_size(group)


def _beside(values: float | list[int], device: torch.device) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32, device="cpu").to(device, non_blocking=device.type == "cuda")


class Results:
    """Collects one result for each row on each rank, to gather them all at the end."""

    def __init__(self) -> None:
        self._rows: dict[int, tuple[str, Any, str]] = {}
        self._ranks: set[Ranks] = set()

    def add(self, batch: Batch, results: Iterable[Any]) -> None:
        """Keep one of `results` for each row of `batch`, unless that is a filler. Tensors are copied to the CPU."""
        targets_of(batch)
        if not isinstance(results, Sized) or isinstance(results, str | dict) or getattr(results, "ndim", 1) == 0:
            raise SettingError(f"give a list or a tensor with one result for each row, not {type(results).__name__}.")
        if len(results) != len(batch.rows):
            raise SettingError(f"the batch has {len(batch.rows)} rows, but there are {len(results)} results.")
        self._ranks.add(batch.ranks)
        if not batch.filler:
            for row, result in zip(batch.rows, map_tensors(lambda tensor: tensor.detach().cpu(), results), strict=True):
                own = result.copy() if isinstance(result, np.ndarray) else map_tensors(torch.clone, result)
                self._rows.setdefault(row.index, (row.id, own, mark_of(row)))

    def gather(self, *, group: Any = None) -> list[tuple[str, Any]]:
        """The id and result of every row, once each and in the corpus's order. All ranks call it, and all get them."""
        parts = [(self._rows, self._ranks)]
        if distributed_ranks():
            parts *= distributed.get_world_size(group)
            distributed.all_gather_object(parts, parts[0], group=group)
        for size, count in Counter(one.world_size for one in set().union(*(ranks for _, ranks in parts))).items():
            if count < size:
                raise Error(
                    f"the results are of {count} of the loader's {size} ranks, so rows are missing. Initialise "
                    "torch.distributed, and run the loop on all ranks. For one process alone, give the loader rank=0 "
                    "and world_size=1, and a slice of the corpus if it is to do only a part."
                )
        rows = {position: row for part, _ in reversed(parts) for position, row in part.items()}
        gathered = Gathered(rows[position][:2] for position in sorted(rows))
        gathered.marks = [rows[position][2] for position in sorted(rows)]
        return gathered
