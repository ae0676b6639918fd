"""The saved form of a position in an epoch. Users keep these in checkpoints, so every version must load."""

import logging
import re
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, TypeVar

from wavefeed.errors import SettingError, whole_number
from wavefeed.plan.epochs.epoch_order import EpochOrder
from wavefeed.plan.groups.order import GroupOrder
from wavefeed.plan.identity import differences
from wavefeed.plan.order import Order, Position

VERSION = 1  # covers the state's keys, and the order of batches that they stand for
EXTENDED_VERSION = 3
"""Like version 1, but "costs" ends in the number of rows in an epoch, and in `Position.used` if that is not empty."""
STREAM_VERSIONS = (2, 4)
GROUP_STREAM_VERSION = 5
"""The keys of version 3, with the step and the weights."""
NO_STATE = "this is not a loader's state. Pass the whole dict that loader.state_dict() returned."
ALLOW_CHANGES = "pass allow_changes=True to load_state_dict or, under a trainer, to the loader"
# The keys never change, because torch.distributed.checkpoint loads by them.
_COSTS = re.compile(r"(?P<costs>.*?)( of (?P<rows>\d+)( using (?P<used>\d+:([0-9a-f]{2})+))?)?", re.DOTALL)
_Epochs = TypeVar("_Epochs", EpochOrder, GroupOrder)
_log = logging.getLogger("wavefeed")


def to_state(position: Position, order: Order) -> dict[str, Any]:
    state = {"version": VERSION, "epoch": position.epoch, "consumed": position.consumed, **order.identity}
    if position.used or order.visits != state["rows"]:
        costs = f"{state['costs']} of {order.visits}{position.used and f' using {position.used}'}"
        state |= {"version": EXTENDED_VERSION, "costs": costs}
    return state


def check_state_kind(state: object, *, is_stream: bool, has_groups: bool = False) -> None:
    """Raise an error if `state` is not a loader's state, or is a state of epochs for a stream or the reverse."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise SettingError(NO_STATE)
    version = state["version"]
    of_streams = (*STREAM_VERSIONS, GROUP_STREAM_VERSION)
    if version not in (VERSION, EXTENDED_VERSION, *of_streams):
        raise SettingError(f"the state has version {version!r}, which this release does not know. Upgrade wavefeed.")
    if is_stream and version not in of_streams:
        raise SettingError(
            "the state is from a loader with epochs, but this loader is a stream. "
            "Remove steps=, or start without the state."
        )
    if not is_stream and version in of_streams:
        raise SettingError("the state is from a stream, but this loader has epochs. Give the loader steps=.")
    if is_stream and has_groups != (version == GROUP_STREAM_VERSION):
        raise SettingError(
            "group_by= cannot be added or removed when a stream resumes. "
            "Restore that setting, or start without the state."
        )


def described(position: Position, order: Order, steps: str) -> str:
    """Return the length of an epoch and the position in words, as for `Sampler.describe`."""
    where = f"at row {position.consumed:,} of {order.visits:,} in epoch {position.epoch}"
    return f"{steps.replace('steps', 'steps an epoch')}; {where}"


def from_state(
    state: Mapping[str, Any], order: _Epochs, others: Iterable[_Epochs], *, allow_changes: bool
) -> tuple[Position, _Epochs]:
    """Return the position that `state` holds, and its order: `order`, or else the first of `others` that matches."""
    if not {"epoch", "consumed", *order.identity} <= state.keys():
        raise SettingError(NO_STATE)
    epoch = whole_number("the state's epoch", state["epoch"], minimum=0)
    consumed = whole_number("the state's consumed", state["consumed"], minimum=0)
    found = _COSTS.fullmatch(str(state["costs"]))
    assert found
    costs, epoch_rows = found["costs"], found["rows"]
    state = {**state, "costs": costs}
    for candidate in chain([order], others):
        if not differences(state, candidate.identity, ""):
            if consumed >= candidate.visits:
                raise SettingError(f"the state is damaged: it has consumed {consumed} of {candidate.visits} rows.")
            return Position(epoch, consumed, used=found["used"] or ""), candidate
    changes = "; ".join(differences(state, order.identity, "{} was {!r} and is {!r}"))
    if not allow_changes:
        raise SettingError(
            f"the state is from another corpus or other settings: {changes}. Restore them or, to resume at the same "
            f"fraction of epoch {epoch}, {ALLOW_CHANGES}."
        )
    if not epoch_rows:
        # An earlier release did not record the length of a mixture's epoch, so assume that it grew with the rows.
        scale = order.visits / order.identity["rows"] if state["version"] == VERSION and "/" in costs else 1
        epoch_rows = str(max(1, round(whole_number("the state's rows", state["rows"], minimum=1) * scale)))
    position = order.position_near(epoch, consumed / max(1, int(epoch_rows)))
    _log.warning(
        "Since the state was saved, %s. Epoch %d resumes at %.0f%% of its rows, so some rows may repeat or be missed.",
        *(changes, epoch, 100 * position.consumed / order.visits),
    )
    return position, order
