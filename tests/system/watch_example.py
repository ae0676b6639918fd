"""Runs an example, noting each training batch's ids. With KILL_AFTER set, it is killed when it asks for more."""

import json
import os
import runpy
import signal
import sys
from pathlib import Path

from wavefeed.loader.loop import Loop

script, out = map(Path, sys.argv[1:3])
take, taken = Loop.__next__, 0


def watched(self):
    global taken
    epoch, batch = self._loader.state_dict()["epoch"], take(self)
    if self._loader.state_dict()["shuffle"]:
        if taken == int(os.environ.get("KILL_AFTER", -1)):
            import torch

            torch.distributed.barrier()  # the last checkpoint is whole on every rank
            os.kill(os.getpid(), signal.SIGKILL)
        taken += 1
        with (out / "seen.jsonl").open("a") as file:
            file.write(json.dumps([[epoch, key] for key in batch.ids if not batch.filler]) + "\n")
    return batch


Loop.__next__ = watched
sys.path[0], sys.argv = str(script.parent), sys.argv[1:]
runpy.run_path(str(script), run_name="__main__")
