"""Converting one of Lhotse's items (a cut, recording, supervision or features) from its JSON form to rows."""

import math
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from wavefeed.manifests.annotations.segment import DIGITS, SEGMENTS, segment, within
from wavefeed.manifests.lhotse.mixed_cuts import MIXED_TYPES, UnsupportedItem, as_one_cut, volume_of
from wavefeed.manifests.manifest import Manifest, cached_per_manifest
from wavefeed.manifests.roles import role_of, with_original_names
from wavefeed.manifests.roots import find_root
from wavefeed.manifests.tracks import TRACKS
from wavefeed.storage.addresses import is_relative, joined
from wavefeed.storage.lilcom import CHUNK_FRAMES, lilcom_in
from wavefeed.storage.paths import AnyPath, path_of

LhotseDict = dict[str, Any]
RowMaker = Callable[[LhotseDict], list[LhotseDict]]
LABELS = ("speaker", "language", "gender")
ROUNDING_SECONDS = 0.01
LOCATION_STORAGE = "wavefeed:location"
"""A `storage_type` for features whose `storage_path` is a wavefeed location."""
_OVERHANG_SECONDS = 0.1
_OPEN_SCPS = 64
_PIPED = ("Resample", "Speed")


def rows_of_items(
    manifest: Manifest, items: Iterable[tuple[int, LhotseDict]], rows_of: RowMaker, file: AnyPath | None = None
) -> Iterator[tuple[int, LhotseDict]]:
    """Yield the rows of the items, each with its line number. Report each item that cannot be converted."""
    for number, item in items:
        row_id = None if item.get("id") is None else str(item["id"])
        try:
            rows = rows_of(item)
        except UnsupportedItem as unsupported:
            manifest.report_bad_row(number, str(unsupported), file, row_id=row_id)
        except (KeyError, TypeError, AttributeError, ValueError, IndexError, ArithmeticError) as error:
            manifest.report_bad_row(
                number,
                f"this item is not in Lhotse's format ({error!r}). Write the manifest again with Lhotse.",
                file,
                row_id=row_id,
            )
        else:
            yield from ((number, row) for row in rows)


def rows_of_cut(manifest: Manifest, cut: LhotseDict) -> list[LhotseDict]:
    if cut["type"] in MIXED_TYPES:
        cut, audio = as_one_cut(cut, _audio)
    elif cut["type"] not in ("MonoCut", "MultiCut", "Cut"):
        raise UnsupportedItem(f"a {cut['type']} cannot be reproduced. Write its audio out with Lhotse's save_audios.")
    elif cut.get("recording"):
        audio = _audio(cut["recording"], cut["channel"]) | {"start": cut["start"]}
    else:
        audio = {"audio": _matrix_location(manifest, cut["features"], cut["start"], cut["duration"])}
    duration = cut["duration"]
    supervisions = sorted(cut.get("supervisions") or (), key=lambda supervision: supervision["start"])
    supervisions = [supervision for supervision in supervisions if not _only_touches(supervision, duration)]
    if any(supervision.get("text") and _overhangs(supervision, duration) for supervision in supervisions):
        raise UnsupportedItem(
            "a supervision reaches outside the cut, so its text is not all spoken. Make the cuts with "
            "trim_to_supervisions(keep_overlapping=False)."
        )
    row = _custom(cut) | _labels_of_cut(supervisions) | audio | {"id": cut["id"], "duration": duration}
    if manifest.annotation_ending is not None and supervisions and not _is_one_segment(supervisions, duration):
        row["supervisions"] = supervisions
        row.setdefault(SEGMENTS, within([_segment(item, duration) for item in supervisions], 0, duration))
    return [row]


def _is_one_segment(supervisions: list[LhotseDict], cut_duration: float) -> bool:
    """Return whether a cut has one supervision that covers all of it, so that segments would add nothing."""
    first, *others = supervisions
    return not others and max(abs(first["start"]), abs(first["duration"] - cut_duration)) <= ROUNDING_SECONDS


def _segment(supervision: LhotseDict, cut_duration: float) -> LhotseDict:
    start = supervision["start"]
    end = round(start + supervision["duration"], DIGITS)
    if not _overhangs(supervision, cut_duration):
        start = max(start, 0)
        end = min(end, cut_duration)
    more = {name: supervision[name] for name in ("language", "gender") if supervision.get(name) is not None}
    more["sid"] = supervision.get("id")
    return segment(start, end, supervision.get("text"), supervision.get("speaker")) | more


def _only_touches(supervision: LhotseDict, cut_duration: float) -> bool:
    """Return whether a supervision belongs to a neighbouring cut, and overlaps this cut only through rounding."""
    inside = min(supervision["start"] + supervision["duration"], cut_duration) - max(supervision["start"], 0)
    return inside <= _OVERHANG_SECONDS and inside < cut_duration / 2 and _overhangs(supervision, cut_duration)


def _overhangs(supervision: LhotseDict, cut_duration: float) -> bool:
    """Return whether a supervision reaches outside its cut. A supervision's start is relative to the cut."""
    if supervision["start"] < -_OVERHANG_SECONDS:
        return True
    end: float = supervision["start"] + supervision["duration"]
    return end > cut_duration + _OVERHANG_SECONDS


def _labels_of_cut(supervisions: list[LhotseDict]) -> LhotseDict:
    """Return the labels of a cut's only supervision. For several, return their common labels and joined texts."""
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


def rows_of_supervision(recordings: Mapping[str, LhotseDict | str] | None, item: LhotseDict) -> list[LhotseDict]:
    """Return a supervision's row. In `recordings`, a recording that is one mono file may be given as its path."""
    row = _labels(item) | {"id": item["id"], "start": item["start"], "duration": item["duration"]}
    recording_id = item["recording_id"]
    if recordings is None:
        return [row | {"recording": recording_id}]
    if recording_id not in recordings:
        raise UnsupportedItem(f"there is no recording {recording_id!r}. Fix the manifests with Lhotse's fix_manifests.")
    recording = recordings[recording_id]
    if isinstance(recording, str):
        recording = {"id": recording_id, "sources": [{"type": "file", "channels": [0], "source": recording}]}
    return [row | _audio(recording, item.get("channel", 0))]


def rows_of_recording(item: LhotseDict) -> list[LhotseDict]:
    """Return one row, or a row for each file if the recording's channels are in several files."""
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


def rows_of_features(manifest: Manifest, item: LhotseDict) -> list[LhotseDict]:
    row = {
        "id": item["storage_key"],
        "audio": _matrix_location(manifest, item, item["start"], item["duration"]),
        "duration": item["duration"],
        "recording": item.get("recording_id"),
    }
    return [row]


def _audio(recording: LhotseDict, channel: int | list[int]) -> LhotseDict:
    """Return the columns that locate these channels of a recording."""
    wanted = set(channel) if isinstance(channel, list) else {channel}
    source = next((source for source in recording["sources"] if wanted <= set(source["channels"])), None)
    if source is None or len(wanted) not in (1, len(source["channels"])):
        raise UnsupportedItem(
            f"its channels {sorted(wanted)} are neither one channel nor one whole file. Use Lhotse's to_mono."
        )
    if source["type"] not in ("file", "url", "command"):
        raise UnsupportedItem(
            f"a source of type {source['type']!r} cannot be read. Write its audio out with Lhotse's save_audios."
        )
    columns: LhotseDict = {"audio": _location(source, recording)}
    if len(wanted) < len(source["channels"]):
        (only_channel,) = wanted
        columns["channel"] = source["channels"].index(only_channel)
    gain = volume_of(recording.get("transforms"), also=_PIPED)
    return (columns if gain == 1 else {TRACKS: [columns | {"gain": gain}]}) | {"recording": recording["id"]}


def _location(source: LhotseDict, recording: LhotseDict) -> str:
    """Return a source's file or command.

    A change of sample rate or speed becomes a sox pipe. wavefeed interprets that pipe, and never runs it.
    """
    is_command = source["type"] == "command"
    location: str = source["source"] + (" |" if is_command else "")
    transforms = [transform for transform in recording.get("transforms") or () if transform["name"] in _PIPED]
    if not transforms:
        return location
    speed = math.prod(transform["kwargs"]["factor"] for transform in transforms if transform["name"] == "Speed")
    rates = [transform["kwargs"]["target_sampling_rate"] for transform in transforms if transform["name"] == "Resample"]
    rate = min([recording["sampling_rate"], *rates])  # upsampling cannot restore what a lower rate has lost
    reading = f"{location} sox -t wav -" if is_command else f"sox {shlex.quote(location)}"
    return f"{reading} -t wav - speed {speed:.9g} rate {rate:d} |"


def _stored_at(manifest: Manifest, features: LhotseDict) -> str:
    """Return the location of a whole feature matrix."""
    storage = features["storage_type"]
    path: str = features["storage_path"]
    if storage == "numpy_files":
        return f"{path}/{features['storage_key']}"
    if storage == "lilcom_files":
        return lilcom_in(f"{path}/{features['storage_key']}")
    if storage not in ("kaldiio", LOCATION_STORAGE):
        raise UnsupportedItem(
            f"it has no recording, and features stored as {storage!r} cannot be read. Store them as numpy_files."
        )
    if not path.endswith(".scp"):
        return path
    location = _scp_reader(manifest)(path).get(features["storage_key"])
    if location is None:
        raise UnsupportedItem(f"{path} does not list its features. Compute them again.")
    return location


@cached_per_manifest
def _scp_reader(manifest: Manifest) -> Callable[[str], dict[str, str]]:
    """Return a cached function that reads an scp file, and returns its locations by key."""

    @lru_cache(_OPEN_SCPS)
    def read(path: str) -> dict[str, str]:
        if is_relative(path):
            given = manifest.given_root
            path = joined(given if isinstance(given, str) else find_root(manifest.home, [""], [path]), path)
        return dict(line.split(maxsplit=1) for _, line in manifest.lines(path_of(path, manifest.access)))

    return read


def _matrix_location(manifest: Manifest, features: LhotseDict, start: float, duration: float) -> str:
    """Return the location of a time span's frames. A part of a matrix is `path[first:last]`, with `last` included."""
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
    """Return the nearest whole number of hops."""
    return (round(seconds * rate) + hop // 2) // hop


def _labels(supervision: LhotseDict) -> LhotseDict:
    known = {name: supervision[name] for name in ("text", *LABELS, "alignment") if supervision.get(name) is not None}
    return _custom(supervision) | known


def _custom(item: LhotseDict) -> LhotseDict:
    """Return an item's custom fields. Any field whose name would give it a role is renamed."""
    custom = item.get("custom") or {}
    return with_original_names(custom, role_of)
