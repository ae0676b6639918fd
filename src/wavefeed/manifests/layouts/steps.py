"""The changes to a known corpus's table that do more than add columns."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from statistics import median
from typing import Any

from wavefeed.manifests.annotations.segment import SEGMENTS, is_timed
from wavefeed.manifests.chunk import Chunk, columns_of, listed
from wavefeed.manifests.formats import delimited
from wavefeed.manifests.manifest import Manifest, cached_per_manifest
from wavefeed.manifests.tracks import TRACKS
from wavefeed.storage.paths import AnyPath

_MIN_SEGMENT_SAMPLES = 1600  # a length in seconds would be a far smaller number


def without_skipped(manifest: Manifest, chunk: Chunk) -> Chunk:
    """Drop the rows whose `_skipme` is true or gives a reason, as NeMo does."""
    marks = listed(chunk.columns.get("_skipme", []))
    skipped = {row for row, mark in enumerate(marks) if mark and str(mark).lower() not in ("0", "false")}
    manifest.note_dropped("rows that are marked _skipme", [f"line {chunk.lines[row]}" for row in sorted(skipped)])
    return manifest.without_rows(chunk, skipped)


def with_a_row_for_each_clip(manifest: Manifest, chunk: Chunk) -> Chunk:
    """Expand People's Speech to one row per clip. Each line's `training_data` holds a list for each column."""
    lines = []
    rows = []
    for line, source in zip(chunk.lines, chunk.rows(), strict=True):
        lists = source.pop("training_data", None)
        sizes = (
            {len(column) if isinstance(column, list) else -1 for column in lists.values()}
            if isinstance(lists, dict)
            else {-1}
        )
        if len(sizes) != 1 or -1 in sizes:
            manifest.report_bad_row(line, "its training_data must hold lists of equal length. Copy the manifest again.")
            continue
        for values in zip(*lists.values(), strict=True):
            lines.append(line)
            rows.append(source | dict(zip(lists, values, strict=True)))
    return Chunk(lines, columns_of(rows))


def has_times_in_samples(chunk: Chunk) -> bool:
    """Return whether SpeechBrain's `start` and `stop` are sample numbers, and not seconds or milliseconds."""
    rows = list(chunk.rows())
    if not rows or not all(str(row[name]).isdecimal() for row in rows for name in ("start", "stop")):
        return False
    lengths = [int(row["stop"]) - int(row["start"]) for row in rows]
    seconds = seconds_at_rate(1)(rows[0].get("duration"))
    are_milliseconds = seconds is not None and abs(lengths[0] - 1000 * seconds) < 100
    return median(lengths) >= _MIN_SEGMENT_SAMPLES and not are_milliseconds


def with_segments_in_samples(manifest: Manifest, chunk: Chunk) -> Chunk:
    """Combine SpeechBrain's `wav`, `start` and `stop` into one location, because the sample rate is not known.

    `wav` may also be a dict that holds all three. The duration may be that of the whole file, so it is not used.
    """
    if "audio" in chunk.columns:  # these rows were already converted, and then saved
        return chunk
    locations = []
    for row in chunk.rows():
        clip = row["wav"] if isinstance(row["wav"], dict) else row | {"file": row["wav"]}
        first, stop = (str(clip.get(name) or 0) for name in ("start", "stop"))
        count = int(stop) - int(first) if first.isdecimal() and stop.isdecimal() else -1
        locations.append(f"{clip['file']}:{first}:{count}" if count and clip.get("file") else clip.get("file"))
    return chunk.with_columns({"audio": locations})


def with_embedded_audio(manifest: Manifest, chunk: Chunk) -> Chunk:
    """Rename CosyVoice's `audio_data`, which holds each file's bytes, to `audio`. `wav` is only the former path."""
    return replace(
        chunk, columns={"audio" if name == "audio_data" else name: cells for name, cells in chunk.columns.items()}
    )


def has_regions(chunk: Chunk) -> bool:
    return SEGMENTS not in chunk.columns and any(
        is_timed(_as_list(cell)) for cell in listed(chunk.columns["labels"][:100])
    )


def with_regions_as_segments(manifest: Manifest, chunk: Chunk) -> Chunk:
    """Make `segments` from Label Studio's regions in `labels` and their texts in `transcription`."""
    segments: list[list[dict[str, Any]] | None] = []
    kept = []
    for position, (line, row) in enumerate(zip(chunk.lines, chunk.rows(), strict=True)):
        regions, texts = _as_list(row.get("labels")), _as_list(row.get("transcription"))
        if len(regions) != len(texts) or (regions and not is_timed(regions)):
            manifest.report_bad_row(
                line, f"it has {len(regions)} regions and {len(texts)} in its transcription. Give each region a text."
            )
            continue
        kept.append(position)
        timed = [region | {"text": text} for region, text in zip(regions, texts, strict=True)]
        segments.append([{key: item for key, item in region.items() if key != "channel"} for region in timed] or None)
    return chunk.only(kept).with_columns({SEGMENTS: segments})


def _as_list(cell: Any) -> list[Any]:
    """Return a cell as a list. A list may be written as JSON text, and a list of one text as just that text."""
    with suppress(ValueError, RecursionError):
        cell = json.loads(cell) if isinstance(cell, str) and cell.startswith("[") else cell
    return cell if isinstance(cell, list) else [cell] if cell else []


def first_of(column: str, chunk: Chunk) -> Any:
    """Return the first row's value in a column."""
    return next(iter(listed(chunk.columns[column][:1])), None)


def seconds_at_rate(rate: float) -> Callable[[Any], float | None]:
    """Return a function that converts a count to seconds, and returns None for anything that is not a number."""

    def seconds(count: Any) -> float | None:
        try:
            return float(count) / rate
        except (TypeError, ValueError):
            return None

    return seconds


@cached_per_manifest
def common_voice_table(manifest: Manifest) -> list[AnyPath]:
    """Return a list of the Common Voice table that belongs to CoVoST 2's translations, or [] if it is missing."""
    language = manifest.path.name.partition(".")[2].partition("_")[0]
    return [
        file for file in (manifest.home / "validated.tsv", manifest.home / language / "validated.tsv") if file.is_file()
    ][:1]


def with_common_voice(manifest: Manifest, chunk: Chunk) -> Chunk:
    """Add each clip's `sentence` and `client_id` from Common Voice to CoVoST 2's translations."""
    if "split" in chunk.columns:  # as CoVoST's get_covost_splits.py does by default
        splits = listed(chunk.columns["split"])
        chunk = chunk.with_columns({"split": ["train" if split == "train_covost" else split for split in splits]})
    if "sentence" in chunk.columns:
        return chunk
    known = _common_voice_rows(manifest)
    if not known:
        manifest.note_once(
            "CoVoST", f"{manifest.name}: it has no transcripts. Put Common Voice's validated.tsv beside it."
        )
        return chunk
    found = [known.get(path) for path in listed(chunk.columns["path"])]
    missing = [path for path, entry in zip(listed(chunk.columns["path"]), found, strict=True) if entry is None]
    manifest.drop_or_raise("clips that validated.tsv lacks", missing)
    chunk = chunk.only([row for row, entry in enumerate(found) if entry])
    kept = list(filter(None, found))
    return chunk.with_columns({"sentence": [entry[0] for entry in kept], "client_id": [entry[1] for entry in kept]})


@cached_per_manifest
def _common_voice_rows(manifest: Manifest) -> dict[str, tuple[str, str]]:
    rows: dict[str, tuple[str, str]] = {}
    for file in common_voice_table(manifest):
        table = manifest.of_file(file)
        for chunk in delimited.FORMAT.read(table):
            rows |= {row.get("path", ""): (row.get("sentence", ""), row.get("client_id", "")) for row in chunk.rows()}
        manifest.include_bad_rows(table)
    return rows


def with_sources_as_tracks(manifest: Manifest, chunk: Chunk) -> Chunk:
    """Make `tracks` from LibriMix's paths and gains. The paths start in the two folders that LibriMix downloads."""

    def track(row: dict[str, Any], name: str, folder: str) -> dict[str, Any]:
        path, gain = str(row.pop(f"{name}_path")), row.pop(f"{name}_gain", None)
        with suppress(TypeError, ValueError):  # a bad gain is reported, with its row, when the track is read
            gain = float(gain)
        return {
            "audio": path if path.startswith(("/", f"{folder}/")) or "://" in path else f"{folder}/{path}",
            "gain": gain,
        }

    rows = list(chunk.rows())
    for row in rows:
        sources = [name.removesuffix("_path") for name in row if re.fullmatch(r"source_\d+_path", name)]
        row[TRACKS] = [track(row, name, "LibriSpeech") for name in sources]
        if row.get("noise_path"):
            row[TRACKS].append(track(row, "noise", "wham_noise") | {"channel": 0, "loop": True})
    return Chunk(chunk.lines, columns_of(rows))
