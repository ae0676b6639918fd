"""The saved form of a position. Users keep these in checkpoints, so every version must load for good."""

from collections.abc import Mapping
from typing import Any

from wavefeed.errors import SettingError, whole_number
from wavefeed.loader.cursor import Position
from wavefeed.plan.schedule import Schedule

VERSION = 1  # covers the keys, and the order that a schedule makes of them
_FINGERPRINTS = {"corpus": "the rows' ids or their order differ", "costs": "the rows' durations or token counts differ"}


def identity(schedule: Schedule, corpus_fingerprint: str) -> dict[str, Any]:
    """Everything that decides which rows a position has behind it."""
    return {
        "rows": schedule.rows,
        "corpus": corpus_fingerprint,
        "costs": schedule.costs_fingerprint,
        "batch_seconds": schedule.budget.seconds,
        "batch_rows": schedule.budget.rows,
        "batch_tokens": schedule.budget.tokens,
        "shuffle": schedule.shuffle,
        "seed": schedule.seed,
    }


def to_state(position: Position, identity: Mapping[str, Any]) -> dict[str, Any]:
    return {"version": VERSION, "epoch": position.epoch, "consumed": position.consumed, **identity}


def from_state(state: Mapping[str, Any], identity: Mapping[str, Any]) -> Position:
    if isinstance(state, Mapping) and state.get("version", VERSION) != VERSION:
        raise SettingError(f"the state has version {state['version']!r}, which is not {VERSION}. Upgrade wavefeed.")
    if not isinstance(state, Mapping) or not {"version", "epoch", "consumed", *identity} <= state.keys():
        raise SettingError("this is not a loader's state. Pass what loader.state_dict() returned, whole.")
    differences = [
        _FINGERPRINTS.get(key, f"{key} was {state[key]!r} and is {value!r}")
        for key, value in identity.items()
        if state[key] != value
    ]
    if differences:
        raise SettingError(
            f"the state is of another corpus or other settings: {'; '.join(differences)}. "
            f"Restore them, or start an epoch afresh with loader.set_epoch({state['epoch']!r})."
        )
    position = Position(*(whole_number(f"the state's {key}", state[key], least=0) for key in ("epoch", "consumed")))
    if position.consumed >= identity["rows"]:
        raise SettingError(f"the state is damaged: it has consumed {position.consumed} of {identity['rows']} rows.")
    return position
