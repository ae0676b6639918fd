"""The rows of one of Lhotse's items, as its JSON has it."""

import math
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from wavefeed.manifests.annotations.segment import DIGITS, SEGMENTS, segment, within
from wavefeed.manifests.lhotse.mixed_cuts import MIXED_TYPES, Refusal, as_one_cut, volume_of
from wavefeed.manifests.manifest import Manifest, found_once
from wavefeed.manifests.roles import role_of, with_original_names
from wavefeed.manifests.roots import found_root
from wavefeed.manifests.tracks import TRACKS
from wavefeed.storage.addresses import is_relative, joined
from wavefeed.storage.lilcom import CHUNK_FRAMES, lilcom_in
from wavefeed.storage.paths import AnyPath, path_of

Item = dict[str, Any]
RowMaker = Callable[[Item], list[Item]]
LABELS = ("speaker", "language", "gender")
ROUNDING_SECONDS = 0.01
AT_A_LOCATION = "wavefeed:location"
"""A type of storage for features, whose path is one of our locations."""
_OVERHANG_SECONDS = 0.1
_OPEN_SCPS = 64
_PIPED = ("Resample", "Speed")


def rows_of_items(
    manifest: Manifest, items: Iterable[tuple[int, Item]], rows_of: RowMaker, file: AnyPath | None = None
) -> Iterator[tuple[int, Item]]:
    """The rows of items, each with its line. An item that gives none is reported."""
    for number, item in items:
        row_id = None if item.get("id") is None else str(item["id"])
        try:
            rows = rows_of(item)
        except Refusal as refusal:
            manifest.fault(number, str(refusal), file, row_id=row_id)
        except (KeyError, TypeError, AttributeError, ValueError, IndexError, ArithmeticError) as error:
            manifest.fault(number, f"this is not as Lhotse writes it ({error!r}).", file, row_id=row_id)
        else:
            yield from ((number, row) for row in rows)


def rows_of_cut(manifest: Manifest, cut: Item) -> list[Item]:
    if cut["type"] in MIXED_TYPES:
        cut, audio = as_one_cut(cut, _audio)
    elif cut["type"] not in ("MonoCut", "MultiCut", "Cut"):
        raise Refusal(f"a {cut['type']} cannot be reproduced. Write its audio out with Lhotse's save_audios.")
    elif cut.get("recording"):
        audio = _audio(cut["recording"], cut["channel"]) | {"start": cut["start"]}
    else:
        audio = {"audio": _matrix_location(manifest, cut["features"], cut["start"], cut["duration"])}
    duration = cut["duration"]
    supervisions = sorted(cut.get("supervisions") or (), key=lambda supervision: supervision["start"])
    supervisions = [supervision for supervision in supervisions if not _only_touches(supervision, duration)]
    if any(supervision.get("text") and _overhangs(supervision, duration) for supervision in supervisions):
        raise Refusal(
            "a supervision reaches outside the cut, so its text is not all spoken. Make the cuts with "
            "trim_to_supervisions(keep_overlapping=False)."
        )
    row = _custom(cut) | _labels_of_cut(supervisions) | audio | {"id": cut["id"], "duration": duration}
    if manifest.annotation_ending is not None and supervisions and not _is_one_segment(supervisions, duration):
        row["supervisions"] = supervisions
        row.setdefault(SEGMENTS, within([_segment(own, duration) for own in supervisions], 0, duration))
    return [row]


def _is_one_segment(supervisions: list[Item], cut_duration: float) -> bool:
    """Whether a cut is just its only supervision, whose times then say nothing more."""
    first, *others = supervisions
    return not others and max(abs(first["start"]), abs(first["duration"] - cut_duration)) <= ROUNDING_SECONDS


def _segment(supervision: Item, cut_duration: float) -> Item:
    start = supervision["start"]
    end = round(start + supervision["duration"], DIGITS)
    if not _overhangs(supervision, cut_duration):
        start = max(start, 0)
        end = min(end, cut_duration)
    more = {name: supervision[name] for name in ("language", "gender") if supervision.get(name) is not None}
    more["sid"] = supervision.get("id")
    return segment(start, end, supervision.get("text"), supervision.get("speaker")) | more


def _only_touches(supervision: Item, cut_duration: float) -> bool:
    """Return whether a supervision is a neighbour's, which trimming has kept for an overlap that is only rounding."""
    inside = min(supervision["start"] + supervision["duration"], cut_duration) - max(supervision["start"], 0)
    return inside <= _OVERHANG_SECONDS and inside < cut_duration / 2 and _overhangs(supervision, cut_duration)


def _overhangs(supervision: Item, cut_duration: float) -> bool:
    """Whether a supervision reaches outside its cut. Its start counts from the cut's."""
    if supervision["start"] < -_OVERHANG_SECONDS:
        return True
    end: float = supervision["start"] + supervision["duration"]
    return end > cut_duration + _OVERHANG_SECONDS


def _labels_of_cut(supervisions: list[Item]) -> Item:
    """The labels of a cut's only supervision. Several give the labels that they agree on, and their joined texts."""
    if not supervisions:
        return {}
    first = supervisions[0]
    if len(supervisions) == 1:
        return _labels(first)
    labels = {}
    for name in LABELS:
        if name in first and len({supervision.get(name) for supervision in supervisions}) == 1:
            labels[name] = first[name]
    labels["supervisions"] = supervisions
    texts = [supervision["text"] for supervision in supervisions if supervision.get("text") is not None]
    if texts:
        labels["text"] = " ".join(text for text in texts if text)
    return labels


def rows_of_supervision(recordings: Mapping[str, Item | str] | None, item: Item) -> list[Item]:
    """A recording that is just one mono file may be given by its path."""
    row = _labels(item) | {"id": item["id"], "start": item["start"], "duration": item["duration"]}
    recording_id = item["recording_id"]
    if recordings is None:
        return [row | {"recording": recording_id}]
    if recording_id not in recordings:
        raise Refusal(f"there is no recording {recording_id!r}. Mend the manifests with Lhotse's fix_manifests.")
    recording = recordings[recording_id]
    if isinstance(recording, str):
        recording = {"id": recording_id, "sources": [{"type": "file", "channels": [0], "source": recording}]}
    return [row | _audio(recording, item.get("channel", 0))]


def rows_of_recording(item: Item) -> list[Item]:
    """One row, or one for each file if the recording's channels lie in several."""
    sources = item["sources"]
    if len(sources) == 1:
        row = {"id": item["id"], "duration": item["duration"]}
        channels = item.get("channel_ids") or sources[0]["channels"]
        return [row | _audio(item, channels)]
    rows = []
    for source in sources:
        key = "-".join(map(str, [item["id"], *source["channels"]]))
        rows.append({"id": key} | _audio(item, source["channels"]))
    return rows


def rows_of_features(manifest: Manifest, item: Item) -> list[Item]:
    row = {
        "id": item["storage_key"],
        "audio": _matrix_location(manifest, item, item["start"], item["duration"]),
        "duration": item["duration"],
        "recording": item.get("recording_id"),
    }
    return [row]


def _audio(recording: Item, channel: int | list[int]) -> Item:
    """The columns that say where these channels of a recording are."""
    wanted = set(channel) if isinstance(channel, list) else {channel}
    source = next((source for source in recording["sources"] if wanted <= set(source["channels"])), None)
    if source is None or len(wanted) not in (1, len(source["channels"])):
        raise Refusal(f"its channels {sorted(wanted)} are neither one channel nor one whole file. Use to_mono.")
    if source["type"] not in ("file", "url", "command"):
        raise Refusal(f"a source of type {source['type']!r} cannot be read. Write its audio out with save_audios.")
    columns: Item = {"audio": _location(source, recording)}
    if len(wanted) < len(source["channels"]):
        (only_channel,) = wanted
        columns["channel"] = source["channels"].index(only_channel)
    gain = volume_of(recording.get("transforms"), also=_PIPED)
    return (columns if gain == 1 else {TRACKS: [columns | {"gain": gain}]}) | {"recording": recording["id"]}


def _location(source: Item, recording: Item) -> str:
    """A source's file or command. A change of rate or speed becomes a pipe that is understood, and so is never run."""
    is_command = source["type"] == "command"
    location: str = source["source"] + (" |" if is_command else "")
    transforms = [one for one in recording.get("transforms") or () if one["name"] in _PIPED]
    if not transforms:
        return location
    speed = math.prod(own["kwargs"]["factor"] for own in transforms if own["name"] == "Speed")
    rates = [own["kwargs"]["target_sampling_rate"] for own in transforms if own["name"] == "Resample"]
    rate = min([recording["sampling_rate"], *rates])  # what a lower rate has lost stays lost
    reading = f"{location} sox -t wav -" if is_command else f"sox {shlex.quote(location)}"
    return f"{reading} -t wav - speed {speed:.9g} rate {rate:d} |"


def _stored_at(manifest: Manifest, features: Item) -> str:
    """The location of a whole matrix."""
    storage = features["storage_type"]
    path: str = features["storage_path"]
    if storage == "numpy_files":
        return f"{path}/{features['storage_key']}"
    if storage == "lilcom_files":
        return lilcom_in(f"{path}/{features['storage_key']}")
    if storage not in ("kaldiio", AT_A_LOCATION):
        raise Refusal(f"it has no recording, and features stored as {storage!r} cannot be read. Use numpy_files.")
    if not path.endswith(".scp"):
        return path
    location = _scp_reader(manifest)(path).get(features["storage_key"])
    if location is None:
        raise Refusal(f"{path} does not list its features. Compute them again.")
    return location


@found_once
def _scp_reader(manifest: Manifest) -> Callable[[str], dict[str, str]]:
    """A function that gives the locations in an scp file, by their keys."""

    @lru_cache(_OPEN_SCPS)
    def read(path: str) -> dict[str, str]:
        if is_relative(path):
            given = manifest.given_root
            path = joined(given if isinstance(given, str) else found_root(manifest.home, [""], [path]), path)
        return dict(line.split(maxsplit=1) for _, line in manifest.lines(path_of(path, manifest.access)))

    return read


def _matrix_location(manifest: Manifest, features: Item, start: float, duration: float) -> str:
    """The location of the stored frames of a stretch. Part of a matrix is `path[first:last]`, with `last` included."""
    rate = features["sampling_rate"]
    hop = round(features["frame_shift"] * rate)
    first = _frames_in(start - features["start"], rate, hop)
    stop = min(first + _frames_in(duration, rate, hop), features["num_frames"])
    if features["storage_type"] == "lilcom_chunky":
        offset, *sizes = map(int, features["storage_key"].split(","))
        low, high = first // CHUNK_FRAMES, -(-stop // CHUNK_FRAMES)
        path = lilcom_in(features["storage_path"], offset + sum(sizes[:low]), sizes[low:high])
        return f"{path}[{first - low * CHUNK_FRAMES}:{stop - low * CHUNK_FRAMES - 1}]"
    path = _stored_at(manifest, features)
    if first == 0 and stop == features["num_frames"]:
        return path
    return f"{path}[{first}:{stop - 1}]"


def _frames_in(seconds: float, rate: int, hop: int) -> int:
    """The nearest whole number of hops."""
    return (round(seconds * rate) + hop // 2) // hop


def _labels(supervision: Item) -> Item:
    known = {name: supervision[name] for name in ("text", *LABELS, "alignment") if supervision.get(name) is not None}
    return _custom(supervision) | known


def _custom(item: Item) -> Item:
    """An item's custom fields, of which any that would take a role is renamed."""
    custom = item.get("custom") or {}
    return with_original_names(custom, role_of)
