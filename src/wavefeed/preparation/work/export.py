"""Making rows fit for another toolkit: audio stays where that can read it, and is otherwise written as a file."""

import shlex
from collections.abc import Callable, Iterable

from wavefeed.audio.decoders.detect import decoding
from wavefeed.audio.encode import suffix_of
from wavefeed.audio.load import inspect_clip, probe_seconds
from wavefeed.corpus.row import Row
from wavefeed.errors import SettingError, one_of
from wavefeed.preparation.toolkits import MANIFESTS
from wavefeed.preparation.work.copy import Copying, is_whole_file, span_of
from wavefeed.preparation.work.work import RECORDING, Add, Result, Values
from wavefeed.storage.addresses import is_command, protocol_of
from wavefeed.storage.destination import Destination

_WIDELY_READ = ("wav", "flac", "mp3", "ogg", "opus")


class Exporting(Copying):
    in_files, _usual_codec = True, "wav"

    def __init__(self, to: str, rate: int | None, codec: str | None) -> None:
        one_of("to", to, MANIFESTS)
        super().__init__(rate, codec)
        if to == "kaldi" and codec not in (None, "wav", "flac"):
            raise SettingError(f"Kaldi does not read {codec}. Choose wav or flac.")
        self._to, self.outputs = to, MANIFESTS[to].files
        self.settings["to"] = to

    def __call__(self, row: Row, add: Add) -> Result:
        location, (start, duration, channel) = row._table.location(row._number), span_of(row)
        clip = inspect_clip(location, start, duration, channel)
        cut = not (MANIFESTS[self._to].segments or is_whole_file(location, start, duration, channel))
        if not (self._rate or self._codec or cut or is_command(location) or protocol_of(location)):
            with decoding(location, whole=False) as decoder:
                suffix = decoder.blob.path and suffix_of(decoder.blob.read(0, 64))
                if suffix and self._copies(suffix, location):
                    recording = {"rate": decoder.rate, "samples": decoder.length, "suffix": suffix}
                    return Result({"duration": clip.seconds, "channel": None, RECORDING: recording}, [])
        values, rate = self._file(add, "", location, start, clip.seconds, channel), self._rate or clip.rate
        seconds = values["duration"] if values["start"] is None else probe_seconds(location)
        recording = {"rate": rate, "samples": round(seconds * rate), "suffix": values["audio"].rpartition(".")[2]}
        return Result(values | {RECORDING: recording}, [])

    def finish(self, out: Destination, rows: Callable[[], Iterable[Values]], count: int) -> None:
        def placed(row: Values) -> Values:
            row["audio"] = str(out.location(row["audio"])) if row["audio"].startswith("audio/") else row["audio"]
            if self._to == "kaldi" and row[RECORDING]["suffix"] == "flac":
                row["audio"] = f"flac -c -d -s {shlex.quote(row['audio'])} |"
            return row

        MANIFESTS[self._to].write(out, map(placed, rows()))

    def _copies(self, suffix: str, location: str) -> bool:
        """The toolkits differ over several channels, and Kaldi reads nothing but 16 bits."""
        with decoding(location, whole=False) as decoder:
            if self._to == "kaldi":
                return (
                    decoder.channels == 1
                    and decoder.bits == 16
                    and suffix in ("wav", "flac")
                    and location.isprintable()
                )
            return decoder.channels == 1 and suffix in _WIDELY_READ
