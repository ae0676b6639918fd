"""How the processes that run one job divide its shards, as under torchrun or srun.

The first to take the folder's lock leads. It posts its shards in a hidden folder, and each process claims one at a time
by making a file there. Helpers commit their shards, and report the results. No process needs to know its rank, so a
script that calls the job on one rank alone works too.
"""

import fcntl
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from wavefeed.faults import Fault, Place
from wavefeed.preparation.batch_plan import PlannedShard
from wavefeed.storage.cache import replacing

Outcome = dict[str, Any] | Fault
"""A row's result as JSON holds it, or its fault."""
_POLL_SECONDS = 0.1


def is_held(lock: FileLock) -> bool:
    """Return whether another process has the lock."""
    with suppress(Timeout), lock.acquire(timeout=0):
        return False
    return True


class Board:
    """Helpers hold a shared lock for as long as they work, by which the leader can wait for them or their death."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / ".shards"
        self._plan = self._folder / "plan.json"
        self._helpers = folder / ".helpers"
        self._claims = self._folder
        """A folder for the claims and reports under one plan."""

    @contextmanager
    def posted(self, job: str, shards: Mapping[int, PlannedShard]) -> Iterator[None]:
        """For the leader: offer the shards for the length of a block."""
        self._claims = self._folder / uuid.uuid4().hex
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._claims.mkdir()
        listed = [[number, positions.tolist(), sizes] for number, (positions, sizes) in shards.items()]
        with replacing(self._plan) as file:
            file.write(json.dumps({"job": job, "claims": self._claims.name, "shards": listed}).encode())
        del listed
        try:
            yield
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def clear(self) -> None:
        """For a new leader: end the work under the plan of one that was killed, and wait for its helpers."""
        shutil.rmtree(self._folder, ignore_errors=True)
        with self._locked(fcntl.LOCK_EX):
            shutil.rmtree(self._folder, ignore_errors=True)

    @contextmanager
    def joined(self, job: str, lock: FileLock) -> Iterator[dict[int, PlannedShard]]:
        """For a helper: the shards that the holder of `lock` posts. There are none if it has another job, or ends."""
        while not os.path.exists(self._plan) and is_held(lock):
            time.sleep(_POLL_SECONDS)
        with self._locked(fcntl.LOCK_SH):
            shards = {}
            with suppress(FileNotFoundError, PermissionError):
                plan = json.loads(self._plan.read_bytes())
                self._claims = self._folder / Path(plan["claims"]).name
                if plan["job"] == job:
                    shards = {n: PlannedShard(np.array(rows, np.int64), sizes) for n, rows, sizes in plan["shards"]}
            yield shards

    def claimed(self, numbers: Iterable[int]) -> Iterator[int]:
        """Claim and yield, one at a time, each of these shards that no process has claimed."""
        for number in numbers:
            try:
                (self._claims / str(number)).touch(exist_ok=False)
            except FileExistsError:
                continue
            except FileNotFoundError:  # the leader has gone
                return
            yield number

    def report(self, number: int, files: list[str], outcomes: list[Outcome]) -> None:
        listed = [{"fault": asdict(outcome)} if isinstance(outcome, Fault) else outcome for outcome in outcomes]
        with suppress(FileNotFoundError), replacing(self._claims / f"{number}.json") as file:
            file.write(json.dumps([files, listed]).encode())

    def reports(self) -> Iterator[tuple[int, tuple[list[str], list[Outcome]]]]:
        """For the leader: wait for all helpers, and yield the files and the outcomes of each of their shards."""
        with self._locked(fcntl.LOCK_EX):
            self._plan.unlink(missing_ok=True)
            for path in self._claims.glob("*.json"):
                files, listed = json.loads(path.read_bytes())
                yield int(path.stem), (files, [_fault(**one["fault"]) if "fault" in one else one for one in listed])

    @contextmanager
    def _locked(self, kind: int) -> Iterator[None]:
        with self._helpers.open("a+") as file:
            fcntl.flock(file, kind)
            yield


def _fault(place: dict[str, Any], cause: str, kind: str | None) -> Fault:
    return Fault(Place(**place), cause, kind)
