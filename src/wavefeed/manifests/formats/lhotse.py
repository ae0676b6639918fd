"""Lhotse's manifests: cuts, recordings with their supervisions, and features."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from wavefeed.manifests.annotations.segment import DIGITS, SEGMENTS, segment, within
from wavefeed.manifests.chunk import Chunk, chunks_of_rows
from wavefeed.manifests.format import Format
from wavefeed.manifests.formats import json_document
from wavefeed.manifests.formats.jsonl import parsed
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roles import role_of
from wavefeed.storage.paths import AnyPath

_Item = dict[str, Any]
_RowMaker = Callable[[_Item], list[_Item]]
_KINDS = {  # in the order in which they are tried; an item of a kind has all the keys of one of its sets
    "features": ({"storage_type", "storage_key"},),
    "cuts": ({"type", "supervisions"}, {"type", "tracks"}, {"type", "duration", "feat_value"}),
    "recordings": ({"sources", "sampling_rate"},),
    "supervisions": ({"recording_id", "start", "duration"},),
}
_SUPERVISION = re.compile(r"supervision|(?<![a-z])sup(?=s)")  # in full, or the "sup" of a word that begins "sups"
_LABELS = ("speaker", "language", "gender")
_OVERHANG_SECONDS = 0.1
_ROUNDING_SECONDS = 0.01


class _Refusal(Exception):
    """Something that Lhotse can make and we cannot."""


def _recognises(manifest: Manifest) -> bool:
    return _kind(manifest) is not None


def _kind(manifest: Manifest) -> str | None:
    """The kind of Lhotse manifest that this is, judged by its first item, or None if it is not Lhotse's."""
    head = "\n".join(line for _, line in manifest.head)
    try:
        first, _ = json.JSONDecoder().raw_decode(head.removeprefix("[").lstrip())
    except (ValueError, RecursionError):
        return None
    if not isinstance(first, dict):
        return None
    is_plain_row = any(role_of(name) == "audio" or name in manifest.choices.values() for name in first)
    if is_plain_row:
        return None
    for kind, key_sets in _KINDS.items():
        if any(first.keys() >= keys for keys in key_sets):
            return kind
    return None


def _partner(manifest: Manifest) -> AnyPath | None:
    """The supervisions that go with recordings, or the other way round."""
    name = manifest.path.name
    kind = _kind(manifest)
    if kind == "recordings":
        names = [name.replace("recording", "supervision")]
    elif kind == "supervisions":
        names = [_SUPERVISION.sub("recording", name), re.sub("supervisions?", "audio", name)]
    else:
        return None
    found = manifest.beside(*(other for other in names if other != name))
    return found[0] if found else None


def _sources(manifest: Manifest) -> list[AnyPath]:
    partner = _partner(manifest)
    return [manifest.path] if partner is None else [manifest.path, partner]


def _read(manifest: Manifest) -> Iterator[Chunk]:
    kind = _kind(manifest)
    partner = _partner(manifest)
    if partner is not None:
        if kind == "supervisions":
            return _read_pair(manifest, recordings_file=partner, supervisions_file=manifest.path)
        return _read_pair(manifest, recordings_file=manifest.path, supervisions_file=partner)
    rows_of: _RowMaker
    if kind == "supervisions":
        manifest.notes.append(
            f"{manifest.path}: no manifest of recordings lies beside it, so these rows have no audio."
        )
        rows_of = partial(_rows_of_supervision, None)
    elif kind == "recordings":
        rows_of = _rows_of_recording
    elif kind == "features":
        rows_of = _rows_of_features
    else:
        rows_of = partial(_rows_of_cut, with_times=manifest.annotation_ending is not None)
    return chunks_of_rows(_rows(manifest, manifest.path, rows_of))


def _read_pair(manifest: Manifest, recordings_file: AnyPath, supervisions_file: AnyPath) -> Iterator[Chunk]:
    """A row for each supervision, with the audio of its recording."""
    recordings = {str(item.get("id")): item for _, item in _items(manifest, recordings_file)}
    manifest.title = str(supervisions_file)
    return chunks_of_rows(_rows(manifest, supervisions_file, partial(_rows_of_supervision, recordings)))


def _items(manifest: Manifest, file: AnyPath) -> Iterator[tuple[int, _Item]]:
    """The objects in a file, which is a JSON array or JSON Lines, each with its line."""
    of_file = replace(manifest, path=file)
    texts = of_file.lines()
    if of_file.first_line.startswith("["):
        texts = ((number, text) for number, (_, text) in json_document.objects(of_file))
    for number, text in texts:
        item = parsed(manifest, number, text, file)
        if item is not None:
            yield number, item


def _rows(manifest: Manifest, file: AnyPath, rows_of: _RowMaker) -> Iterator[tuple[int, _Item]]:
    for number, item in _items(manifest, file):
        try:
            rows = rows_of(item)
        except _Refusal as refusal:
            manifest.fault(number, str(refusal), file, row_id=_id_of(item))
        except (KeyError, TypeError, AttributeError, ValueError, IndexError, ArithmeticError) as error:
            manifest.fault(number, f"this is not as Lhotse writes it ({error!r}).", file, row_id=_id_of(item))
        else:
            for row in rows:
                yield number, row


def _id_of(item: _Item) -> str | None:
    key = item.get("id")
    return None if key is None else str(key)


def _rows_of_cut(cut: _Item, *, with_times: bool) -> list[_Item]:
    if cut["type"] not in ("MonoCut", "MultiCut", "Cut"):
        raise _Refusal(f"a {cut['type']} cannot be reproduced. Write its audio out with Lhotse's save_audios.")
    start = cut["start"]
    duration = cut["duration"]
    supervisions = sorted(cut.get("supervisions") or (), key=lambda supervision: supervision["start"])
    if cut.get("recording"):
        audio = _audio(cut["recording"], cut["channel"]) | {"start": start}
    else:
        audio = {"audio": _matrix_location(cut["features"], start, duration)}
    if any(supervision.get("text") and _overhangs(supervision, duration) for supervision in supervisions):
        raise _Refusal(
            "a supervision reaches outside the cut, so its text is not all spoken. Use trim_to_supervisions."
        )
    row = _custom(cut) | _labels_of_cut(supervisions) | audio | {"id": cut["id"], "duration": duration}
    if with_times and supervisions and not _is_one_segment(supervisions, duration):
        row["supervisions"] = supervisions
        row.setdefault(SEGMENTS, within([_segment(own, duration) for own in supervisions], 0, duration))
    return [row]


def _is_one_segment(supervisions: list[_Item], cut_duration: float) -> bool:
    """Whether a cut is just its only supervision, whose times then say nothing more."""
    first, *others = supervisions
    return not others and max(abs(first["start"]), abs(first["duration"] - cut_duration)) <= _ROUNDING_SECONDS


def _segment(supervision: _Item, cut_duration: float) -> _Item:
    start = supervision["start"]
    end = round(start + supervision["duration"], DIGITS)
    if not _overhangs(supervision, cut_duration):
        start = max(start, 0)
        end = min(end, cut_duration)
    more = {name: supervision[name] for name in ("language", "gender") if supervision.get(name) is not None}
    more["sid"] = supervision.get("id")
    return segment(start, end, supervision.get("text"), supervision.get("speaker")) | more


def _overhangs(supervision: _Item, cut_duration: float) -> bool:
    """Whether a supervision reaches outside its cut. Its start counts from the cut's."""
    if supervision["start"] < -_OVERHANG_SECONDS:
        return True
    end: float = supervision["start"] + supervision["duration"]
    return end > cut_duration + _OVERHANG_SECONDS


def _labels_of_cut(supervisions: list[_Item]) -> _Item:
    """The labels of a cut's only supervision. Several give the labels that they agree on, and their joined texts."""
    if not supervisions:
        return {}
    first = supervisions[0]
    if len(supervisions) == 1:
        return _labels(first)
    labels = {}
    for name in _LABELS:
        if name in first and len({supervision.get(name) for supervision in supervisions}) == 1:
            labels[name] = first[name]
    labels["supervisions"] = supervisions
    texts = [supervision["text"] for supervision in supervisions if supervision.get("text") is not None]
    if texts:
        labels["text"] = " ".join(text for text in texts if text)
    return labels


def _rows_of_supervision(recordings: dict[str, _Item] | None, item: _Item) -> list[_Item]:
    row = _labels(item) | {"id": item["id"], "start": item["start"], "duration": item["duration"]}
    recording_id = item["recording_id"]
    if recordings is None:
        return [row | {"recording": recording_id}]
    if recording_id not in recordings:
        raise _Refusal(f"there is no recording {recording_id!r}. Mend the manifests with Lhotse's fix_manifests.")
    return [row | _audio(recordings[recording_id], item.get("channel", 0))]


def _rows_of_recording(item: _Item) -> list[_Item]:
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


def _rows_of_features(item: _Item) -> list[_Item]:
    row = {
        "id": item["storage_key"],
        "audio": _matrix_location(item, item["start"], item["duration"]),
        "duration": item["duration"],
        "recording": item.get("recording_id"),
    }
    return [row]


def _audio(recording: _Item, channel: int | list[int]) -> _Item:
    """The columns that say where these channels of a recording are."""
    if transforms := recording.get("transforms"):
        names = ", ".join(transform["name"] for transform in transforms)
        raise _Refusal(f"its recording has the transform {names}, which cannot be reproduced. Use save_audios first.")
    wanted = set(channel) if isinstance(channel, list) else {channel}
    source = next((source for source in recording["sources"] if wanted <= set(source["channels"])), None)
    if source is None or len(wanted) not in (1, len(source["channels"])):
        raise _Refusal(f"its channels {sorted(wanted)} are neither one channel nor one whole file. Use to_mono.")
    if source["type"] not in ("file", "url", "command"):
        raise _Refusal(f"a source of type {source['type']!r} cannot be read. Write its audio out with save_audios.")
    pipe = " |" if source["type"] == "command" else ""
    columns = {"audio": source["source"] + pipe, "recording": recording["id"]}
    if len(wanted) < len(source["channels"]):
        (only_channel,) = wanted
        columns["channel"] = source["channels"].index(only_channel)
    return columns


def _matrix_location(features: _Item, start: float, duration: float) -> str:
    """The location of the stored frames of a stretch. Part of a matrix is `path[first:last]`, with `last` included."""
    storage = features["storage_type"]
    if storage not in ("numpy_files", "kaldiio"):
        raise _Refusal(f"it has no recording, and features stored as {storage!r} cannot be read. Use numpy_files.")
    folder_or_file = features["storage_path"]
    file_in_folder = f"/{features['storage_key']}" if storage == "numpy_files" else ""
    path: str = folder_or_file + file_in_folder
    rate = features["sampling_rate"]
    hop = round(features["frame_shift"] * rate)
    first = _frames_in(start - features["start"], rate, hop)
    stop = min(first + _frames_in(duration, rate, hop), features["num_frames"])
    if first == 0 and stop == features["num_frames"]:
        return path
    return f"{path}[{first}:{stop - 1}]"


def _frames_in(seconds: float, rate: int, hop: int) -> int:
    """The nearest whole number of hops."""
    return (round(seconds * rate) + hop // 2) // hop


def _labels(supervision: _Item) -> _Item:
    known = {name: supervision[name] for name in ("text", *_LABELS, "alignment") if supervision.get(name) is not None}
    return _custom(supervision) | known


def _custom(item: _Item) -> _Item:
    """An item's custom fields, of which any that would take a role is renamed."""
    custom = item.get("custom") or {}
    return {f"original_{name}" if role_of(name) else name: value for name, value in custom.items()}


FORMAT = Format(_read, _recognises, _sources)
