"""Packing a row: its audio, its text, its other columns and the audio and arrays that they name."""

import math
from functools import partial
from pathlib import PurePath

import numpy as np

from wavefeed.audio.clip import Clip
from wavefeed.audio.encode import CODECS, encoded, suffix_of
from wavefeed.audio.load import ALL_CHANNELS, Channel
from wavefeed.audio.mix import Mix
from wavefeed.columns.same_audio import COPIED_FROM, COPIED_START, file_digest
from wavefeed.errors import one_of, whole_number
from wavefeed.export.standalone import Store, absolute, copied, json_line
from wavefeed.manifests import conversations
from wavefeed.manifests.conversations import Mention
from wavefeed.manifests.tracks import TRACKS, labels_of
from wavefeed.preparation.work.work import RowResult, Values, Work, stored
from wavefeed.storage.addresses import is_command, parse
from wavefeed.storage.arrays import NAMED_ARRAYS
from wavefeed.storage.files import open_blob
from wavefeed.tables.cut import ORIGINAL_SECONDS, ORIGINAL_START
from wavefeed.tables.field import PreparedFacts
from wavefeed.tables.file_names import holds_audio
from wavefeed.tables.prepared import CODES, FEATURES
from wavefeed.tables.row import Row
from wavefeed.tables.side_files import Content, SideFiles, paths_in
from wavefeed.timeline.neighbours import NEIGHBOUR_COLUMNS, REGION

HEAD_BYTES = 64
MONO = "mono"
_ROUNDING_SECONDS = 0.01


class Copy(Work):
    """The work of `pack`. A whole audio file is copied unchanged, unless a rate or a codec is given."""

    job = "pack"
    in_order = True
    _default_codec = "flac"

    def __init__(self, side_files: SideFiles, rate: int | None, codec: str | None, channel: str | None = None) -> None:
        if codec is not None:
            one_of("codec", codec, CODECS)
        self._side_files = side_files
        self._rate = None if rate is None else whole_number("rate", rate, minimum=1)
        self._codec = codec
        self._channel = channel
        self.settings = {"to": None, "rate": self._rate, "codec": codec}
        self.settings |= {} if channel is None else {"channel": channel}

    def __call__(self, row: Row, store: Store) -> RowResult:
        result = RowResult({}, [])
        result.values.update(row.with_message_clips(partial(self._message_clip, store, row)))
        may_lack_audio = row.conversation() or row.table.prepared or row.get(CODES) is not None
        if row.has_tracks():
            result.values.update(self._tracks(store, row))
        elif row.get("audio") is not None or not may_lack_audio:
            self._store_main_audio(row.clip(), store, result)
        for column, content in self._side_columns(row):
            copies = [self._side_file(store, row, column, content, path) for path in paths_in(row, column)]
            result.values[column] = copies if isinstance(row[column], list) else copies[0]
        if row.get("text") is not None:
            store("txt", row["text"].encode())
        store("json", json_line(_other_columns(row, result.values)))
        return result

    def columns_to_store(self, row: Row) -> list[str]:
        return [column for column, _ in self._side_columns(row)]

    def hidden_values(self, row: Row, values: Values) -> Values:
        """Return the hidden columns. The stored files hold only this row's parts, and the audio records its source."""
        hidden = dict.fromkeys(name for name in row.table.fields if name.startswith((ORIGINAL_START, ORIGINAL_SECONDS)))
        if row.stated(ORIGINAL_SECONDS) is not None:
            hidden |= {ORIGINAL_START: values.get("start"), ORIGINAL_SECONDS: values["duration"]}
        return hidden | self._copied_audio_columns(row, values)

    def _copied_audio_columns(self, row: Row, values: Values) -> Values:
        if row.has_tracks():
            return dict.fromkeys([REGION, *NEIGHBOUR_COLUMNS])
        if not values.get("audio"):
            return {}
        source = row.stated(COPIED_FROM) or file_digest(row.table.full_paths().at(row.number))
        start = (row.stated(COPIED_START) or 0) + (row.stated("start") or 0) - (values["start"] or 0)
        return dict.fromkeys([REGION, *NEIGHBOUR_COLUMNS]) | {COPIED_FROM: source, COPIED_START: round(start, 9)}

    def facts(self) -> PreparedFacts:
        return {"kind": "stored"}

    def _message_clip(self, store: Store, row: Row, index: int, mention: Mention) -> Mention:
        copy = self._clip(store, f"clip{index}.", row.mentioned_clip(mention))
        return mention._replace(path=copy["audio"], start=None)

    def _tracks(self, store: Store, row: Row) -> Values:
        """Store what each track adds to the row, so that both the mix and each track stay the same."""
        clip = row.clip()
        assert isinstance(clip, Mix)
        placed = clip.placed(self._rate, None if self._channel == MONO or clip.channel is not None else "all")
        seconds, codec = placed.length / placed.rate, self._codec or self._default_codec
        tracks = []
        for number, (given, (first, samples)) in enumerate(zip(row[TRACKS], placed.tracks, strict=True)):
            track: Values = {"duration": seconds}
            if samples.size:
                peak = float(np.abs(samples).max())
                gain = 1 if peak < 1 else 2 ** math.ceil(math.log2(peak + 1e-3))
                data = encoded(samples / np.float32(gain), placed.rate, codec, exact=not (self._rate or self._codec))
                track = {"audio": store(f"track{number}.{codec}", data), "duration": samples.shape[1] / placed.rate}
                track |= {"at": first / placed.rate, "gain": gain}
            tracks.append(track | labels_of(given))
        if max(first + samples.shape[1] for first, samples in placed.tracks) < placed.length:
            tracks = _padded_to(tracks, seconds)
        return {TRACKS: tracks, "duration": seconds, "start": None, "channel": None}

    def _side_columns(self, row: Row) -> list[tuple[str, Content]]:
        """Return the columns whose files are copied. Other files stay where they are, under their absolute paths."""
        columns = self._side_files.in_row(row)
        return [(column, content) for column, content in columns if content != Content.OTHER and paths_in(row, column)]

    def _store_main_audio(self, clip: Clip, store: Store, result: RowResult) -> None:
        frames = clip.stored_features()
        if frames is None:
            result.values.update(self._clip(store, "", clip))
        else:
            result.values.update(stored(store, FEATURES, frames, len(frames)), audio=None)
            result.arrays.append(FEATURES)

    def _side_file(self, store: Store, row: Row, column: str, content: Content, path: str) -> str:
        location = row.locate(path, column)
        if row.cut(column) and row.table.fields[column].frame_rate:
            return str(stored(store, column, row.array(column), 0)[column])
        if content == Content.AUDIO or (content == Content.UNKNOWN and holds_audio(location)):
            return str(self._clip(store, f"{column}.", row.other_clip(location, column))["audio"])
        if content == Content.UNKNOWN:
            return absolute(location) if parse(location).open_ended else copied(location, column, store)
        suffix = PurePath(location).suffix if location.endswith(tuple(NAMED_ARRAYS)) else ".npy"
        with open_blob(location, whole=True) as blob:
            return store(column + suffix, blob.read(0, blob.size))

    def _clip(self, store: Store, prefix: str, clip: Clip) -> Values:
        """Store a clip, and return its new `audio`, `duration`, `start` and `channel`."""
        keeps_all = self._channel == ALL_CHANNELS or (self._channel is None and clip.channel is None)
        channel = clip.channel if keeps_all else None  # if all channels are stored, the row still selects one
        with_channels = clip.in_all_channels() if self._channel == ALL_CHANNELS else clip
        if not (self._rate or self._codec or is_command(clip.location)) and is_whole_file(with_channels):
            with open_blob(clip.location, whole=True) as blob:
                suffix = None if blob.open_ended else suffix_of(blob.read(0, HEAD_BYTES))
                if suffix and self._can_copy(suffix, clip.location):
                    seconds = clip.inspected().seconds
                    copy = store(prefix + suffix, blob.read(0, blob.size))
                    duration = clip.stated_duration or seconds
                    return {"audio": copy, "duration": duration, "start": clip.start, "channel": channel}
        decoded: Channel = "all" if keeps_all else None
        samples, rate = clip.decoded(self._rate, decoded)
        codec = self._codec or self._default_codec
        data = encoded(samples, rate, codec, exact=not (self._rate or self._codec or self.in_files))
        seconds = samples.shape[-1] / rate
        return {"audio": store(prefix + codec, data), "duration": seconds, "start": None, "channel": channel}

    def _can_copy(self, suffix: str, location: str) -> bool:
        """Return whether a whole file of this kind may be copied unchanged."""
        return True


def _padded_to(tracks: list[Values], seconds: float) -> list[Values]:
    """Return the same number of tracks, padded with silence so that their mix ends at `seconds`."""
    if not all("audio" in track for track in tracks):
        return tracks
    return [{TRACKS: [tracks[0], {"duration": seconds}]}, *tracks[1:]]


def is_whole_file(clip: Clip) -> bool:
    """Return whether the clip is its whole file. Lhotse and NeMo give such a clip a start, channel and rounded
    duration.
    """
    if clip.start or clip.channel or isinstance(clip, Mix):
        return False
    if clip.start is None and clip.channel is None:
        return True
    whole = Clip(clip.location).inspected()
    is_same_length = abs(whole.seconds - (clip.stated_duration or whole.seconds)) <= _ROUNDING_SECONDS
    return is_same_length and (clip.channel is None or whole.channels == 1)


def _other_columns(row: Row, changes: Values) -> Values:
    """Return the row's JSON, for readers that use a shard without the index. Locations in the old files are omitted."""
    values = {column: row.stated(column) for column in row if column not in ("audio", "text", *changes)}
    values["duration"] = changes.get("duration", row.stated("duration"))
    turn_columns = (*conversations.TURN_COLUMNS, *conversations.PART_COLUMNS, *conversations.REJECTED_TURN_COLUMNS)
    values |= {name: changes[name] for name in turn_columns if name in changes}
    return {column: value for column, value in values.items() if value is not None}
