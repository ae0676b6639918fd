"""Which rank this process is."""

import os
import sys
from dataclasses import dataclass

from wavefeed.errors import SettingError, whole_number


@dataclass(frozen=True)
class Ranks:
    """This process's rank, and the number of ranks that share the batches."""

    rank: int
    world_size: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "rank", whole_number("rank", self.rank, minimum=0))
        object.__setattr__(self, "world_size", whole_number("world_size", self.world_size, minimum=1))
        if self.rank >= self.world_size:
            raise SettingError(f"rank={self.rank} is not below world_size={self.world_size}. Ranks count from 0.")


_trainer_ranks: list[Ranks] = []


def use_ranks(ranks: Ranks | None) -> None:
    """Make a trainer's data-parallel ranks the default, if several processes share one model. None undoes this."""
    _trainer_ranks[:] = [ranks] if ranks else []


def given_ranks(rank: int | None, world_size: int | None) -> Ranks | None:
    """Return the ranks that the options `rank=` and `world_size=` give, or None if both are omitted."""
    if rank is None and world_size is None:
        return None
    if rank is None and world_size == 1:
        return Ranks(0, 1)
    if rank is None or world_size is None:
        raise SettingError("give rank= and world_size= together, or neither.")
    return Ranks(rank, world_size)


def distributed_ranks() -> Ranks | None:
    """Return the ranks of torch.distributed, or None if it is not initialised. This never imports torch."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Ranks(distributed.get_rank(), distributed.get_world_size())
    return None


def current_ranks() -> Ranks:
    """Return the ranks from a trainer, from an initialised torch.distributed, or else from RANK and WORLD_SIZE."""
    ranks = _trainer_ranks[0] if _trainer_ranks else distributed_ranks()
    if ranks:
        return ranks
    rank = os.environ.get("RANK", "")
    world_size = os.environ.get("WORLD_SIZE") or "1"
    if world_size == "1":
        return Ranks(0, 1)
    if not (rank.isdecimal() and world_size.isdecimal()):
        raise SettingError(
            f"WORLD_SIZE is {world_size!r} and RANK is {rank!r}, so this process's rank is unknown. "
            "Initialise torch.distributed first, or pass rank= and world_size=."
        )
    return Ranks(int(rank), int(world_size))
