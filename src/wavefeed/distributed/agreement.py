"""Checking that all ranks are about to run the same plan.

Ranks meet in torch.distributed's key-value store, under a hash of their plan. A collective call would hang wherever
one rank alone looks at a batch, and would pair up the wrong loaders where ranks have different numbers of them.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from wavefeed.distributed.ranks import Ranks, distributed_ranks
from wavefeed.errors import Error, warn
from wavefeed.storage.cache import key_of

PATIENCE_SECONDS = 30.0
_FIRST_PAUSE_SECONDS = 0.005
_LONGEST_PAUSE_SECONDS = 0.5

Describe = Callable[[Mapping[str, Any], Mapping[str, Any]], list[str]]
"""Says in words how another rank's plan differs from this one's."""


def check_agreement(plan: Mapping[str, Any], ranks: Ranks, describe: Describe) -> None:
    """Return once every rank has come with this plan, and raise if all have come but with different ones.

    If some stay away, go on with a warning. Should they come later with another plan, they raise.
    """
    world = distributed_ranks()
    if world is None or not 1 < ranks.world_size <= world.world_size:
        return
    distributed = sys.modules["torch.distributed"]
    if distributed.group.WORLD is None or distributed.get_backend() == "fake":  # a test's stand-in has no other ranks
        return
    meeting = _Meeting({**plan, "world_size": ranks.world_size}, ranks)
    began = time.monotonic()
    pause = _FIRST_PAUSE_SECONDS
    while not meeting.complete():
        late = time.monotonic() - began > PATIENCE_SECONDS
        # Where processes outnumber the ranks, some may have other work, and only time can tell.
        if late or (pause == _LONGEST_PAUSE_SECONDS and ranks.world_size == world.world_size):
            meeting.refuse_a_deadlock(describe, counting_those_gone=late)
        if late:
            meeting.leave()
            warn(
                f"Not all {ranks.world_size} ranks began this loop within {PATIENCE_SECONDS:g} s, so they were not "
                "compared. For a loader that one rank uses alone, pass rank=0 and world_size=1."
            )
            return
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


class _Meeting:
    """One rank's entries in the store: its plan, whether it still waits, and its part in that plan's count."""

    def __init__(self, plan: dict[str, Any], ranks: Ranks) -> None:
        distributed = sys.modules["torch.distributed"]
        prefix = f"wavefeed/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"  # a store may outlive a failed run
        self._store = distributed.PrefixStore(prefix, distributed.distributed_c10d._get_default_store())
        self._plan = plan
        self._ranks = ranks
        if self._store.add(f"{key_of(plan)}/{ranks.rank}", 1) == 1:
            self._store.add(key_of(plan), 1)
        self._announce(waiting=True)

    def complete(self, plan: Mapping[str, Any] | None = None) -> bool:
        plan = plan or self._plan
        return bool(self._store.add(key_of(plan), 0) >= plan["world_size"])

    def leave(self) -> None:
        self._announce(waiting=False)

    def refuse_a_deadlock(self, describe: Describe, *, counting_those_gone: bool) -> None:
        """Raise if every rank has come with a plan that some other lacks."""
        keys = [f"rank/{rank}" for rank in range(self._ranks.world_size)]
        if not self._store.check(keys):
            return
        plans, waiting = zip(*map(json.loads, self._store.multi_get(keys)), strict=True)
        distinct = {key_of(plan): plan for plan in plans}
        if (
            len(distinct) == 1
            or not (counting_those_gone or all(waiting))
            or any(map(self.complete, distinct.values()))
        ):
            return
        other = next(rank for rank, plan in enumerate(plans) if plan != self._plan)
        found = describe(plans[other], self._plan)
        raise Error(
            f"rank {self._ranks.rank} and rank {other} would run different plans: {'; '.join(found)}. Give every rank "
            "the same corpus, settings and state. For a loader that one rank uses alone, pass rank=0 and world_size=1."
        )

    def _announce(self, *, waiting: bool) -> None:
        self._store.set(f"rank/{self._ranks.rank}", json.dumps([self._plan, waiting]))
