"""How the processes that run one job divide its shards, as under torchrun or srun.

The first process to take the folder's lock is the leader. It posts its shards in a hidden folder, and each process
claims one shard at a time by creating a file there. The other processes are helpers: they commit their shards, and
report the results. No process needs to know its rank, so a script that calls the job on only one rank works too.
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

from wavefeed.preparation.batch_plan import PlannedShard
from wavefeed.problems import Place, Problem
from wavefeed.storage.cache import replacing

Outcome = dict[str, Any] | Problem
"""A row's result in JSON form, or its problem."""
_POLL_SECONDS = 0.1


def is_held(lock: FileLock) -> bool:
    """Return whether another process has the lock."""
    with suppress(Timeout), lock.acquire(timeout=0):
        return False
    return True


class Board:
    """The hidden folder in which shards are posted, claimed and reported.

    Helpers hold a shared lock while they work, so the leader can wait until all have finished or died.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder / ".shards"
        self._plan = self._folder / "plan.json"
        self._helpers = folder / ".helpers"
        self._claims = self._folder
        """The folder for the claims and reports under the current plan."""

    @contextmanager
    def posted(self, job: str, shards: Mapping[int, PlannedShard]) -> Iterator[None]:
        """Offer the shards to helpers for the duration of a block. The leader calls this."""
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
        """Remove the plan of a leader that was killed, and wait for its helpers. A new leader calls this."""
        shutil.rmtree(self._folder, ignore_errors=True)
        with self._locked(fcntl.LOCK_EX):
            shutil.rmtree(self._folder, ignore_errors=True)

    @contextmanager
    def joined(self, job: str, lock: FileLock) -> Iterator[dict[int, PlannedShard]]:
        """Join as a helper, and yield the posted shards. There are none if the holder of `lock` runs another job, or
        ends.
        """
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
        listed = [{"fault": asdict(outcome)} if isinstance(outcome, Problem) else outcome for outcome in outcomes]
        with suppress(FileNotFoundError), replacing(self._claims / f"{number}.json") as file:
            file.write(json.dumps([files, listed]).encode())

    def reports(self) -> Iterator[tuple[int, tuple[list[str], list[Outcome]]]]:
        """Wait for all helpers, and yield the files and outcomes of each of their shards. The leader calls this."""
        with self._locked(fcntl.LOCK_EX):
            self._plan.unlink(missing_ok=True)
            for path in self._claims.glob("*.json"):
                files, listed = json.loads(path.read_bytes())
                yield (
                    int(path.stem),
                    (files, [_problem_from_json(**item["fault"]) if "fault" in item else item for item in listed]),
                )

    @contextmanager
    def _locked(self, operation: int) -> Iterator[None]:
        with self._helpers.open("a+") as file:
            fcntl.flock(file, operation)
            yield


def _problem_from_json(place: dict[str, Any], cause: str, kind: str | None) -> Problem:
    return Problem(Place(**place), cause, kind)
