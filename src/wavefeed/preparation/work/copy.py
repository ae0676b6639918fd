"""Packing a row: its audio, its text, its other columns and every file that they name."""

from pathlib import PurePath
from typing import Any

from wavefeed.audio.encode import CODECS, encoded, suffix_of
from wavefeed.audio.load import inspect_clip, load_clip
from wavefeed.corpus.prepared import FEATURES, Facts
from wavefeed.corpus.row import Row
from wavefeed.corpus.standalone import SIDE_AUDIO, json_line, side_values
from wavefeed.errors import Error, one_of, whole_number
from wavefeed.manifests import conversations as messages
from wavefeed.preparation.work.work import Add, Result, Values, Work, stored
from wavefeed.storage.addresses import is_command
from wavefeed.storage.ark import matrix_at
from wavefeed.storage.arrays import NAMED_ARRAYS
from wavefeed.storage.files import open_blob

_HEAD_BYTES = 64
_ROUNDING = 0.01


class Copying(Work):
    """Audio is copied as it is, unless a rate or a codec is given, or it is only a part of a file."""

    job, in_order = "pack", True
    _usual_codec = "flac"

    def __init__(self, rate: int | None, codec: str | None) -> None:
        if codec is not None:
            one_of("codec", codec, CODECS)
        self._rate, self._codec = None if rate is None else whole_number("rate", rate, least=1), codec
        self.settings = {"to": None, "rate": self._rate, "codec": codec}

    def __call__(self, row: Row, add: Add) -> Result:
        table, result = row._table, Result({}, [])
        values = result.values
        if conversation := table.conversation(row._number):
            clips = iter([self._file(add, f"clip{n}.", path)["audio"] for n, path in enumerate(conversation[1])])
            values[messages.COLUMN] = messages.with_paths(row[messages.COLUMN], lambda _: next(clips))
        if row.get("audio") is not None or not (conversation or table.prepared or row.get("codes") is not None):
            location = table.location(row._number)
            if matrix := matrix_at(location):
                if row.get("start") is not None:
                    raise Error("it is a segment of stored features, which cannot be cut.")
                values |= stored(add, FEATURES, frames := matrix.read(), len(frames)) | {"audio": None}
                result.arrays.append(FEATURES)
            else:
                values |= self._file(add, "", location, *span_of(row))
        for column, value in side_values(row):
            if isinstance(value, str) and column in SIDE_AUDIO:
                values[column] = self._file(add, f"{column}.", row.path(column))["audio"]
            elif isinstance(value, str):
                suffix = PurePath(value).suffix if value.endswith(tuple(NAMED_ARRAYS)) else ".npy"
                with open_blob(row.path(column), whole=True) as blob:
                    values[column] = add(column + suffix, blob.read(0, blob.size))
        if row.get("text") is not None:
            add("txt", row["text"].encode())
        add("json", json_line(_other_columns(row, values)))
        return result

    def facts(self) -> Facts:
        return {"kind": "stored"}

    def _file(
        self, add: Add, prefix: str, location: str, start: Any = None, duration: Any = None, channel: Any = None
    ) -> Values:
        """Store a clip. Gives its `audio`, `duration`, `start` and `channel` from then on."""
        if not (self._rate or self._codec or is_command(location)) and is_whole_file(
            location, start, duration, channel
        ):
            with open_blob(location, whole=True) as blob:
                suffix = None if blob.open_ended else suffix_of(blob.read(0, _HEAD_BYTES))
                if suffix and self._copies(suffix, location):
                    seconds = inspect_clip(location, start, duration, None).seconds
                    copy = add(prefix + suffix, blob.read(0, blob.size))
                    return {"audio": copy, "duration": duration or seconds, "start": start, "channel": None}
        samples, rate = load_clip(location, self._rate, start, duration, channel)
        codec = self._codec or self._usual_codec
        data = encoded(samples, rate, codec, exact=not (self._rate or self._codec or self.in_files))
        return {"audio": add(prefix + codec, data), "duration": len(samples) / rate, "start": None, "channel": None}

    def _copies(self, suffix: str, location: str) -> bool:
        return True


def is_whole_file(location: str, start: float | None, duration: float | None, channel: int | None) -> bool:
    """Lhotse and NeMo give a whole file a start and a channel too, and round its duration."""
    if start or channel:
        return False
    if start is None and channel is None:
        return True
    whole = inspect_clip(location, None, None, None)
    return (channel is None or whole.channels == 1) and abs(whole.seconds - (duration or whole.seconds)) <= _ROUNDING


def span_of(row: Row) -> list[Any]:
    return [row._cell(name) for name in ("start", "duration", "channel")]


def _other_columns(row: Row, changes: Values) -> Values:
    """For readers that take a shard by itself. A place in the old files would only mislead them."""
    values = {name: row._cell(name) for name in row if name not in ("audio", "text", *changes)}
    values |= {
        "duration": changes.get("duration", row._cell("duration")),
        messages.COLUMN: changes.get(messages.COLUMN),
    }
    return {name: value for name, value in values.items() if value is not None}
