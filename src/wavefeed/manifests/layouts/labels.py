"""Readers of the label files in a folder of audio. Each reader returns the columns of some clips, by key."""

import re
from collections.abc import Callable
from typing import Any

from wavefeed.errors import Error
from wavefeed.manifests.annotations import nist
from wavefeed.manifests.annotations.files import format_of, records_in
from wavefeed.manifests.annotations.segment import DIGITS, SEGMENTS, BadLine, segment
from wavefeed.manifests.formats import delimited, json_document, jsonl, parquet
from wavefeed.manifests.limited_yaml import load_yaml
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.sidecars import BadSidecar, columns_from
from wavefeed.manifests.roles import role_of, with_original_names
from wavefeed.problems import error_at
from wavefeed.storage.paths import AnyPath, address_of, content_of

Labels = dict[str, dict[str, Any] | None]
"""The columns of each clip, by key. None stands for a clip whose labels are bad and have been reported."""
ReadLabels = Callable[[Manifest, AnyPath], Labels]
_TABLE_FORMATS = {".jsonl": jsonl.FORMAT, ".parquet": parquet.FORMAT, ".json": json_document.FORMAT}


def _stem(file: AnyPath) -> str:
    return file.name.removesuffix(file.suffix)


def transcript_lines(manifest: Manifest, file: AnyPath) -> Labels:
    """Read a file with a key and its text on each line, separated by a tab, a `|` or spaces."""
    labels: Labels = {}
    for number, line in manifest.lines(file):
        key, *rest = line.split(next((mark for mark in "\t|" if mark in line.partition(" ")[0]), None), 1)
        if key in labels:
            raise error_at(file, number, "an earlier line has this id. Keep one line for it.", row_id=key)
        labels[key] = {"text": "".join(rest).strip()}
    return labels


def one_transcript(manifest: Manifest, file: AnyPath) -> Labels:
    """Read the text of the clip that the file is named after."""
    try:
        return {_stem(file): columns_from(manifest, {"txt": content_of(file)})}
    except BadSidecar as cause:
        manifest.report_bad_row(1, str(cause), file)
        return {_stem(file): None}


def nist_records(manifest: Manifest, file: AnyPath) -> Labels:
    """Read the segments of the recording that the file is named after."""
    try:
        records = []
        for record in records_in(content_of(file), format_of(file.name), manifest.encoding):
            if isinstance(record, BadLine):
                raise record
            records.append(record._replace(recording=_stem(file)))
    except BadLine as bad:
        manifest.report_bad_row(bad.line, bad.cause, file)
        return {_stem(file): None}
    return {_stem(file): nist.timelines_by_recording(records).get(_stem(file), {SEGMENTS: []})}


def _table_rows(manifest: Manifest, file: AnyPath) -> list[tuple[int, dict[str, Any]]]:
    table = manifest.of_file(file)
    chunks = _TABLE_FORMATS.get(file.suffix, delimited.FORMAT).read(table)
    rows = [pair for chunk in chunks for pair in zip(chunk.lines, chunk.rows(), strict=True)]
    manifest.include_bad_rows(table)
    return rows


def table_by_file(manifest: Manifest, file: AnyPath) -> Labels:
    """Read a table with a row for each clip. The audio column is the key."""
    labels: Labels = {}
    for number, row in _table_rows(manifest, file):
        key = next((str(value) for name, value in row.items() if role_of(name) == "audio"), "").removeprefix("./")
        if not key or key in labels:
            raise error_at(
                file,
                number,
                "this row names no audio file, or the same file as an earlier row. Open this table directly, "
                "and not its folder.",
            )
        labels[key] = with_original_names(row, lambda name: role_of(name) == "id")
    return labels


def is_audiofolders(manifest: Manifest, file: AnyPath) -> bool:
    """Return whether a table is in a subfolder of the opened folder, and has Hugging Face's `file_name` column."""
    is_within = address_of(file.parent).startswith(f"{address_of(manifest.path).rstrip('/')}/")
    return is_within and (file.suffix == ".parquet" or "file_name" in manifest.of_file(file).first_line)


def speech_commands_lists(manifest: Manifest, file: AnyPath) -> Labels:
    """Read the split of each clip that is not for training."""
    lists = {"validation": file.with_name("validation_list.txt"), "test": file}
    return {
        line: {"split": split} for split, path in lists.items() if path.is_file() for _, line in manifest.lines(path)
    }


def must_c_segments(manifest: Manifest, file: AnyPath) -> Labels:
    """Read MuST-C's YAML list of `wav`, `offset`, `duration` and `speaker_id`.

    Each language has a text file with one line for each item of the list.
    """
    import yaml

    try:
        items = load_yaml("".join(passage for _, passage in manifest.passages(file)))
        times = [(float(item["offset"]), float(item["duration"]), item["wav"]) for item in items]
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise Error(f"{file}: each item needs a wav, an offset and a duration ({error}). Copy it again.") from None
    texts = {}
    for name, path in manifest.files_in(file.parent).items():
        if _stem(path) == _stem(file) and path.suffix != file.suffix:
            lines = [line.strip() for _, line in manifest.raw_lines(path)]
            if len(lines) < len(items) or any(lines[len(items) :]):
                raise Error(
                    f"{path}: it has {len(lines):,} lines for {len(items):,} segments. It needs one line for each."
                )
            texts[name.rpartition(".")[2]] = lines
    pair = re.search(r"/([a-z]{2})-[a-z]{2}/data/", address_of(file))
    spoken = texts.pop(pair[1] if pair else "en", [None] * len(items))
    names = {language: "translation" if len(texts) == 1 else f"translation_{language}" for language in texts}
    by_file: dict[str, list[dict[str, Any]]] = {}
    for number, (start, seconds, wav) in enumerate(times):
        item_segment = segment(start, round(start + seconds, DIGITS), spoken[number], items[number].get("speaker_id"))
        translations = {names[language]: lines[number] for language, lines in texts.items()}
        by_file.setdefault(wav, []).append(item_segment | translations)
    return {wav: {SEGMENTS: segments} for wav, segments in by_file.items()}


def yodas_segments(manifest: Manifest, file: AnyPath) -> Labels:
    """Read YODAS2's dict of texts for each `audio_id`. A key ends in the start and the end, in units of 0.01 s."""
    labels: Labels = {}
    for number, row in _table_rows(manifest, file):
        try:
            times = {key: [int(field) / 100 for field in key.split("-")[-2:]] for key in row["text"]}
            segments = [segment(start, end, row["text"][key]) | {"sid": key} for key, (start, end) in times.items()]
            labels[row["audio_id"]] = {SEGMENTS: sorted(segments, key=lambda item: item["start"])}
        except (KeyError, TypeError, ValueError):
            manifest.report_bad_row(
                number,
                "this item needs an audio_id, and a dict of texts whose keys end in their times. Copy the file again.",
                file,
            )
    return labels
