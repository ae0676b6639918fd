"""The saved form of a position. Users keep these in checkpoints, so every version must load for good."""

from collections.abc import Mapping
from typing import Any

from wavefeed.errors import SettingError, whole_number
from wavefeed.loader.cursor import Position
from wavefeed.plan.epochs.identity import differences

VERSION = 1  # covers the keys, and the order that a schedule makes of them


def to_state(position: Position, identity: Mapping[str, Any]) -> dict[str, Any]:
    return {"version": VERSION, "epoch": position.epoch, "consumed": position.consumed, **identity}


def from_state(state: Mapping[str, Any], identity: Mapping[str, Any], visits: int) -> Position:
    """`visits` are the rows of one epoch."""
    if isinstance(state, Mapping) and state.get("version", VERSION) != VERSION:
        raise SettingError(f"the state has version {state['version']!r}, which is not {VERSION}. Upgrade wavefeed.")
    if not isinstance(state, Mapping) or not {"version", "epoch", "consumed", *identity} <= state.keys():
        raise SettingError("this is not a loader's state. Pass what loader.state_dict() returned, whole.")
    if found := differences(state, identity, "{} was {!r} and is {!r}"):
        raise SettingError(
            f"the state is of another corpus or other settings: {'; '.join(found)}. "
            f"Restore them, or start an epoch afresh with loader.set_epoch({state['epoch']!r})."
        )
    position = Position(*(whole_number(f"the state's {key}", state[key], least=0) for key in ("epoch", "consumed")))
    if position.consumed >= visits:
        raise SettingError(f"the state is damaged: it has consumed {position.consumed} of {visits} rows.")
    return position
