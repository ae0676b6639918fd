"""Exporting rows for another toolkit. Audio stays where it is if the toolkit can read it, or else is written out."""

import re
import shlex
from collections.abc import Callable, Iterable

from wavefeed.audio.clip import Clip
from wavefeed.audio.decoders.detect import decoding
from wavefeed.audio.encode import suffix_of
from wavefeed.audio.load import Span
from wavefeed.audio.mix import Mix
from wavefeed.errors import SettingError, one_of
from wavefeed.export.standalone import Store
from wavefeed.manifests.tracks import TRACKS
from wavefeed.preparation.toolkits import TOOLKITS
from wavefeed.preparation.work.copy import HEAD_BYTES, MONO, Copy, is_whole_file
from wavefeed.preparation.work.work import RECORDING, RowResult, Values
from wavefeed.storage.addresses import is_command, protocol_of
from wavefeed.storage.destination import Destination
from wavefeed.storage.embedded import is_in_cache
from wavefeed.tables.cut import ORIGINAL_START
from wavefeed.tables.row import Row
from wavefeed.tables.side_files import SideFiles

_WIDELY_READ = ("wav", "flac", "mp3", "ogg", "opus")
_WRITTEN_FILE = re.compile(r"audio/\d{6,}/[\w.-]+")


class Export(Copy):
    """The work of `pack` with `to=`."""

    in_files = True
    _default_codec = "wav"

    def __init__(self, side_files: SideFiles, to: str, rate: int | None, codec: str | None) -> None:
        one_of("to", to, TOOLKITS)
        super().__init__(side_files, rate, codec, MONO)
        if to == "kaldi" and codec not in (None, "wav", "flac"):
            raise SettingError(f"Kaldi does not read {codec}. Choose wav or flac.")
        self._to = to
        self.outputs = TOOLKITS[to].files
        self.settings["to"] = to

    def __call__(self, row: Row, store: Store) -> RowResult:
        clip = row.clip()
        header = clip.inspected()
        if recording := self._recording_in_place(clip):
            return RowResult({"duration": header.seconds, "channel": None, RECORDING: recording}, [])
        exact = clip.over(Span(clip.start, header.seconds), clip.channel)
        values = self._clip(store, "", exact)
        rate = self._rate or header.rate
        seconds = values["duration"] if values["start"] is None else clip.file_seconds()
        recording = {"rate": rate, "samples": round(seconds * rate), "suffix": values["audio"].rpartition(".")[2]}
        return RowResult(values | {RECORDING: recording} | ({TRACKS: None} if row.has_tracks() else {}), [])

    def columns_to_store(self, row: Row) -> list[str]:
        return []

    def hidden_values(self, row: Row, values: Values) -> Values:
        """Return the hidden columns. Side files stay whole, so if the audio is cut out, their times count from its
        start.
        """
        if not values.get("audio") or values["start"] == row.stated("start"):
            return {}
        names = [name for name in row.table.fields if name.startswith(ORIGINAL_START)]
        starts = {name: round((row.stated(name) or 0) - row.stated("start"), 9) for name in names}
        return starts | self._copied_audio_columns(row, values)

    def finish(self, out: Destination, rows: Callable[[], Iterable[Values]], count: int) -> None:
        def with_final_paths(row: Values) -> Values:
            for column, value in row.items():
                if column not in ("id", "text") and isinstance(value, str) and _WRITTEN_FILE.fullmatch(value):
                    row[column] = str(out.location(value))
            if self._to == "kaldi" and row[RECORDING]["suffix"] == "flac":
                row["audio"] = f"flac -c -d -s {shlex.quote(row['audio'])} |"
            return row

        TOOLKITS[self._to].write(out, map(with_final_paths, rows()))

    def _recording_in_place(self, clip: Clip) -> Values | None:
        """Return the rate, length and suffix of the clip's file, or None if the toolkit cannot read the clip there."""
        location = clip.location
        if self._rate or self._codec or is_command(location) or protocol_of(location) or is_in_cache(location):
            return None
        if isinstance(clip, Mix) or not (TOOLKITS[self._to].segments or is_whole_file(clip)):
            return None
        with decoding(location, whole=False) as decoder:
            suffix = suffix_of(decoder.blob.read(0, HEAD_BYTES)) if decoder.blob.path else None
            if suffix and self._can_copy(suffix, location):
                return {"rate": decoder.rate, "samples": decoder.length, "suffix": suffix}
        return None

    def _can_copy(self, suffix: str, location: str) -> bool:
        """Return whether the toolkit can read a file. Toolkits disagree about channels, and Kaldi needs 16 bits."""
        with decoding(location, whole=False) as decoder:
            if decoder.channels != 1:
                return False
            if self._to == "kaldi":
                return decoder.bits == 16 and suffix in ("wav", "flac") and location.isprintable()
            return suffix in _WIDELY_READ
