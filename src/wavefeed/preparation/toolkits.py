"""Other toolkits' manifests, written from exported rows."""

import gzip
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote

from wavefeed.errors import Error, log_note
from wavefeed.export.standalone import json_line
from wavefeed.manifests.roles import with_original_names
from wavefeed.preparation.work.work import RECORDING, Values
from wavefeed.storage.addresses import protocol_of
from wavefeed.storage.destination import Destination
from wavefeed.tables.side_files import SPEAKERS

_CORE_COLUMNS = ("id", "audio", "text", "duration", "start", RECORDING)
_SUPERVISION_FIELDS = ("language", "speaker", "gender")
_KALDI_FILES = ("text", "utt2spk", "spk2utt", "utt2dur", "segments", "wav.scp")  # the one that is opened comes last


class Toolkit(NamedTuple):
    """A toolkit's manifest format: the function that writes it, and the files that the function may write."""

    write: Callable[[Destination, Iterable[Values]], None]
    files: tuple[str, ...]
    segments: bool = True
    """Whether a row may be a part of a file."""


def _other_columns(row: Values) -> Values:
    return {name: value for name, value in row.items() if name not in _CORE_COLUMNS}


def _without_none(values: Values) -> Values:
    return {name: value for name, value in values.items() if value is not None}


def _nemo(out: Destination, rows: Iterable[Values]) -> None:
    with out.writing("manifest.json") as file:
        for row in rows:
            fields = {
                "audio_filepath": row["audio"],
                "duration": row["duration"],
                "offset": row.get("start"),
                "text": row.get("text"),
                "id": row["id"],
            }
            file.write(json_line(_with_other_columns(fields, row)))


def _funasr(out: Destination, rows: Iterable[Values]) -> None:
    with out.writing("data.jsonl") as file:
        for row in rows:
            text = row.get("text", "")
            fields = {
                "key": row["id"],
                "source": row["audio"],
                "source_len": round(row["duration"] * 100),
                "target": text,
                "target_len": len(text.split()) if " " in text else len(text),
            }
            file.write(json_line(_with_other_columns(fields, row, outdated=("source_len", "target_len"))))


def _with_other_columns(fields: Values, row: Values, outdated: tuple[str, ...] = ()) -> Values:
    """Return the toolkit's `fields`, then the row's other columns. One whose name is taken becomes `original_NAME`."""
    others = {name: value for name, value in _other_columns(row).items() if name not in outdated}
    return _without_none(fields) | with_original_names(others, fields.__contains__)


def _lhotse(out: Destination, rows: Iterable[Values]) -> None:
    with out.writing("cuts.jsonl.gz") as file, gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
        for key, row in _with_keys(rows, str):
            recording = _lhotse_recording(key, row)
            cut = {
                "id": key,
                "start": row.get("start", 0),
                "duration": row["duration"],
                "channel": 0,
                "supervisions": [_lhotse_supervision(key, row, recording["id"])],
                "recording": recording,
                "type": "MonoCut",
            }
            packed.write(json_line(cut))


def _lhotse_recording(key: str, row: Values) -> Values:
    facts = row[RECORDING]
    source_type = "url" if protocol_of(row["audio"]) else "file"
    return {
        "id": row["audio"] if "start" in row else key,
        "sources": [{"type": source_type, "channels": [0], "source": row["audio"]}],
        "sampling_rate": facts["rate"],
        "num_samples": facts["samples"],
        "duration": facts["samples"] / facts["rate"],
        "channel_ids": [0],
    }


def _lhotse_supervision(key: str, row: Values, recording_id: str) -> Values:
    custom = _other_columns(row)
    fields = {name: str(custom.pop(name)) for name in _SUPERVISION_FIELDS if name in custom}
    supervision = {
        "id": key,
        "start": 0,
        "duration": row["duration"],
        "channel": 0,
        "recording_id": recording_id,
        "text": row.get("text"),
        "custom": custom or None,
    }
    return _without_none(supervision | fields)


def _kaldi(out: Destination, rows: Iterable[Values]) -> None:
    """Write Kaldi's tables. They must be sorted, so they are held in memory. If any row is a segment, all are."""
    tables: dict[str, dict[str, str]] = {name: {} for name in _KALDI_FILES}
    recording_ids: dict[str, str] = {}
    keys_by_speaker: defaultdict[str, list[str]] = defaultdict(list)
    has_segments = False
    for key, speaker, row in _in_speaker_order(rows):
        keys_by_speaker[speaker].append(key)
        tables["utt2spk"][key] = speaker
        tables["utt2dur"][key] = row["duration"]
        tables["wav.scp"][key] = row["audio"]
        if "text" in row:
            tables["text"][key] = _kaldi_text(row)
        if "start" in row:
            has_segments = True
        recording_id = recording_ids.setdefault(row["audio"], key)
        start = row.get("start", 0)
        end = start + row["duration"]
        tables["segments"][key] = f"{recording_id} {start:.7f} {end:.7f}"

    tables["spk2utt"] = {speaker: " ".join(sorted(keys)) for speaker, keys in keys_by_speaker.items()}
    if has_segments:
        tables["wav.scp"] = {key: audio for audio, key in recording_ids.items()}
    else:
        tables["segments"] = {}

    if tables["text"] and (without := sorted(tables["utt2spk"].keys() - tables["text"].keys())):
        raise Error(
            f"Kaldi needs a text for every row or for none, and {without[0]!r} has none. Use "
            "corpus.filter(min_chars=1), and give another folder."
        )
    for name, table in tables.items():
        if table:
            lines = "".join(f"{key} {value}\n" for key, value in sorted(table.items()))
            out.write(name, lines.encode())


def _in_speaker_order(rows: Iterable[Values]) -> list[tuple[str, str, Values]]:
    """Return each row with its key and its speaker. Kaldi needs keys that sort in the same order as their speakers.

    If the ids do not, each gets its speaker as a prefix, as in Kaldi's recipes.
    """
    needed = ("id", "audio", "text", "start", "duration")
    keyed = [
        (key, _kaldi_speaker(key, row), {name: row[name] for name in needed if name in row})
        for key, row in _with_keys(rows, _one_word)
    ]
    for form in ("{key}", "{speaker}-{key}", "{speaker}!{key}"):  # "!" sorts before any other character of a name
        renamed = [(form.format(key=key, speaker=speaker), speaker, row) for key, speaker, row in keyed]
        speakers = [speaker for _, speaker in sorted({key: speaker for key, speaker, _ in renamed}.items())]
        if len(speakers) == len(keyed) and speakers == sorted(speakers):
            if form != "{key}":
                log_note(f"Kaldi needs ids that sort by speaker, so each gets a prefix, as in {renamed[0][0]!r}.")
            return renamed
    raise Error(
        "Kaldi needs ids that sort by speaker, and a speaker prefix does not fix these. Remove '!' from the "
        "speakers' names."
    )


def _kaldi_text(row: Values) -> str:
    """Return a row's text for Kaldi, which forbids control characters, non-ASCII spaces and reserved symbols."""
    text = re.sub(r"[^\S ]|[\x00-\x1f\x7f-\x9f]", " ", " ".join(row["text"].splitlines()))
    if found := re.search(r"(?<!\w)(</?s>|#0)(?!\w)", text):
        raise Error(
            f"the text of {row['id']!r} contains {found[0]}, which Kaldi reserves. Remove it with "
            "corpus.with_columns(text=...), and give another folder."
        )
    return text


def _kaldi_speaker(key: str, row: Values) -> str:
    """Return the row's speaker as one word. A row without a speaker uses its key."""
    for name in SPEAKERS:
        if row.get(name) not in (None, ""):
            return _one_word(str(row[name]))
    return key


def _one_word(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f]", lambda space: quote(space[0]), text)


def _with_keys(rows: Iterable[Values], key_for_id: Callable[[str], str]) -> Iterator[tuple[str, Values]]:
    """Yield each row with a unique key. These toolkits keep one row for each id, so a repeated id gets a number."""
    seen = Counter[str]()
    for row in rows:
        key = key_for_id(row["id"])
        while seen[key]:
            seen[key] += 1
            key = f"{key}-{seen[key]}"
        seen[key] += 1
        yield key, row
    repeats = seen.total() - len(seen)
    if repeats:
        log_note(f"Repeated ids, which were given a number: {repeats:,}.")


TOOLKITS = {
    "nemo": Toolkit(_nemo, ("manifest.json",)),
    "funasr": Toolkit(_funasr, ("data.jsonl",), segments=False),
    "kaldi": Toolkit(_kaldi, _KALDI_FILES),
    "lhotse": Toolkit(_lhotse, ("cuts.jsonl.gz",)),
}
