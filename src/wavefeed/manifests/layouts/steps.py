"""The changes to a known table that are more than new columns."""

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
from wavefeed.manifests.manifest import Manifest, found_once
from wavefeed.manifests.tracks import TRACKS
from wavefeed.storage.paths import AnyPath

_LEAST_SAMPLES = 1600  # in a usual segment. Seconds are far fewer.


def without_skipped(manifest: Manifest, chunk: Chunk) -> Chunk:
    """NeMo leaves out a row whose `_skipme` is true, or gives a reason."""
    marks = listed(chunk.columns.get("_skipme", []))
    skipped = {row for row, mark in enumerate(marks) if mark and str(mark).lower() not in ("0", "false")}
    manifest.leave_out("rows that are marked _skipme", [f"line {chunk.lines[row]}" for row in sorted(skipped)])
    return manifest.without_rows(chunk, skipped)


def with_a_row_for_each_clip(manifest: Manifest, chunk: Chunk) -> Chunk:
    """People's Speech has a line for each source, whose `training_data` holds a list for each column."""
    lines = []
    rows = []
    for line, source in zip(chunk.lines, chunk.rows(), strict=True):
        lists = source.pop("training_data", None)
        sizes = (
            {len(own) if isinstance(own, list) else -1 for own in lists.values()} if isinstance(lists, dict) else {-1}
        )
        if len(sizes) != 1 or -1 in sizes:
            manifest.fault(line, "its training_data must hold lists of one length. Copy the manifest again.")
            continue
        for values in zip(*lists.values(), strict=True):
            lines.append(line)
            rows.append(source | dict(zip(lists, values, strict=True)))
    return Chunk(lines, columns_of(rows))


def has_times_in_samples(chunk: Chunk) -> bool:
    """Whether SpeechBrain's `start` and `stop` are whole numbers, which are neither seconds nor milliseconds."""
    rows = list(chunk.rows())
    if not rows or not all(str(row[name]).isdecimal() for row in rows for name in ("start", "stop")):
        return False
    lengths = [int(row["stop"]) - int(row["start"]) for row in rows]
    seconds = per(1)(rows[0].get("duration"))
    are_milliseconds = seconds is not None and abs(lengths[0] - 1000 * seconds) < 100
    return median(lengths) >= _LEAST_SAMPLES and not are_milliseconds


def with_segments_in_samples(manifest: Manifest, chunk: Chunk) -> Chunk:
    """SpeechBrain's `wav`, `start` and `stop` as one location, since the rate is not known.

    `wav` may also be a dict that holds all three. The duration may be the whole file's, so it is not used.
    """
    if "audio" in chunk.columns:  # these rows were read so before, and saved
        return chunk
    locations = []
    for row in chunk.rows():
        own = row["wav"] if isinstance(row["wav"], dict) else row | {"file": row["wav"]}
        first, stop = (str(own.get(name) or 0) for name in ("start", "stop"))
        count = int(stop) - int(first) if first.isdecimal() and stop.isdecimal() else -1
        locations.append(f"{own['file']}:{first}:{count}" if count and own.get("file") else own.get("file"))
    return chunk.with_columns({"audio": locations})


def with_embedded_audio(manifest: Manifest, chunk: Chunk) -> Chunk:
    """CosyVoice keeps each file's bytes in `audio_data`, and its former path in `wav`."""
    return replace(
        chunk, columns={"audio" if name == "audio_data" else name: cells for name, cells in chunk.columns.items()}
    )


def has_regions(chunk: Chunk) -> bool:
    return SEGMENTS not in chunk.columns and any(
        is_timed(_as_list(cell)) for cell in listed(chunk.columns["labels"][:100])
    )


def with_regions_as_segments(manifest: Manifest, chunk: Chunk) -> Chunk:
    """Label Studio lists a recording's regions in `labels`, and their texts in `transcription`."""
    segments: list[list[dict[str, Any]] | None] = []
    kept = []
    for position, (line, row) in enumerate(zip(chunk.lines, chunk.rows(), strict=True)):
        regions, texts = _as_list(row.get("labels")), _as_list(row.get("transcription"))
        if len(regions) != len(texts) or (regions and not is_timed(regions)):
            manifest.fault(
                line, f"it has {len(regions)} regions and {len(texts)} in its transcription. Give each a text."
            )
            continue
        kept.append(position)
        timed = [region | {"text": text} for region, text in zip(regions, texts, strict=True)]
        segments.append([{key: item for key, item in one.items() if key != "channel"} for one in timed] or None)
    return chunk.only(kept).with_columns({SEGMENTS: segments})


def _as_list(cell: Any) -> list[Any]:
    """A list may be JSON text, and a list of one text is written as that text."""
    with suppress(ValueError, RecursionError):
        cell = json.loads(cell) if isinstance(cell, str) and cell.startswith("[") else cell
    return cell if isinstance(cell, list) else [cell] if cell else []


def first_of(column: str, chunk: Chunk) -> Any:
    """The first row's value."""
    return next(iter(listed(chunk.columns[column][:1])), None)


def per(rate: float) -> Callable[[Any], float | None]:
    """A function from a count to seconds. It gives None for anything that is no number."""

    def seconds(count: Any) -> float | None:
        try:
            return float(count) / rate
        except (TypeError, ValueError):
            return None

    return seconds


@found_once
def common_voice_table(manifest: Manifest) -> list[AnyPath]:
    """The table of Common Voice that CoVoST 2's translations go with, if it is there."""
    language = manifest.path.name.partition(".")[2].partition("_")[0]
    return [
        file for file in (manifest.home / "validated.tsv", manifest.home / language / "validated.tsv") if file.is_file()
    ][:1]


def with_common_voice(manifest: Manifest, chunk: Chunk) -> Chunk:
    """CoVoST 2's translations, with the `sentence` and the `client_id` of each clip."""
    if "split" in chunk.columns:  # as its get_covost_splits.py has them by default
        splits = listed(chunk.columns["split"])
        chunk = chunk.with_columns({"split": ["train" if split == "train_covost" else split for split in splits]})
    if "sentence" in chunk.columns:
        return chunk
    known = _common_voice_rows(manifest)
    if not known:
        manifest.leave_note(
            "CoVoST", f"{manifest.name}: it has no transcripts. Put Common Voice's validated.tsv beside it."
        )
        return chunk
    found = [known.get(path) for path in listed(chunk.columns["path"])]
    lost = [path for path, own in zip(listed(chunk.columns["path"]), found, strict=True) if own is None]
    manifest.lose("clips that validated.tsv lacks", lost)
    chunk = chunk.only([row for row, own in enumerate(found) if own])
    kept = list(filter(None, found))
    return chunk.with_columns({"sentence": [own[0] for own in kept], "client_id": [own[1] for own in kept]})


@found_once
def _common_voice_rows(manifest: Manifest) -> dict[str, tuple[str, str]]:
    rows: dict[str, tuple[str, str]] = {}
    for file in common_voice_table(manifest):
        table = manifest.of_file(file)
        for chunk in delimited.FORMAT.read(table):
            rows |= {row.get("path", ""): (row.get("sentence", ""), row.get("client_id", "")) for row in chunk.rows()}
        manifest.include_faults(table)
    return rows


def with_sources_as_tracks(manifest: Manifest, chunk: Chunk) -> Chunk:
    """LibriMix gives each source a path and a gain. The paths start in the two folders that its script downloads."""

    def track(row: dict[str, Any], name: str, folder: str) -> dict[str, Any]:
        path, gain = str(row.pop(f"{name}_path")), row.pop(f"{name}_gain", None)
        with suppress(TypeError, ValueError):  # whoever reads the track names the row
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
