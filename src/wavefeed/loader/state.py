"""The saved form of a position in an epoch. Users keep these in checkpoints, so every version must load for good."""

from collections.abc import Iterable, Mapping
from typing import Any

from wavefeed.errors import SettingError, whole_number
from wavefeed.plan.identity import differences
from wavefeed.plan.order import Order, Position

VERSION = 1  # covers the keys, and the order that is made of them
STREAM_VERSION = 2
NO_STATE = "this is not a loader's state. Pass what loader.state_dict() returned, whole."


def to_state(position: Position, order: Order) -> dict[str, Any]:
    return {"version": VERSION, "epoch": position.epoch, "consumed": position.consumed, **order.identity}


def refuse_other_kind(state: object, *, is_stream: bool) -> None:
    """Refuse what is no loader's state, or is that of epochs for a stream or the reverse."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise SettingError(NO_STATE)
    version = state["version"]
    if version not in (VERSION, STREAM_VERSION):
        raise SettingError(
            f"the state has version {version!r}, which is not {VERSION} or {STREAM_VERSION}. Upgrade wavefeed."
        )
    if is_stream and version == VERSION:
        raise SettingError("the state is of epochs, and this loader is a stream. Leave steps= out, or start afresh.")
    if not is_stream and version == STREAM_VERSION:
        raise SettingError(
            "the state has version 2, which is that of a stream, and this loader has epochs. Give it steps=."
        )


def from_state(state: Mapping[str, Any], order: Order, corrections: Iterable[str]) -> tuple[Position, Order]:
    """The position that `state` holds, and the order that it is in: `order`, or that as an earlier release made it.

    A refusal adds `corrections`, which say how the corpus's rows differ from an earlier release's.
    """
    if not {"epoch", "consumed", *order.identity} <= state.keys():
        raise SettingError(NO_STATE)
    order = order.as_saved(state)
    if found := differences(state, order.identity, "{} was {!r} and is {!r}"):
        refusal = (
            f"the state is of another corpus or other settings: {'; '.join(found)}. "
            f"Restore them, or start an epoch afresh with loader.set_epoch({state['epoch']!r}). "
            "Only a run with steps= can go on after changes, by allow_changes=True."
        )
        raise SettingError("\n".join([refusal, *dict.fromkeys(corrections)]))
    epoch = whole_number("the state's epoch", state["epoch"], least=0)
    consumed = whole_number("the state's consumed", state["consumed"], least=0)
    if consumed >= order.visits:
        raise SettingError(f"the state is damaged: it has consumed {consumed} of {order.visits} rows.")
    return Position(epoch, consumed), order
