"""Lhotse's mixed and padding cuts, as tracks."""

import math
from collections.abc import Callable
from typing import Any

from wavefeed.manifests.tracks import TRACKS

Item = dict[str, Any]
MIXED_TYPES = ("MixedCut", "PaddingCut")
_DIGITS = 8  # to which Lhotse rounds a mixed cut's duration


class Refusal(Exception):
    """Something that Lhotse can make and we cannot."""


def as_one_cut(cut: Item, audio_of: Callable[[Item, Any], Item]) -> tuple[Item, Item]:
    """Return a mixed cut with the keys of a plain one, and its column of tracks.

    `audio_of` gives the columns for a recording and a channel.
    """
    track, supervisions = _track_of(cut, audio_of)
    customs = [inner["cut"].get("custom") or {} for inner in _audible(cut.get(TRACKS, []))]
    names = [name for custom in customs for name in custom]
    custom = {
        name: value
        for custom in customs
        for name, value in custom.items()
        if names.count(name) == 1 and not isinstance(value, dict | list)  # others may run along the time of their cut
    }
    plain = {"id": cut["id"], "duration": track["duration"], "supervisions": supervisions, "custom": custom}
    return plain, {TRACKS: track[TRACKS] if track.keys() == {TRACKS, "duration"} else [track]}


def volume_of(transforms: list[Item] | None, also: tuple[str, ...] = ()) -> float:
    """Return the factor by which transforms multiply the samples. Any but those in `also` is refused."""
    others = [one["name"] for one in transforms or () if one["name"] not in ("Volume", *also)]
    if others:
        raise Refusal(f"it has the transform {', '.join(others)}, which cannot be reproduced. Use save_audios first.")
    return math.prod(one["kwargs"]["factor"] for one in transforms or () if one["name"] == "Volume")


def _track_of(cut: Item, audio_of: Callable[[Item, Any], Item]) -> tuple[Item, list[Item]]:
    """Return any cut as one track, and its supervisions."""
    if cut["type"] == "PaddingCut":
        return {"duration": cut["duration"]}, []
    if cut["type"] != "MixedCut":
        if not cut.get("recording"):
            raise Refusal("it mixes cuts that have no recording. Store its features with Lhotse, as one cut.")
        columns = audio_of(cut["recording"], cut["channel"])
        source = {key: columns[key] for key in ("audio", TRACKS, "channel") if key in columns}
        return source | {"start": cut["start"], "duration": cut["duration"]}, cut.get("supervisions") or []

    given = list(cut[TRACKS])
    if cut.get("snr_reference"):
        given.append(cut["snr_reference"] | {"is_snr_reference": True, "mute": True})
    audible = _audible(given)
    flagged = [one for one in given if one.get("is_snr_reference")]
    reference = next(iter(flagged + [one for one in given if _may_be_reference(one)]), None)
    has_ratios = any(one.get("snr") is not None for one in audible)
    tracks, supervisions = [], []
    for one in given:
        is_audible = any(one is other for other in audible)
        if not is_audible and not (one is reference and has_ratios):
            continue
        track, inner = _track_of({"type": one.get("type")} | one["cut"], audio_of)
        at = one.get("offset") or 0
        if one.get("snr") is not None and not (one is reference and one is audible[0]):  # which Lhotse never scales
            track = ({TRACKS: [track], "duration": track["duration"]} if "gain" in track else track) | {
                "snr": one["snr"]
            }
        flags = {"reference": has_ratios and one is reference, "mute": not is_audible}
        tracks.append(track | {key: value for key, value in {"at": at, **flags}.items() if value})
        supervisions += [each | {"start": round(each["start"] + at, _DIGITS)} for each in inner if is_audible]
    seconds = round(max(track.get("at", 0) + track["duration"] for track in tracks if "mute" not in track), _DIGITS)
    gain = volume_of(cut.get("transforms"))
    return {TRACKS: tracks, "duration": seconds} | ({} if gain == 1 else {"gain": gain}), supervisions


def _audible(tracks: list[Item]) -> list[Item]:
    return [track for track in tracks if not track.get("mute")] or tracks


def _may_be_reference(track: Item) -> bool:
    return track.get("snr") is None and track["cut"].get("type", track.get("type")) != "PaddingCut"
