"""Checking that all ranks run the same plan.

Ranks meet in torch.distributed's key-value store, under a hash of their plan. A collective call would hang wherever
one rank alone runs a loop, and would pair up the wrong loaders where ranks have different numbers of them.
"""

import json
import logging
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from wavefeed.distributed.ranks import Ranks, distributed_ranks
from wavefeed.errors import Error
from wavefeed.storage.cache import key_of

PATIENCE_SECONDS = 30.0
_BRIEF_SECONDS = 1.5
_FIRST_PAUSE_SECONDS = 0.005
_LONGEST_PAUSE_SECONDS = 0.5
_ALONE = "For a loader that one rank uses alone, pass rank=0 and world_size=1."
_log = logging.getLogger("wavefeed")

Describe = Callable[[Mapping[str, Any], Mapping[str, Any]], list[str]]
"""A function that says in words how another rank's plan differs from this rank's."""


class Rendezvous:
    """The meeting of the ranks for one loop. Without torch.distributed, or on one rank, it is complete at once."""

    def __init__(self, plan: Mapping[str, Any], ranks: Ranks, describe: Describe, *, brief: bool = False) -> None:
        """A `brief` rendezvous is for a loop's first batch, which one rank may take alone. It uses separate keys."""
        self._plan = {**plan, "world_size": ranks.world_size}
        self._ranks = ranks
        self._describe = describe
        self._is_brief = brief
        self._began = time.monotonic()
        self._store: Any = None
        world = distributed_ranks()
        if world is None or not 1 < ranks.world_size <= world.world_size:
            return
        distributed = sys.modules["torch.distributed"]
        if distributed.group.WORLD is None or distributed.get_backend() == "fake":  # a fake backend has no other ranks
            return
        self._has_all_processes = ranks.world_size == world.world_size
        prefix = f"wavefeed/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"  # a store may outlive a failed run
        self._store = distributed.PrefixStore(f"{prefix}/{brief}", distributed.distributed_c10d._get_default_store())
        # A plan may be run many times, as in evaluation. Each run gets a new number, unless the last lacks ranks.
        counter = f"{key_of(self._plan)}/process/{world.rank}"
        self._key = f"{key_of(self._plan)}/{self._store.add(counter, 0)}"
        if self._key.endswith("/0") or self._is_complete(self._key, ranks.world_size):
            self._key = f"{key_of(self._plan)}/{self._store.add(counter, 1)}"
        if self._store.add(f"{self._key}/{ranks.rank}", 1) == 1:
            self._store.add(self._key, 1)

    def wait(self) -> None:
        """Return once all ranks have arrived with this plan, or raise an error if they arrived with different plans.

        The wait for late ranks is limited. A late rank that arrives with another plan raises the error itself.
        """
        if self._is_brief and self._store:
            if not self._all_arrive_within(_BRIEF_SECONDS):
                rank_key = f"{self._key}/{self._ranks.rank}"
                self._store.add(rank_key, -self._store.add(rank_key, 0))
                self._store.add(self._key, -1)
            self._announce(waiting=False)
        elif not self._all_arrive_within(PATIENCE_SECONDS):
            _log.warning("Not all %d ranks have begun this loop after %g s.", self._ranks.world_size, PATIENCE_SECONDS)

    def require_all(self, deadline: float) -> None:
        """Raise an error unless all ranks arrive within `deadline` seconds.

        If rank 0 is the only one so far, it waits only `PATIENCE_SECONDS`: the others probably never run this loop.
        """
        is_first_alone = self._store and self._ranks.rank == 0 and not self._is_complete(self._key, 2)
        if not self._all_arrive_within(PATIENCE_SECONDS if is_first_alone else deadline):
            raise Error(
                f"this loop has only rank {self._ranks.rank}'s part of the rows, and not all {self._ranks.world_size} "
                f"ranks have begun it after {time.monotonic() - self._began:.0f} s. {_ALONE} If the others are only "
                "late, call torch.distributed.barrier() before the loop."
            )

    def _all_arrive_within(self, seconds: float) -> bool:
        if self._store is None:
            return True
        self._announce(waiting=True)
        pause = _FIRST_PAUSE_SECONDS
        while not self._is_complete(self._key, self._ranks.world_size):
            late = time.monotonic() - self._began > seconds
            # Where processes outnumber the ranks, some may have other work, and only time can tell.
            if late or (pause == _LONGEST_PAUSE_SECONDS and self._has_all_processes):
                self._raise_if_plans_differ(include_departed=late and not self._is_brief)
            if late:
                self._announce(waiting=False)
                return False
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        return True

    def _is_complete(self, key: str, ranks: int) -> bool:
        return bool(self._store.add(key, 0) >= ranks)

    def _raise_if_plans_differ(self, *, include_departed: bool) -> None:
        """Raise an error if all ranks have arrived, but no plan has all the ranks that it needs."""
        names = [f"rank/{rank}" for rank in range(self._ranks.world_size)]
        if not self._store.check(names):
            return
        keys, plans, waiting = zip(*map(json.loads, self._store.multi_get(names)), strict=True)
        other = next((rank for rank, plan in enumerate(plans) if plan != self._plan), None)
        sizes = {key: plan["world_size"] for key, plan in zip(keys, plans, strict=True)}
        if (
            other is None
            or not (include_departed or all(waiting))
            or any(map(self._is_complete, sizes, sizes.values()))
        ):
            return
        found = self._describe(plans[other], self._plan)
        raise Error(
            f"rank {self._ranks.rank} and rank {other} would run different plans: {'; '.join(found)}. Give every rank "
            f"the same corpus, settings and state. {_ALONE}"
        )

    def _announce(self, *, waiting: bool) -> None:
        self._store.set(f"rank/{self._ranks.rank}", json.dumps([self._key, self._plan, waiting]))
