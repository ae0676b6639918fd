"""Lhotse's manifests: cuts, recordings with their supervisions, and features."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from wavefeed.manifests.chunk import Chunk, chunks_of_rows
from wavefeed.manifests.format import Format
from wavefeed.manifests.formats import json_document
from wavefeed.manifests.formats.jsonl import parsed
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roles import role_of
from wavefeed.storage.paths import AnyPath

_Item = dict[str, Any]
_KINDS = {  # by the keys that each has
    "cuts": ({"type", "supervisions"}, {"type", "tracks"}, {"type", "duration", "feat_value"}),
    "recordings": ({"sources", "sampling_rate"},),
    "supervisions": ({"recording_id", "start", "duration"},),
    "features": ({"storage_type", "storage_key"},),
}
_LABELS = ("speaker", "language", "gender")
_OVERHANG_SECONDS = 0.1


class _Refusal(Exception):
    """Something that Lhotse can make and we cannot."""


def _kind(manifest: Manifest) -> str | None:
    head = "\n".join(line for _, line in manifest.head)
    try:
        first = json.JSONDecoder().raw_decode(head.removeprefix("[").lstrip())[0]
    except (ValueError, RecursionError):
        return None
    if not isinstance(first, dict) or any(
        role_of(name) == "audio" or name in manifest.choices.values() for name in first
    ):
        return None
    kinds = [kind for kind, options in _KINDS.items() if any(first.keys() >= keys for keys in options)]
    return "features" if "features" in kinds else next(iter(kinds), None)


def _partner(manifest: Manifest) -> list[AnyPath]:
    """The supervisions that go with recordings, or the other way round."""
    name, kind = manifest.path.name, _kind(manifest)
    if kind == "recordings":
        names = [name.replace("recording", "supervision")]
    elif kind == "supervisions":
        names = [re.sub(r"supervision|(?<![a-z])sup(?=s)", "recording", name), re.sub("supervisions?", "audio", name)]
    else:
        return []
    return manifest.beside(*(other for other in names if other != name))[:1]


def _read(manifest: Manifest) -> Iterator[Chunk]:
    kind, partner, file = _kind(manifest) or "cuts", _partner(manifest), manifest.path
    rows_of: Callable[[_Item], list[_Item]] = {"cuts": _cut, "features": _stored}.get(kind, _recording)
    if kind == "supervisions" and not partner:
        manifest.notes.append(f"{file}: no manifest of recordings lies beside it, so these rows have no audio.")
        rows_of = partial(_supervision, None)
    elif partner:
        file, other = (file, partner[0]) if kind == "supervisions" else (partner[0], file)
        recordings = {str(item.get("id")): item for _, item in _items(manifest, other)}
        rows_of, manifest.title = partial(_supervision, recordings), str(file)
    return chunks_of_rows(_rows(manifest, file, rows_of))


def _items(manifest: Manifest, file: AnyPath) -> Iterator[tuple[int, _Item]]:
    own = replace(manifest, path=file)
    objects = (
        ((n, text) for n, (_, text) in json_document.objects(own)) if own.first_line.startswith("[") else own.lines()
    )
    return ((number, item) for number, text in objects if (item := parsed(manifest, number, text, file)) is not None)


def _rows(manifest: Manifest, file: AnyPath, rows_of: Callable[[_Item], list[_Item]]) -> Iterator[tuple[int, _Item]]:
    for number, item in _items(manifest, file):
        try:
            rows = rows_of(item)
        except _Refusal as refusal:
            manifest.fault(number, f"row {item.get('id')!r}: {refusal}", file)
        except (KeyError, TypeError, AttributeError, ValueError, IndexError, ArithmeticError) as error:
            manifest.fault(number, f"row {item.get('id')!r}: this is not as Lhotse writes it ({error!r}).", file)
        else:
            yield from ((number, row) for row in rows)


def _cut(cut: _Item) -> list[_Item]:
    if cut["type"] not in ("MonoCut", "MultiCut", "Cut"):
        raise _Refusal(f"a {cut['type']} cannot be reproduced. Write its audio out with Lhotse's save_audios.")
    start, duration, parts = (
        cut["start"],
        cut["duration"],
        sorted(cut.get("supervisions") or (), key=lambda s: s["start"]),
    )
    if cut.get("recording"):
        row = _audio(cut["recording"], cut["channel"]) | {"start": start}
    else:
        row = {"audio": _matrix(cut["features"], start, duration)}
    if any(
        s.get("text") and (s["start"] < -_OVERHANG_SECONDS or s["start"] + s["duration"] > duration + _OVERHANG_SECONDS)
        for s in parts
    ):
        raise _Refusal(
            "a supervision reaches outside the cut, so its text is not all spoken. Use trim_to_supervisions."
        )
    labels = _labels(parts[0]) if len(parts) == 1 else {}
    if len(parts) > 1:
        labels = {
            name: parts[0][name] for name in _LABELS if name in parts[0] and len({s.get(name) for s in parts}) == 1
        }
        labels["supervisions"] = parts
        if texts := [s["text"] for s in parts if s.get("text") is not None]:
            labels["text"] = " ".join(filter(None, texts))
    return [_custom(cut) | labels | row | {"id": cut["id"], "duration": duration}]


def _supervision(recordings: dict[str, _Item] | None, item: _Item) -> list[_Item]:
    row = _labels(item) | {"id": item["id"], "start": item["start"], "duration": item["duration"]}
    if recordings is None:
        return [row | {"recording": item["recording_id"]}]
    if item["recording_id"] not in recordings:
        raise _Refusal(
            f"there is no recording {item['recording_id']!r}. Mend the manifests with Lhotse's fix_manifests."
        )
    return [row | _audio(recordings[item["recording_id"]], item.get("channel", 0))]


def _recording(item: _Item) -> list[_Item]:
    """One row, or one for each file if its channels lie in several."""
    if len(sources := item["sources"]) == 1:
        return [
            {"id": item["id"], "duration": item["duration"]}
            | _audio(item, item.get("channel_ids") or sources[0]["channels"])
        ]
    return [
        {"id": "-".join(map(str, [item["id"], *own["channels"]]))} | _audio(item, own["channels"]) for own in sources
    ]


def _stored(item: _Item) -> list[_Item]:
    row = {
        "id": item["storage_key"],
        "audio": _matrix(item, item["start"], item["duration"]),
        "duration": item["duration"],
    }
    return [row | {"recording": item.get("recording_id")}]


def _audio(recording: _Item, channel: int | list[int]) -> _Item:
    if transforms := recording.get("transforms"):
        names = ", ".join(transform["name"] for transform in transforms)
        raise _Refusal(f"its recording has the transform {names}, which cannot be reproduced. Use save_audios first.")
    wanted = set(channel) if isinstance(channel, list) else {channel}
    source = next((source for source in recording["sources"] if wanted <= set(source["channels"])), None)
    if source is None or len(wanted) not in (1, len(source["channels"])):
        raise _Refusal(f"its channels {sorted(wanted)} are neither one channel nor one whole file. Use to_mono.")
    if source["type"] not in ("file", "url", "command"):
        raise _Refusal(f"a source of type {source['type']!r} cannot be read. Write its audio out with save_audios.")
    row = {"audio": source["source"] + " |" * (source["type"] == "command"), "recording": recording["id"]}
    return row | ({"channel": source["channels"].index(*wanted)} if len(wanted) < len(source["channels"]) else {})


def _matrix(features: _Item, start: float, duration: float) -> str:
    if (storage := features["storage_type"]) not in ("numpy_files", "kaldiio"):
        raise _Refusal(f"it has no recording, and features stored as {storage!r} cannot be read. Use numpy_files.")
    path = features["storage_path"] + (f"/{features['storage_key']}" if storage == "numpy_files" else "")
    rate = features["sampling_rate"]
    hop = round(features["frame_shift"] * rate)
    first, count = ((round(seconds * rate) + hop // 2) // hop for seconds in (start - features["start"], duration))
    last = min(first + count, features["num_frames"]) - 1
    return str(path if (first, last + 1) == (0, features["num_frames"]) else f"{path}[{first}:{last}]")


def _labels(supervision: _Item) -> _Item:
    known = {name: supervision[name] for name in ("text", *_LABELS, "alignment") if supervision.get(name) is not None}
    return _custom(supervision) | known


def _custom(item: _Item) -> _Item:
    return {f"original_{name}" if role_of(name) else name: value for name, value in (item.get("custom") or {}).items()}


FORMAT = Format(
    _read, lambda manifest: _kind(manifest) is not None, lambda manifest: [manifest.path, *_partner(manifest)]
)
