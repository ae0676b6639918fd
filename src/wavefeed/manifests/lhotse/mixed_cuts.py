"""Lhotse's mixed and padding cuts, as tracks."""

import math
from collections.abc import Callable
from typing import Any

from wavefeed.manifests.tracks import TRACKS

LhotseDict = dict[str, Any]
MIXED_TYPES = ("MixedCut", "PaddingCut")
_DIGITS = 8  # to which Lhotse rounds a mixed cut's duration


class UnsupportedItem(Exception):
    """An item that Lhotse can load but wavefeed cannot."""


def as_one_cut(cut: LhotseDict, audio_of: Callable[[LhotseDict, Any], LhotseDict]) -> tuple[LhotseDict, LhotseDict]:
    """Return a mixed cut with the keys of a simple cut, and its `tracks` column.

    `audio_of` returns the columns for a recording and a channel.
    """
    track, supervisions = _track_of(cut, audio_of)
    customs = [inner["cut"].get("custom") or {} for inner in _audible(cut.get(TRACKS, []))]
    names = [name for custom in customs for name in custom]
    custom = {
        name: value
        for custom in customs
        for name, value in custom.items()
        if names.count(name) == 1
        and not isinstance(value, dict | list)  # a dict or a list may be tied to its cut's times
    }
    single = {"id": cut["id"], "duration": track["duration"], "supervisions": supervisions, "custom": custom}
    return single, {TRACKS: track[TRACKS] if track.keys() == {TRACKS, "duration"} else [track]}


def volume_of(transforms: list[LhotseDict] | None, also: tuple[str, ...] = ()) -> float:
    """Return the gain of the Volume transforms. Any other transform is an error, unless `also` names it."""
    others = [transform["name"] for transform in transforms or () if transform["name"] not in ("Volume", *also)]
    if others:
        raise UnsupportedItem(
            f"it has the transform {', '.join(others)}, which cannot be reproduced. "
            "Write its audio out with Lhotse's save_audios."
        )
    return math.prod(transform["kwargs"]["factor"] for transform in transforms or () if transform["name"] == "Volume")


def _track_of(
    cut: LhotseDict, audio_of: Callable[[LhotseDict, Any], LhotseDict]
) -> tuple[LhotseDict, list[LhotseDict]]:
    """Return any cut as one track, and its supervisions."""
    if cut["type"] == "PaddingCut":
        return {"duration": cut["duration"]}, []
    if cut["type"] != "MixedCut":
        if not cut.get("recording"):
            raise UnsupportedItem("it mixes cuts that have no recording. Store its features with Lhotse, as one cut.")
        columns = audio_of(cut["recording"], cut["channel"])
        source = {key: columns[key] for key in ("audio", TRACKS, "channel") if key in columns}
        return source | {"start": cut["start"], "duration": cut["duration"]}, cut.get("supervisions") or []

    given = list(cut[TRACKS])
    if cut.get("snr_reference"):
        given.append(cut["snr_reference"] | {"is_snr_reference": True, "mute": True})
    audible = _audible(given)
    flagged = [entry for entry in given if entry.get("is_snr_reference")]
    reference = next(iter(flagged + [entry for entry in given if _may_be_reference(entry)]), None)
    has_ratios = any(entry.get("snr") is not None for entry in audible)
    tracks, supervisions = [], []
    for entry in given:
        is_audible = any(entry is other for other in audible)
        if not is_audible and not (entry is reference and has_ratios):
            continue
        track, inner = _track_of({"type": entry.get("type")} | entry["cut"], audio_of)
        at = entry.get("offset") or 0
        if entry.get("snr") is not None and not (
            entry is reference and entry is audible[0]
        ):  # Lhotse never scales that one
            track = ({TRACKS: [track], "duration": track["duration"]} if "gain" in track else track) | {
                "snr": entry["snr"]
            }
        flags = {"reference": has_ratios and entry is reference, "mute": not is_audible}
        tracks.append(track | {key: value for key, value in {"at": at, **flags}.items() if value})
        supervisions += [
            supervision | {"start": round(supervision["start"] + at, _DIGITS)} for supervision in inner if is_audible
        ]
    seconds = round(max(track.get("at", 0) + track["duration"] for track in tracks if "mute" not in track), _DIGITS)
    gain = volume_of(cut.get("transforms"))
    return {TRACKS: tracks, "duration": seconds} | ({} if gain == 1 else {"gain": gain}), supervisions


def _audible(tracks: list[LhotseDict]) -> list[LhotseDict]:
    return [track for track in tracks if not track.get("mute")] or tracks


def _may_be_reference(track: LhotseDict) -> bool:
    return track.get("snr") is None and track["cut"].get("type", track.get("type")) != "PaddingCut"
