"""One row of a corpus."""

import math
import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.clip import Clip, clip_at
from wavefeed.audio.load import WHOLE_FILE, Channel, Span, probe_seconds
from wavefeed.audio.samples import Samples
from wavefeed.corpus import file_names, notebook
from wavefeed.corpus.cut import Cut, array_in_step, clip_in_step, spells_numbers
from wavefeed.corpus.table import Facts, Table
from wavefeed.errors import ColumnError, Error
from wavefeed.exact import sum_in_turn
from wavefeed.faults import Fault, Place, fault_of, naming
from wavefeed.index.schema import CUT, SCHEMA
from wavefeed.manifests import conversations
from wavefeed.manifests.annotations.segment import SEGMENTS, has_text
from wavefeed.storage.access import Location
from wavefeed.storage.arrays import array_at

CUT_TO_TEXT = (
    "Call corpus.segments() on the recordings for a row of each segment, or corpus.windows(30) for rows of up to 30 s."
)
_NO_CLIPS = frozenset([*SCHEMA.names, *conversations.TURN_COLUMNS])


class Row(Mapping[str, Any]):
    """A read-only mapping from column names to one row's values. A value that this row lacks is None."""

    __slots__ = ("_index", "_number", "_offset", "_probe_corpus", "_table", "_variant")

    def __init__(
        self,
        table: Table,
        number: int,
        index: int | None = None,
        *,
        variant: int | None = None,
        offset: float | None = None,
        probe_corpus: Callable[[], None] | None = None,
    ) -> None:
        """`number` is its number in `table`, and `probe_corpus` is of its corpus.

        `variant` and `offset` are of a visit. The second is where in its recording a random chunk starts.
        """
        self._table = table
        self._number = number
        self._index = number if index is None else index
        self._variant = variant
        self._offset = offset
        self._probe_corpus = probe_corpus

    @property
    def id(self) -> str:
        """The manifest's id, or else the audio path as written."""
        return str(self._cell("id"))

    @property
    def index(self) -> int:
        """Its place in the corpus that it came from, so that `corpus[row.index]` is this row."""
        return self._index

    @property
    def variant(self) -> int | None:
        """Which of the task's variants, such as speeds, the plan chose for this visit. None if it chose none."""
        return self._variant

    @property
    def duration(self) -> float:
        """Seconds. If the manifest does not say, the missing durations of this row's corpus are probed first."""
        seconds = self._known_duration()
        if math.isnan(seconds) and self._probe_corpus:
            self._probe_corpus()
            seconds = self._known_duration()
        if math.isnan(seconds):
            with blame(self):
                return probed_duration(self)
        return seconds

    def audio(self, rate: int | None = None, *, channel: Channel = None) -> Samples:
        """One-dimensional float32 samples at `rate` (None keeps the file's), with full scale at 1.0.

        Channels are averaged, unless the caller or the row picks one. `channel="all"` gives (channels, samples).
        """
        with blame(self):
            return self.clip().audio(rate, channel=channel)

    def clip(self, column: str = "audio") -> Clip:
        """The clip that `column` names.

        A manifest's start, duration and channel are those of its `audio` alone. In a row from `segments`, `windows` or
        `chunks`, the other clips are cut in step with that.
        """
        with blame(self):
            if column == "audio" or self._table.names.get(column) == "audio":
                return self._own_clip()
            return other_clip(self, self.path(column), self._table.names[column])

    @property
    def clips(self) -> list[Clip]:
        """All its audio: its own, then the clips in its messages, then those in other columns, in their order."""
        with blame(self):
            own = [] if self._cell("audio") is None else [self.clip()]
            conversation = conversation_of(self)
            mentions = [each for each in conversation.mentions if each.column != "audio"] if conversation else []
            mentioning = {mention.column for mention in mentions}
            others = [clip for column in self if column not in mentioning for clip in _other_clips(self, column)]
            return [*own, *(mentioned_clip(self, mention) for mention in mentions), *others]

    def text(self, column: str = "text") -> str:
        """The transcript, or the text in another column. A row that has none is an error that names it."""
        with blame(self):
            text = self.get(column) if column == "text" else self[column]
            if column == "text" and text is None:
                if has_text(self.get(SEGMENTS)):
                    raise Error(f"its text lies in its segments. {CUT_TO_TEXT}")
                raise Error(
                    "it has no transcript. Give it one, remove it, or name the column with columns={'text': NAME}."
                )
            if not isinstance(text, str):
                raise Error(
                    f"{column!r} must be text, not {reprlib.repr(text)}. Correct it, or set it with with_columns."
                )
            return text

    def array(self, column: str) -> NDArray[Any]:
        """The array that `column` holds or names: a prepared one, a .npy file, a matrix in an ark, or nested lists.

        From a .npz, .safetensors or .pkl file, it is the only array there, or else the one named as the column is. A
        text of whole numbers gives those. A column that was named in `frame_rates=` gives the row's own frames.
        """
        with blame(self):
            value = self[column]
            if isinstance(value, str) and spells_numbers(value):
                return _whole_numbers(value, column)
            if isinstance(value, str | os.PathLike):
                name = self._table.names[column]
                cut = self._cut()
                if cut and name in cut["frame_rates"]:
                    return array_in_step(self.path(column), name, cut, self.duration)
                return array_at(self.path(column), column)
            if value is None:
                refuse_outdated(self, column)
                raise Error(f"it has no {column!r}. Give it a path or an array, or remove the row.")
            try:
                return np.asarray(value.numpy(force=True) if hasattr(value, "detach") else value)
            except ValueError:
                raise Error(f"{column!r} holds lists of unequal length. Write it again.") from None

    def path(self, column: str) -> str:
        """Where the file that `column` names is. A relative path starts from the root of the column's manifest."""
        with blame(self):
            path = self[column]
            if not isinstance(path, str | os.PathLike):
                refuse_outdated(self, column)
                raise Error(f"{column!r} must be a path, not {path!r}.")
            return self._locate(os.fspath(path), self._table.names[column])

    def get(self, column: str, default: Any = None) -> Any:
        """The value, or `default` if the corpus lacks the column or this row lacks a value."""
        value = self[column] if column in self._table.names else None
        return default if value is None else value

    def __getitem__(self, column: str) -> Any:
        name = self._table.names.get(column)
        if name is None:
            missing = ColumnError(f"there is no column {column!r}. The columns are {', '.join(map(repr, self))}.")
            raise naming(missing, place_of(self))
        return self.duration if name == "duration" else self._cell(name)

    def __contains__(self, column: object) -> bool:
        name = self._table.names.get(column) if isinstance(column, str) else None
        return name is not None and name not in self._table.cleared

    def __iter__(self) -> Iterator[str]:
        return iter(self._table.listed)

    def __len__(self) -> int:
        return len(self._table.listed)

    def __repr__(self) -> str:
        return f"<Row {place_of(self)}>"

    def _repr_html_(self) -> str:
        return notebook.row_page(cells_of(self), lambda: self.clips)

    def __reduce__(self) -> tuple[Any, ...]:
        """It goes without its corpus, whose selection may be large."""
        visit = {"_variant": self._variant, "_offset": self._offset}
        return Row, (self._table, self._number, self._index), (None, visit)

    def _cell(self, column: str) -> Any:
        values = self._table.values[column]
        return values.at(self._number) if self._offset is None else values.drawn(self._number, self._offset)

    def _cut(self) -> Cut | None:
        cut: Cut | None = self._cell(CUT) if CUT in self._table.values else None
        return cut

    def _locate(self, path: str, column: str) -> Location:
        return self._table.root(self._number, column).locate(path, column)

    def _known_duration(self) -> float:
        """NaN if it would have to be probed."""
        stated: float | None = self._cell("duration")
        return float(self._table.durations.known()[self._number]) if stated is None else stated

    def _own_clip(self) -> Clip:
        path = self._cell("audio")
        if path is None:
            raise Error(f"it has no audio. {self._remedy_for_no_audio()}", kind="missing_audio")
        table = self._table
        span = Span(self._cell("start"), self._cell("duration"), None, CUT in table.values, table.overshoot_seconds)
        probed = math.nan if span.seconds is not None else float(self._table.durations.known()[self._number])
        return clip_at(self._locate(path, "audio"), span, self._cell("channel"), None if math.isnan(probed) else probed)

    def _remedy_for_no_audio(self) -> str:
        if conversation_of(self):
            return "Its clips are in its messages, which tasks.Chat and tasks.SpeechLLM read."
        if "audio" not in self._table.columns:
            return f"Name its column, one of {', '.join(map(repr, self))}, with columns={{'audio': NAME}}."
        return "Give it a path, or leave such rows out with corpus.filter(lambda row: row['audio'])."


class blame:
    """A block whose errors name a row. They keep their types."""

    __slots__ = ("_row",)

    def __init__(self, row: Row) -> None:
        self._row = row

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, Exception):
            named = naming(error, place_of(self._row))
            if named is not error:
                raise named from error.__cause__


# What the rest of wavefeed needs of a row. These are no methods, because a method of a public class stays for good.


def results_in_turn(function: Callable[[Row], Any], row: Row, numbers: Iterable[int]) -> list[Any]:
    """`function` of the rows of these numbers in `row`'s table. That one object stands for each in turn, for speed."""
    results = []
    for number in numbers:
        row._number = row._index = number
        results.append(function(row))
    return results


def cells_of(row: Row) -> notebook.Cells:
    """Its values as far as they are known, without probing."""

    def known_seconds() -> float | None:
        seconds = row._known_duration()
        return None if math.isnan(seconds) else seconds

    return {column: known_seconds if column == "duration" else partial(row._cell, column) for column in row}


def place_of(row: Row) -> Place:
    """Where the row stands in its manifest. Every message about it begins with this."""
    return row._table.place(row._number)


def fault_at(row: Row, error: Exception) -> Fault:
    """`error` as a fault of the row."""
    return fault_of(error, place_of(row))


def table_of(row: Row) -> Table:
    return row._table


def number_of(row: Row) -> int:
    """The row's number in its table."""
    return row._number


def offset_of(row: Row) -> float | None:
    """Where in its recording a visit found the row, if it is a random chunk."""
    return row._offset


def moved_to(row: Row, offset: float) -> Row:
    """The same visit to a random chunk, at another start in its recording."""
    return Row(row._table, row._number, row._index, variant=row._variant, offset=offset)


def cut_of(row: Row) -> Cut | None:
    """How the row was cut from a longer one, if it was."""
    return row._cut()


def other_clip(row: Row, location: str, column: str) -> Clip:
    """The row's clip of a file that one of its other columns names."""
    cut = row._cut()
    if cut is None or column in cut["whole"]:
        return clip_at(location, WHOLE_FILE)
    return clip_in_step(location, cut, row.duration, row._own_clip)


def stated(row: Row, column: str) -> Any:
    """The row's value in one of its table's columns. Unlike `row[column]`, it probes no duration."""
    return row._cell(column)


def location_of(row: Row, path: str, column: str) -> Location:
    """Where a path that the row gives in `column` leads."""
    return row._locate(path, column)


def known_duration(row: Row) -> float:
    """The row's duration, or 0 if that would have to be probed."""
    seconds = row._known_duration()
    return 0.0 if math.isnan(seconds) else seconds


def probed_duration(row: Row) -> float:
    """The row's duration by the header of its audio file, or by those of all the clips in its messages."""
    if row._cell("audio") is None and (clips := message_clips(row)) is not None:
        return sum_in_turn(clip.duration for clip in clips)
    clip = row._own_clip()
    return probe_seconds(clip.location, clip.start)


def prepared_facts(row: Row, column: str) -> Facts | None:
    """What is recorded about the row's prepared array, or None if it has none."""
    return row._table.prepared.get(column)


def refuse_outdated(row: Row, column: str) -> None:
    if column in row._table.outdated:
        raise Error(f"its {column!r} was prepared from other audio than it has now. Prepare the corpus again.")


def conversation_of(row: Row) -> conversations.Conversation | None:
    """The row's conversation, or None if it has none."""
    if not conversations.may_be_among(row._table.names):
        return None
    return conversations.read(_conversation_values(row), _may_be_audio)


def message_clips(row: Row) -> list[Clip] | None:
    """The clips in the row's conversation, or None if it has none."""
    conversation = conversation_of(row)
    return None if conversation is None else [mentioned_clip(row, mention) for mention in conversation.mentions]


def mentioned_clip(row: Row, mention: conversations.Mention) -> Clip:
    """The clip of one mention in the row's conversation."""
    if mention.column == conversations.OWN_AUDIO:
        return row._own_clip()
    location = row._locate(mention.file(), row._table.names[mention.column])
    return clip_at(location, WHOLE_FILE if mention.start is None else Span(mention.start, mention.duration))


def with_message_clips(
    row: Row, change: Callable[[int, conversations.Mention], conversations.Mention]
) -> dict[str, Any]:
    """The columns that name the clips of the row's conversation, with those changed. See `conversations.with_clips`."""
    if not conversations.may_be_among(row._table.names):
        return {}
    changed = conversations.with_clips(_conversation_values(row), _may_be_audio, change)
    return {row._table.names[column]: value for column, value in changed.items()}


def _conversation_values(row: Row) -> dict[str, Any]:
    names = row._table.names
    values = ((column, row._cell(names[column])) for column in conversations.COLUMNS if column in names)
    return {column: value for column, value in values if value is not None}


def _may_be_audio(text: str) -> bool:
    return file_names.is_nameless(text) or file_names.is_audio_name(text, None)


def names_audio_file(row: Row, text: str) -> bool:
    """Whether a text in one of the row's other columns is, by its form, the location of audio."""
    if not file_names.is_audio_name(text, None):
        return False
    own = row._cell("audio")
    return own is None or file_names.is_audio_name(text, row._locate(own, "audio"))


def _other_clips(row: Row, column: str) -> list[Clip]:
    """The clip or the list of clips that one of the row's other columns names, if it does.

    A path tells by its suffix. What lies in a shard, or was given as bytes, tells by its first bytes.
    """
    if column in _NO_CLIPS or column in row._table.prepared or not file_names.may_name_other_audio(column):
        return []

    def is_audio(text: str) -> bool:
        if file_names.is_nameless(text):
            return file_names.holds_audio(row._locate(text, column))
        return names_audio_file(row, text)

    paths = file_names.texts_in(row._cell(column))
    if column != file_names.TARGET_AUDIO and not all(map(is_audio, paths)):
        return []
    return [other_clip(row, row._locate(path, column), column) for path in paths]


def _whole_numbers(text: str, column: str) -> NDArray[np.int64]:
    try:
        return np.array(text.split(), np.int64)
    except (ValueError, OverflowError):
        raise Error(f"{column!r} must be whole numbers between spaces, not {reprlib.repr(text)}.") from None
