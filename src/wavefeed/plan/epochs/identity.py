"""Everything that decides an epoch's order, in a form that can be saved and compared."""

from collections.abc import Mapping
from typing import Any

from wavefeed.plan.epochs.schedule import Schedule

_FINGERPRINTS = {
    "corpus": "the rows' ids or their order differ",
    "costs": "the rows' durations or token counts differ, or the speeds or the packing",
    "mix": "the mixture's sources or shares differ, or the shards' layout",
}


def identity(schedule: Schedule, corpus_fingerprint: str) -> dict[str, Any]:
    """Its keys never change, because torch.distributed.checkpoint loads by them. So a mixture's is part of "costs"."""
    return {
        "rows": schedule.rows,
        "corpus": corpus_fingerprint,
        "costs": schedule.costs_fingerprint + (f"/{schedule.mix_fingerprint}" if schedule.slots else ""),
        "batch_seconds": schedule.budget.seconds,
        "batch_rows": schedule.budget.rows,
        "batch_tokens": schedule.budget.tokens,
        "shuffle": schedule.shuffle,
        "seed": schedule.seed,
    }


def differences(theirs: Mapping[str, Any], ours: Mapping[str, Any], wording: str) -> list[str]:
    """In words. `wording` takes a key, their value and ours."""
    theirs, ours = _with_mix(theirs), _with_mix(ours)
    return [
        _FINGERPRINTS.get(key) or wording.format(key, theirs[key], value)
        for key, value in ours.items()
        if theirs[key] != value
    ]


def _with_mix(identity: Mapping[str, Any]) -> dict[str, Any]:
    costs, _, mix = str(identity["costs"]).partition("/")
    return {**identity, "costs": costs, "mix": mix}
