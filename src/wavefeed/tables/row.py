"""One row of a corpus."""

import os
import reprlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.clip import Clip
from wavefeed.audio.load import WHOLE_FILE, Channel, Span
from wavefeed.audio.mix import Mix
from wavefeed.audio.samples import Samples
from wavefeed.errors import ColumnError, Error, printable
from wavefeed.exact import ordered_sum
from wavefeed.index.schema import SCHEMA
from wavefeed.manifests import conversations
from wavefeed.manifests.annotations.segment import SEGMENTS, has_text
from wavefeed.manifests.conversations import Conversation, Mention
from wavefeed.manifests.tracks import TRACKS, mix_of, paths_in_tracks
from wavefeed.problems import Place, Problem, naming, problem_of
from wavefeed.storage.access import Location
from wavefeed.storage.arrays import array_at
from wavefeed.tables import file_names, notebook
from wavefeed.tables.cut import ORIGINAL_SECONDS, ORIGINAL_START, Cut, is_integer_text, span_columns
from wavefeed.tables.field import Visibility
from wavefeed.tables.table import Table

CUT_TO_TEXT = (
    "Call corpus.segments() on the recordings for a row of each segment, or corpus.windows(30) for rows of up to 30 s."
)
_USUAL_RATES = (8000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
_ROUNDING_SECONDS = 0.01
_NEVER_OTHER_CLIPS = frozenset([*SCHEMA.names, *conversations.TURN_COLUMNS])


class Row(Mapping[str, Any]):
    """One row of a corpus: a read-only mapping from column names to values, with methods that read its files.

    A value that this row lacks is None. An error in any method names the row and its line in the manifest. In a
    notebook, a row shows its values, and a spectrogram and a player for each of its first four clips.

    Examples:
        >>> row = wf.open("demo/manifest.jsonl")[0]
        >>> row.id, row.duration, row["speaker"], row.get("language", "en")
        ('demo-00', 3.327, 'en-gb+f2', 'en')
        >>> row.audio(16_000).shape
        (53225,)
        >>> row.clip().part(0.25, 0.5).audio(16_000).shape  # half a second, starting at 0.25 s
        (8000,)
    """

    __slots__ = ("_index", "_probe_corpus", "_variant", "number", "offset", "table")

    def __init__(
        self,
        table: Table,
        number: int,
        index: int | Callable[[int], int] | None = None,
        *,
        variant: int | None = None,
        offset: float | None = None,
        probe_corpus: Callable[[], None] | None = None,
    ) -> None:
        """Make the row of `table` that has this number.

        `index` may be a function of the number. `offset` is where a random chunk starts in its recording, in seconds.
        """
        self.table = table
        self.number = number
        self.offset = offset
        self._index = index
        self._variant = variant
        self._probe_corpus = probe_corpus

    @property
    def id(self) -> str:
        """The row's id: the manifest's id, or else the audio path as written. The id of a cut row ends in its time
        span.
        """
        return str(self.stated("id"))

    @property
    def index(self) -> int:
        """The row's position in the corpus that it came from, so that `corpus[row.index]` is this row."""
        if callable(self._index):
            return self._index(self.number)
        return self.number if self._index is None else self._index

    @property
    def variant(self) -> int | None:
        """The index of the task's variant, such as a speed, that the loader applied. None if the task has none."""
        return self._variant

    @property
    def duration(self) -> float:
        """The row's duration in seconds. For a row with `messages` and no `audio`, it is the sum over all its clips.

        If the manifest gives no duration, all missing durations of the row's corpus are first read from the files'
        headers, and cached.
        """
        seconds = self.known_duration()
        if seconds is None and self._probe_corpus:
            self._probe_corpus()
            seconds = self.known_duration()
        if seconds is None:
            with blame(self):
                return self.probe_duration()
        return seconds

    def audio(self, rate: int | None = None, *, channel: Channel = None) -> Samples:
        """Decode the row's audio, and return float32 samples with full scale at 1.0.

        Args:
            rate: The sample rate in Hz. None keeps the sample rate of the file.
            channel: The channel to read, counted from 0, or "all". By default the row's `channel` is read or, if the
                row has none, the channels are averaged.

        Returns:
            An array shaped (samples,), or (channels, samples) with `channel="all"`.
        """
        with blame(self):
            return self.clip().audio(rate, channel=channel)

    def tracks(self, rate: int | None = None, *, channel: Channel = None) -> Samples:
        """Decode each of the row's `tracks`, aligned in time and scaled, so that their sum is `audio(rate)`.

        A row that has `audio` instead of `tracks` has that audio as its only track.

        Args:
            rate: The sample rate in Hz. None keeps the sample rate of the file.
            channel: The channel to read, counted from 0, or "all". By default the row's `channel` is read or, if the
                row has none, the channels are averaged.

        Returns:
            An array shaped (tracks, samples), or (tracks, channels, samples) with `channel="all"`.
        """
        with blame(self):
            clip = self.clip()
            if isinstance(clip, Mix):
                return clip.apart(rate, channel)
            if any(paths_in_tracks(self.get(TRACKS))):
                raise Error("it has both `audio` and `tracks`. To use its tracks, call with_columns(audio=None).")
            return clip.audio(rate, channel=channel)[None]

    def clip(self, column: str = "audio") -> Clip:
        """Return the audio in a column as a `Clip`, without decoding it.

        A manifest's `start`, `duration` and `channel` apply only to `audio`. The clips of other columns are whole
        files, except in a row from `Corpus.segments`, `Corpus.windows` or `Corpus.chunks`, where they are cut to the
        row's time span.

        Args:
            column: Any column that holds the location of audio.
        """
        with blame(self):
            if column == "audio" or self.table.names.get(column) == "audio":
                return self._audio_clip()
            return self.other_clip(self.path(column), self.table.names[column])

    @property
    def clips(self) -> list[Clip]:
        """All clips of the row: its audio, then the clips in its conversation, then other columns that name audio.

        `wavefeed.check` and `wavefeed.pack` use the same rule for which columns name audio:

        - A column names audio if it is `target_audio`; if its value is a path, URL or decoding pipe of audio, or a list
          of those; or if it holds audio that is stored in a shard or was given as bytes.
        - Columns that say where a row came from do not name audio. These are `recording`, `original_*`, and a second
          name of the id or the audio, such as `path`. Neither do `caption`, `prompt` and prepared columns.
        - A web address counts only if the row's `audio` is a web address too. The same applies to a file that may be
          video.

        `check` and `pack` also look at 32 rows, spread over the corpus. If a column leads to no file in any of them,
        `check` treats it as text and reports a finding, and `pack` raises an error unless you pass `on_error="skip"`.

        To exclude a column that does name audio, clear it with `corpus.with_columns(NAME=None)`.
        """
        with blame(self):
            first = [self.clip()] if self.has_audio() else []
            conversation = self.conversation()
            mentions = [item for item in conversation.mentions if item.column != "audio"] if conversation else []
            mentioned_columns = {mention.column for mention in mentions}
            others = [clip for column in self if column not in mentioned_columns for clip in self._other_clips(column)]
            return [*first, *map(self.mentioned_clip, mentions), *others]

    def text(self, column: str = "text") -> str:
        """Return the transcript, or the text in another column.

        Args:
            column: The column to read.

        Raises:
            Error: If the row has no text in that column. The message names the row.
        """
        with blame(self):
            text = self.get(column) if column == "text" else self[column]
            if column == "text" and text is None:
                if has_text(self.get(SEGMENTS)):
                    raise Error(f"its text is in its segments. {CUT_TO_TEXT}")
                raise Error(
                    "it has no transcript. Give it one, remove it, or name the column with columns={'text': NAME}."
                )
            if not isinstance(text, str):
                raise Error(
                    f"{column!r} must be text, not {reprlib.repr(text)}. Correct it, or set it with with_columns."
                )
            return text

    def array(self, column: str) -> NDArray[Any]:
        """Return the array that a column holds or names, as a NumPy array.

        The value may be:

        - an array from `wavefeed.prepare`, the path of a `.npy` file, or a matrix in a Kaldi ark;
        - the path of a `.npz`, `.safetensors` or `.pkl` file, which gives its only array, or else the array that has
          the column's name;
        - nested lists, or a text of integers between spaces.

        If the column holds frame labels, a cut row gives only the frames in its time span.

        Args:
            column: The column to read.
        """
        with blame(self):
            value = self[column]
            if isinstance(value, str) and is_integer_text(value):
                return _whole_numbers(value, column)
            if isinstance(value, str | os.PathLike):
                name = self.table.names[column]
                rate = self.table.fields[name].frame_rate
                cut = self.cut(name)
                return (
                    cut.frames(self.path(column), name, rate) if cut and rate else array_at(self.path(column), column)
                )
            if value is None:
                self.check_not_outdated(column)
                raise Error(f"it has no {column!r}. Give it a path or an array, or remove the row.")
            try:
                return np.asarray(value.numpy(force=True) if hasattr(value, "detach") else value)
            except ValueError:
                raise Error(f"{column!r} holds lists of unequal length. Pad them to the same length.") from None

    def path(self, column: str) -> str:
        """Return the full path or URL of the file that a column names. A relative path starts from the column's root.

        Args:
            column: A column that holds a path.
        """
        with blame(self):
            path = self[column]
            if not isinstance(path, str | os.PathLike):
                self.check_not_outdated(column)
                raise Error(f"{column!r} must be a path, not {path!r}. Correct it, or remove the row.")
            return self.locate(os.fspath(path), self.table.names[column])

    def get(self, column: str, default: Any = None) -> Any:
        """Return the row's value in a column, or a default.

        Args:
            column: The column to read.
            default: The result if the corpus lacks the column, or if this row has no value in it.
        """
        value = self[column] if column in self.table.names else None
        return default if value is None else value

    def __getitem__(self, column: str) -> Any:
        name = self.table.names.get(column)
        if name is None:
            missing = ColumnError(f"there is no column {column!r}. The columns are {', '.join(map(repr, self))}.")
            raise naming(missing, self.place)
        return self.duration if name == "duration" else self.stated(name)

    def __contains__(self, column: object) -> bool:
        name = self.table.names.get(column) if isinstance(column, str) else None
        return name is not None and self.table.fields[name].visibility == Visibility.LISTED

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.listed)

    def __len__(self) -> int:
        return len(self.table.listed)

    def __repr__(self) -> str:
        return printable(f"<Row {self.place}>")

    def _repr_html_(self) -> str:
        return notebook.row_page(self.cells(), lambda: self.clips)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the row without its corpus, whose selection may be large."""
        return Row, (self.table, self.number, self.index), (None, {"_variant": self._variant, "offset": self.offset})

    # The remaining methods are internal to wavefeed. The manual does not list them.

    @property
    def place(self) -> Place:
        """The row's location in its manifest. Every message about the row begins with it."""
        return self.table.place(self.number)

    def over(self, table: Table) -> "Row":
        """Return the same row of a table that has other columns."""
        return Row(table, self.number, self._index, variant=self._variant, offset=self.offset)

    def has_tracks(self) -> bool:
        """Return whether the row's audio is the sum of its `tracks`."""
        return TRACKS in self.table.fields and self.stated("audio") is None and self.stated(TRACKS) is not None

    def has_audio(self) -> bool:
        """Return whether the row names audio or has tracks."""
        return self.stated("audio") is not None or self.has_tracks()

    def problem(self, error: Exception) -> Problem:
        """Return `error` as a problem of this row."""
        return problem_of(error, self.place)

    def stated(self, column: str) -> Any:
        """Return the value of any field, even a hidden one, or None if it does not exist. No duration is probed."""
        field = self.table.fields.get(column)
        if field is None:
            return None
        return field.column.at(self.number) if self.offset is None else field.column.at_offset(self.number, self.offset)

    def cells(self) -> notebook.CellGetters:
        """Return a function for each column that reads its value without probing any duration."""
        return {name: self.known_duration if name == "duration" else partial(self.stated, name) for name in self}

    def locate(self, path: str, column: str) -> Location:
        """Return the location of a path that the row gives in `column`."""
        location: Location = self.table.roots(column).at(self.number).locate(path, column)
        return location

    def known_duration(self) -> float | None:
        """Return the duration, or None if it would have to be probed."""
        stated: float | None = self.stated("duration")
        return self.table.durations.at(self.number) if stated is None else stated

    def probe_duration(self) -> float:
        """Read the duration from the header of the audio file, or from the headers of all clips in the messages."""
        if not self.has_audio() and (clips := self.message_clips()) is not None:
            return ordered_sum(clip.duration for clip in clips)
        return self._audio_clip().probed_duration()

    def check_not_outdated(self, column: str) -> None:
        """Raise an error if the column's prepared arrays were dropped."""
        if column in self.table.fields and self.table.fields[column].is_outdated:
            raise Error(f"its {column!r} was prepared from other audio than the row has now. Prepare the corpus again.")

    def cut(self, column: str) -> Cut | None:
        """Return how the file in `column` is cut with the row, or None if it is read whole."""
        field = self.table.fields[column]
        if field.is_whole or self.stated(ORIGINAL_SECONDS) is None:
            return None
        pairs = [(ORIGINAL_START, ORIGINAL_SECONDS), span_columns(column)]
        spans = [(self.stated(start), self.stated(total)) for start, total in pairs if self.stated(total) is not None]
        return Cut(
            self.stated("start") or 0.0,
            self.duration,
            spans[-1:] if field.facts else spans,
            lambda: self._audio_clip().file_seconds(),
        )

    def other_clip(self, location: str, column: str) -> Clip:
        """Return the row's clip of a file that one of its other columns names."""
        cut = self.cut(column)
        return cut.clip(location) if cut else Clip.of_span(location, WHOLE_FILE)

    def names_audio_file(self, text: str) -> bool:
        """Return whether a text in one of the row's other columns has the form of a location of audio."""
        if not file_names.is_audio_name(text, None):
            return False
        audio = self.stated("audio")
        return audio is None or file_names.is_audio_name(text, self.locate(audio, "audio"))

    def conversation(self) -> Conversation | None:
        """Return the row's conversation, or None if it has none."""
        values = self._conversation_values()
        return conversations.read(values, _may_be_audio) if values else None

    def message_clips(self) -> list[Clip] | None:
        """Return the clips in the row's conversation, or None if it has none."""
        conversation = self.conversation()
        return None if conversation is None else list(map(self.mentioned_clip, conversation.mentions))

    def mentioned_clip(self, mention: Mention) -> Clip:
        """Return the clip of one mention in the row's conversation."""
        if mention.samples:
            clip = self.mentioned_clip(mention._replace(samples=None))
            if all(abs(mention.samples / rate - clip.duration) > _ROUNDING_SECONDS for rate in _USUAL_RATES):
                raise Error(
                    f"a turn has {mention.samples:,} samples without a sample rate, and they do not match the "
                    f"row's audio of {clip.duration:.2f} s. Give them as {{'array': ..., 'sampling_rate': 16000}}."
                )
            return clip
        if mention.column == conversations.ROW_AUDIO:
            return self._audio_clip()
        location = self.locate(mention.file(), self.table.names[mention.column])
        return Clip.of_span(location, WHOLE_FILE if mention.start is None else Span(mention.start, mention.duration))

    def with_message_clips(self, change: Callable[[int, Mention], Mention]) -> dict[str, Any]:
        """Return the columns that name the clips of the row's conversation, with each mention changed."""
        values = self._conversation_values()
        changed = conversations.with_clips(values, _may_be_audio, change) if values else {}
        for column in ("chosen", *conversations.REJECTED_TURN_COLUMNS) if values else ():
            if column not in changed and isinstance(turns := self.get(column), list):
                changed[column] = conversations.with_clips_in(turns, column, change)
        return {self.table.names[column]: value for column, value in changed.items()}

    def _conversation_values(self) -> dict[str, Any]:
        names = self.table.names
        columns = (
            [name for name in conversations.COLUMNS if name in names]
            if conversations.may_hold_conversation(names)
            else []
        )
        return {column: value for column in columns if (value := self.stated(names[column])) is not None}

    def _audio_clip(self) -> Clip:
        path = self.stated("audio")
        if path is None and not self.has_tracks():
            raise Error(f"it has no audio. {self._fix_for_no_audio()}", kind="missing_audio")
        table = self.table
        is_cut = ORIGINAL_SECONDS in table.fields
        overshoot = table.origin.summary.overshoot_seconds
        span = Span(
            self.stated("start"), self.stated("duration"), None, is_cut, overshoot, is_cut and "text" in table.columns
        )
        if path is None:
            return mix_of(self.stated(TRACKS), partial(self.locate, column=TRACKS), span, self.stated("channel"))
        probed = table.durations.at(self.number) if span.seconds is None else None
        return Clip.of_span(self.locate(path, "audio"), span, self.stated("channel"), probed)

    def _fix_for_no_audio(self) -> str:
        if self.conversation():
            return "Its clips are in its messages, which tasks.Chat and tasks.SpeechLLM read."
        if "audio" not in self.table.columns:
            return f"Name its column, one of {', '.join(map(repr, self))}, with columns={{'audio': NAME}}."
        return "Give it a path, or drop such rows with corpus.filter(lambda row: row['audio'])."

    def _other_clips(self, column: str) -> list[Clip]:
        """Return the clips that a column names. Audio is recognised by its suffix, or else by its first bytes."""
        if column in _NEVER_OTHER_CLIPS or column in self.table.prepared or not file_names.may_name_other_audio(column):
            return []

        def is_audio(text: str) -> bool:
            if file_names.locates_unnamed_bytes(text):
                return file_names.holds_audio(self.locate(text, column))
            return self.names_audio_file(text)

        paths = file_names.texts_in(self.stated(column))
        if column != file_names.TARGET_AUDIO and not all(map(is_audio, paths)):
            return []
        return [self.other_clip(self.locate(path, column), column) for path in paths]


class blame:
    """A context manager that adds a row's location to any error in its block. The error keeps its type."""

    __slots__ = ("_row",)

    def __init__(self, row: Row) -> None:
        self._row = row

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, Exception):
            named = naming(error, self._row.place)
            if named is not error:
                raise named from error.__cause__


def _may_be_audio(text: str) -> bool:
    return file_names.locates_unnamed_bytes(text) or file_names.is_audio_name(text, None)


def _whole_numbers(text: str, column: str) -> NDArray[np.int64]:
    try:
        return np.array(text.split(), np.int64)
    except (ValueError, OverflowError):
        raise Error(f"{column!r} must be whole numbers between spaces, not {reprlib.repr(text)}.") from None
