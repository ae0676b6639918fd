"""Readers of the files that say what is in a folder's audio. Each gives the columns of some clips, by their keys."""

import re
from collections.abc import Callable
from typing import Any

from wavefeed.errors import Error
from wavefeed.faults import error_at
from wavefeed.manifests.annotations import nist
from wavefeed.manifests.annotations.files import format_of, records_in
from wavefeed.manifests.annotations.segment import DIGITS, SEGMENTS, BadLine, segment
from wavefeed.manifests.formats import delimited, json_document, jsonl, parquet
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.plain_yaml import plain_yaml
from wavefeed.manifests.readers.sidecars import BadSidecar, columns_from
from wavefeed.manifests.roles import role_of, with_original_names
from wavefeed.storage.paths import AnyPath, address_of, content_of

Labels = dict[str, dict[str, Any] | None]
"""None stands for a clip whose labels were at fault, and have been reported."""
ReadLabels = Callable[[Manifest, AnyPath], Labels]
_TABLE_FORMATS = {".jsonl": jsonl.FORMAT, ".parquet": parquet.FORMAT, ".json": json_document.FORMAT}


def _stem(file: AnyPath) -> str:
    return file.name.removesuffix(file.suffix)


def transcript_lines(manifest: Manifest, file: AnyPath) -> Labels:
    """A key and its text on each line, with a tab, a bar or spaces between them."""
    labels: Labels = {}
    for number, line in manifest.lines(file):
        key, *rest = line.split(next((mark for mark in "\t|" if mark in line.partition(" ")[0]), None), 1)
        if key in labels:
            raise error_at(file, number, "an earlier line has this id. Keep one line for it.", row_id=key)
        labels[key] = {"text": "".join(rest).strip()}
    return labels


def one_transcript(manifest: Manifest, file: AnyPath) -> Labels:
    """The text of the clip that the file is named after."""
    try:
        return {_stem(file): columns_from(manifest, {"txt": content_of(file)})}
    except BadSidecar as cause:
        manifest.fault(1, str(cause), file)
        return {_stem(file): None}


def nist_records(manifest: Manifest, file: AnyPath) -> Labels:
    """The segments of the recording that the file is named after."""
    try:
        records = []
        for record in records_in(content_of(file), format_of(file.name), manifest.encoding):
            if isinstance(record, BadLine):
                raise record
            records.append(record._replace(recording=_stem(file)))
    except BadLine as bad:
        manifest.fault(bad.line, bad.cause, file)
        return {_stem(file): None}
    return {_stem(file): nist.timelines_by_recording(records).get(_stem(file), {SEGMENTS: []})}


def _table_rows(manifest: Manifest, file: AnyPath) -> list[tuple[int, dict[str, Any]]]:
    table = manifest.of_file(file)
    chunks = _TABLE_FORMATS.get(file.suffix, delimited.FORMAT).read(table)
    rows = [pair for chunk in chunks for pair in zip(chunk.lines, chunk.rows(), strict=True)]
    manifest.include_faults(table)
    return rows


def table_by_file(manifest: Manifest, file: AnyPath) -> Labels:
    """A table with a row for each clip, whose audio column is the key."""
    labels: Labels = {}
    for number, row in _table_rows(manifest, file):
        key = next((str(value) for name, value in row.items() if role_of(name) == "audio"), "").removeprefix("./")
        if not key or key in labels:
            raise error_at(file, number, "each row must name an audio file of its own. Open this table by itself.")
        labels[key] = with_original_names(row, lambda name: role_of(name) == "id")
    return labels


def is_audiofolders(manifest: Manifest, file: AnyPath) -> bool:
    """Whether a table lies in a subfolder of the one that was opened, and has Hugging Face's name for the audio."""
    is_within = address_of(file.parent).startswith(f"{address_of(manifest.path).rstrip('/')}/")
    return is_within and (file.suffix == ".parquet" or "file_name" in manifest.of_file(file).first_line)


def speech_commands_lists(manifest: Manifest, file: AnyPath) -> Labels:
    """The clips that are not for training."""
    lists = {"validation": file.with_name("validation_list.txt"), "test": file}
    return {line: {"split": split} for split, own in lists.items() if own.is_file() for _, line in manifest.lines(own)}


def must_c_segments(manifest: Manifest, file: AnyPath) -> Labels:
    """A YAML list of `wav`, `offset`, `duration` and `speaker_id`, and for each language a line of text for each."""
    import yaml

    try:
        items = plain_yaml("".join(passage for _, passage in manifest.passages(file)))
        times = [(float(item["offset"]), float(item["duration"]), item["wav"]) for item in items]
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise Error(f"{file}: each item needs a wav, an offset and a duration ({error}). Copy it again.") from None
    texts = {}
    for language, own in manifest.files_in(file.parent).items():
        if _stem(own) == _stem(file) and own.suffix != file.suffix:
            lines = [line.strip() for _, line in manifest.raw_lines(own)]
            if len(lines) < len(items) or any(lines[len(items) :]):
                raise Error(f"{own}: it has {len(lines):,} lines for {len(items):,} segments. Give it one for each.")
            texts[language.rpartition(".")[2]] = lines
    pair = re.search(r"/([a-z]{2})-[a-z]{2}/data/", address_of(file))
    spoken = texts.pop(pair[1] if pair else "en", [None] * len(items))
    names = {language: "translation" if len(texts) == 1 else f"translation_{language}" for language in texts}
    by_file: dict[str, list[dict[str, Any]]] = {}
    for number, (start, seconds, wav) in enumerate(times):
        own_segment = segment(start, round(start + seconds, DIGITS), spoken[number], items[number].get("speaker_id"))
        translations = {names[language]: lines[number] for language, lines in texts.items()}
        by_file.setdefault(wav, []).append(own_segment | translations)
    return {wav: {SEGMENTS: segments} for wav, segments in by_file.items()}


def yodas_segments(manifest: Manifest, file: AnyPath) -> Labels:
    """Each `audio_id` has a dict of texts, whose keys end in their start and their end in hundredths of a second."""
    labels: Labels = {}
    for number, row in _table_rows(manifest, file):
        try:
            times = {key: [int(field) / 100 for field in key.split("-")[-2:]] for key in row["text"]}
            segments = [segment(start, end, row["text"][key]) | {"sid": key} for key, (start, end) in times.items()]
            labels[row["audio_id"]] = {SEGMENTS: sorted(segments, key=lambda own: own["start"])}
        except (KeyError, TypeError, ValueError):
            manifest.fault(number, "it needs an audio_id, and texts by their times. Copy the file again.", file)
    return labels
