"""A corpus: some rows of some tables, in some order."""

import copy
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.corpus import derive, notebook, predicates, prepared
from wavefeed.corpus.chores import figures, ordering
from wavefeed.corpus.chores.combining import balanced, concatenated
from wavefeed.corpus.chores.saving import save
from wavefeed.corpus.columns import Seconds
from wavefeed.corpus.duration_filter import lasting
from wavefeed.corpus.join import joined
from wavefeed.corpus.row import Row, cells_of
from wavefeed.corpus.select import checked_places, place_of_id, places_of, places_with_id
from wavefeed.corpus.sizes import sizes_of
from wavefeed.corpus.sources import Options, view_of_source
from wavefeed.corpus.split import checked_shares, groups_by, parts_of
from wavefeed.corpus.timeline import views
from wavefeed.corpus.timeline.chunks import Chunking
from wavefeed.corpus.timeline.cut_table import InStep
from wavefeed.corpus.timeline.windows import Windowing
from wavefeed.corpus.view import View
from wavefeed.errors import SettingError, one_of, real_number, warn, whole_number
from wavefeed.faults import Faults
from wavefeed.hints import UnknownOption, with_hints

_Value = TypeVar("_Value")
_SHOWN_ROWS = 5  # from each end
_FIRST_GUESSES = {
    "map": "Use with_columns(NAME=function) for a column, or a task for the audio.",
    "shuffle": "A loader shuffles. For a random part, use split.",
    "train_test_split": "Use split([0.95, 0.05]).",
    "column_names": "Use columns.",
    "head": "Slice it, as in corpus[:10].",
    "describe": "Use counts(COLUMN), or the command `wavefeed stats`.",
    "resample": "Give the task rate=, or features at that rate.",
    "cast_column": "Give the task rate=, or features at that rate.",
    "trim_to_supervisions": "Use segments().",
    "cut_into_windows": "Use chunks(seconds), or windows(seconds) to keep segments whole.",
    "to_file": "Use save(path).",
}


class Corpus:
    """An immutable table of rows, held in a memory-mapped file. Get one from `wavefeed.open` or `wavefeed.mix`.

    Index it with a place or an id for a row, or slice it for a smaller corpus. `a + b` has the rows of both. Slices,
    filters and splits copy none of the file.
    """

    def __init__(self, view: View) -> None:
        self._view = view

    @property
    def columns(self) -> tuple[str, ...]:
        """The names that each row answers to."""
        return self._view.columns

    @property
    def durations(self) -> Seconds:
        """Each row's duration in seconds. Those that the manifest lacks are probed the first time, and kept."""
        return self._view.durations()

    @property
    def sources(self) -> list[dict[str, Any]]:
        """For each source of a mixture, its `name`, `rows` and `hours`, what an epoch takes of it as `epoch_rows` and
        `epoch_hours`, and their ratio as `repeats`. Any other corpus is its own one source. A mixture by tokens has
        no epoch, so its last three are None."""
        seconds = np.nan_to_num(self._view.readable_durations())
        report = []
        if self._view.mixture and self._view.mixture.weighs("tokens"):
            for name, _, own_places in self._view.sources():
                own = {"name": name, "rows": len(own_places), "hours": float(seconds[own_places].sum()) / 3600}
                report.append(own | dict.fromkeys(["epoch_rows", "epoch_hours", "repeats"]))
            return report
        for name, places, epoch_rows in self._view.quotas(seconds):
            hours = float(seconds[places].sum()) / 3600
            repeats = epoch_rows / max(1, len(places))
            own = {"name": name, "rows": len(places), "hours": hours}
            report.append(own | {"epoch_rows": epoch_rows, "epoch_hours": hours * repeats, "repeats": repeats})
        return report

    @property
    def prepared(self) -> dict[str, dict[str, Any]]:
        """For each column that `wavefeed.prepare` made alike in all rows, what it recorded, such as a codec's rate."""
        columns = dict.fromkeys(column for table in self._view.tables for column in table.prepared)
        kinds = {column: prepared.kinds_of(self._view, column) for column in columns}
        return copy.deepcopy({column: own[0] for column, own in kinds.items() if len(own) == 1 and own[0]})

    def measure(
        self, read: Callable[[Row], _Value], size: Callable[[_Value], float], /, *, key: object
    ) -> NDArray[np.float64]:
        """`size(read(row))` for each row, such as its count of tokens. It is found once, in parallel, and then cached.

        Args:
            read: Takes from a row all that its size depends on: texts, numbers or clips, or lists of those. It should
                be quick, as it runs on every row each time where a function computes a column.
            size: Gives the number for what `read` gave. It may run in worker processes.
            key: Stands for what the two functions do, so change it when they change. Text, numbers, or lists of those.
        """
        return sizes_of(self._view, read, size, key)

    def column(self, name: str) -> pa.ChunkedArray:
        """One column's values in the rows' order, as an Arrow array. Its `to_pylist` and `to_numpy` convert it."""
        return figures.column_of(self._view, name)

    def counts(self, column: str) -> dict[Any, dict[str, float]]:
        """The `rows` and `hours` that have each value of a column, with the most hours first."""
        return figures.counts_of(self._view, column)

    def to_pandas(self, columns: Iterable[str] | None = None) -> Any:
        """A pandas frame of these columns, or of all. Paths are as the manifest wrote them."""
        return figures.as_frame(self._view, self.columns if columns is None else _names([columns]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rows as a .jsonl or .parquet manifest with absolute paths, which opens from anywhere as they are.

        No audio is copied, unless it was given as bytes. `wavefeed.pack` stores the audio too.
        """
        save(self._view, path)

    def sort(self, *columns: str, reverse: bool = False) -> "Corpus":
        """The rows by these columns, or by duration. Equal ones keep their order, and those without a value go last."""
        return Corpus(ordering.in_order(self._view, _names(columns) or ["duration"], reverse=bool(reverse)))

    def unique(self, *columns: str) -> "Corpus":
        """The first of all rows that are equal in these columns, or in their id. Rows without a value all stay."""
        return Corpus(ordering.without_repeats(self._view, _names(columns) or ["id"]))

    def balance(
        self,
        column: str,
        weights: Mapping[Any, float] | None = None,
        *,
        temperature: float | None = None,
        by: str = "seconds",
        until: str | None = None,
        hours: float | None = None,
    ) -> "Corpus":
        """A mixture with a source for each value of a column, such as "language". By default all get equal shares.

        With a `temperature`, shares are the sizes to the power of 1 / temperature. All options are as for
        `wavefeed.mix`. The rows come grouped by their values, and their columns stay as they are.
        """
        return Corpus(balanced(self._view, column, weights, by=by, temperature=temperature, until=until, hours=hours))

    @with_hints({"min_duration": "Use min_seconds=.", "max_duration": "Use max_seconds=."})
    def filter(
        self,
        keep: Callable[[Row], object] | pc.Expression | None = None,
        /,
        *,
        min_seconds: float | None = None,
        max_seconds: float | None = None,
        min_chars: int | None = None,
        max_chars: int | None = None,
    ) -> "Corpus":
        """The rows that pass `keep`, and whose duration and length of text lie within the limits, both included.

        `keep` is a function of a row, or an Arrow expression such as `pyarrow.compute.field("snr") > 20`.
        """
        within_seconds = _range("seconds", min_seconds, max_seconds)
        within_chars = _range("chars", min_chars, max_chars)
        view = self._view
        if isinstance(keep, pc.Expression):
            if any("duration" in predicates.read_by(keep, table).values() for table in view.tables):
                view = _without_unreadable(view)
                view.probe(keep_faults=False)
            view = view.where(view.gathered(partial(predicates.matching, keep), bool))
        elif callable(keep):
            view = view.where(np.fromiter(view.each(lambda row: bool(keep(row))), bool))
        elif keep is not None:
            raise SettingError(
                f"filter takes a function of a row, an Arrow expression or limits by name, not {keep!r}."
            )
        if within_chars:
            if "text" not in view.tables[0].columns:
                raise SettingError("the corpus has no text to measure. Name its column with columns={'text': NAME}.")
            chars = view.gathered(predicates.text_lengths, np.int64)
            view = view.where((within_chars[0] <= chars) & (chars <= within_chars[1]))
        if within_seconds:
            view = lasting(_without_unreadable(view), *within_seconds)
        return Corpus(view)

    def select(self, rows: Iterable[int] | Iterable[str] | Iterable[bool]) -> "Corpus":
        """The rows at these places or with these ids, in the order given, or those for which a mask is true."""
        # A set's order differs between processes.
        if not isinstance(rows, Iterable) or isinstance(rows, str | set | frozenset):
            raise SettingError("select takes a list of places, of ids, or of True and False for each row.")
        given = rows if isinstance(rows, np.ndarray) else list(rows)
        if len(given) and all(isinstance(key, str) for key in given):
            places = places_of(self._view, list(map(str, given)))
        else:
            places = checked_places(np.asarray(given), len(self))
        return Corpus(self._view.at(places))

    def split(self, shares: Iterable[float], *, seed: int = 0, apart: str | None = None) -> tuple["Corpus", ...]:
        """The rows in random parts of these relative sizes, each in this corpus's order.

        With `apart="speaker"`, rows that have the same speaker stay together, so the sizes are approximate.
        """
        shares = checked_shares(shares)
        seed = whole_number("seed", seed, least=0)
        if apart is None:
            parts = parts_of(np.arange(len(self)), shares, seed, "rows")
        else:
            parts = parts_of(groups_by(self._view, apart), shares, seed, f"values of {apart!r}")
        return tuple(Corpus(self._view.where(parts == part)) for part in range(len(shares)))

    def with_columns(self, /, **columns: Any) -> "Corpus":
        """The same rows with columns added or replaced. Each is a constant, an Arrow expression or a function of a row.

        Expressions and functions see the row as it is here. An expression, such as `pc.utf8_lower(pc.field("text"))`,
        is computed now and is much the faster. A function is called whenever its column is read, in workers too, so
        it must always give the same value. Those for `id`, `audio`, `start`, `end`, `duration`, `channel`, `messages`
        and a `source` that picks the root are called now. `text=None` leaves the corpus without transcripts.
        """
        return Corpus(derive.with_columns(self._view, columns))

    def join(self, table: Any, *, on: str = "id", missing: str = "raise") -> "Corpus":
        """The same rows with the columns of `table`, matched by the text of the column `on`. Ids are not replaced.

        Args:
            table: A manifest's path, a corpus, a dict of columns, a list of dicts, a pandas frame, an Arrow table or
                a Hugging Face dataset. Its columns replace those of the same name. Those of a manifest or a
                corpus keep their own root. It may also be `wavefeed.Results`, or what they gather: each key of a
                result is then a column, or else the result is the column `result`.
            on: The column that both have. No two rows of `table` may share a value.
            missing: For a row that `table` lacks: "raise", or "keep" it as it is, with None in new columns.
        """
        one_of("missing", missing, ("raise", "keep"))
        if isinstance(table, str | os.PathLike):
            table = view_of_source(table, Options())
        elif isinstance(table, Corpus):
            table = table._view
        return Corpus(joined(self._view, table, on, keep_unmatched=missing == "keep"))

    def segments(self, *, frame_rates: Mapping[str, float] | None = None, whole: Iterable[str] = ()) -> "Corpus":
        """A row for each of the rows' `segments`, with its text and speaker. Rows that are segments already stay.

        Like `windows` and `chunks`, it decodes nothing, and a warning counts whatever it leaves out. A row's other
        clips and its lists of timed things are cut with it.

        Args:
            frame_rates: The frames a second of each column of frame labels, as in {"km": 50}. They are cut too.
            whole: Columns that are not to be cut, such as a clip of the speaker's voice.
        """
        view = _without_unreadable(self._view)
        return Corpus(views.segments(view, InStep.checked(view, frame_rates, whole)))

    def windows(
        self,
        seconds: float,
        *,
        max_gap: float | None = None,
        apart: str | None = None,
        no_speech: float = 0.0,
        frame_rates: Mapping[str, float] | None = None,
        whole: Iterable[str] = (),
    ) -> "Corpus":
        """Rows of as many whole neighbouring segments as fit, with their `text`, `segments` and `previous_text`.

        The segments are those that each row lists, or else the rows themselves, as in a Kaldi folder.

        Args:
            seconds: The most from a window's first start to its last end.
            max_gap: The longest pause between two segments of one window, in seconds.
            apart: "speaker", or another key of the segments. Those that differ in it share no window.
            no_speech: The share to keep of the stretches between windows, as rows with no segments and empty text.
            frame_rates, whole: As for `segments`.
        """
        windowing = Windowing.checked(seconds, max_gap, apart, no_speech)
        view = _without_unreadable(self._view)
        return Corpus(views.windows(view, windowing, InStep.checked(view, frame_rates, whole)))

    def chunks(
        self,
        seconds: float,
        *,
        hop: float | None = None,
        random: bool = False,
        min_seconds: float = 0.1,
        min_lufs: float | None = None,
        frame_rates: Mapping[str, float] | None = None,
        whole: Iterable[str] = (),
    ) -> "Corpus":
        """Rows of one length, in proportion to each recording's. They have no `text`, which cannot be cut.

        A recording that is shorter than a chunk gives one shorter row, and so does the end of a longer one.

        Args:
            hop: The seconds from one start to the next; with `random`, on average. By default `seconds`.
            random: A loader draws each start anew in every epoch. Only a short recording then gives a shorter row.
            min_seconds: Shorter rows are left out. Make it `seconds` for rows of just one length.
            min_lufs: With `random`, up to 8 starts are tried, until a chunk is this loud. -40 avoids silence.
            frame_rates, whole: As for `segments`. Chunks start where frames do.
        """
        chunking = Chunking.checked(seconds, hop, min_seconds, random, min_lufs)
        view = _without_unreadable(self._view)
        return Corpus(views.chunks(view, chunking, InStep.checked(view, frame_rates, whole)))

    def __len__(self) -> int:
        return len(self._view)

    @overload
    def __getitem__(self, place: SupportsIndex | str) -> Row: ...
    @overload
    def __getitem__(self, place: slice | list[Any]) -> "Corpus": ...
    def __getitem__(self, place: SupportsIndex | str | slice | list[Any]) -> "Row | Corpus":
        if isinstance(place, slice):
            return Corpus(self._view.at(np.arange(*place.indices(len(self)))))
        if isinstance(place, str):
            return self._view.row(place_of_id(self._view, place))
        if isinstance(place, list) or np.ndim(place) == 1:  # type: ignore[arg-type]
            return self.select(place)  # type: ignore[arg-type]
        if not hasattr(place, "__index__"):
            raise UnknownOption(f"index a corpus with a place, an id, a slice or a list, not {type(place).__name__}.")
        place = operator.index(place)
        if not -len(self) <= place < len(self):
            raise IndexError(f"there is no row {place} in a corpus of {len(self):,}.")
        return self._view.row(place % len(self))

    def __iter__(self) -> Iterator[Row]:
        return map(self._view.row, range(len(self)))

    def __contains__(self, row: object) -> bool:
        """Whether it has a row with this id, or one that equals this row."""
        return bool(len(places_with_id(self._view, row))) if isinstance(row, str) else any(own == row for own in self)

    def __add__(self, other: "Corpus") -> "Corpus":
        return Corpus(concatenated(self._view, other._view)) if isinstance(other, Corpus) else NotImplemented

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            hint = f" {_FIRST_GUESSES[name]}" if name in _FIRST_GUESSES else ""
            raise AttributeError(f"'Corpus' object has no attribute {name!r}.{hint}", name=name, obj=self)

    def _repr_html_(self) -> str:
        view = self._view
        shown = [*range(len(view))[:_SHOWN_ROWS], *range(len(view))[_SHOWN_ROWS:][-_SHOWN_ROWS:]]
        rows = {place: cells_of(view.row(place)) for place in shown}
        sources = [(source.name, len(source.places)) for source in view.sources()] if view.mixture else []
        return notebook.corpus_page(view.name, view.known_durations(), rows, sources)

    def __repr__(self) -> str:
        view = self._view
        seconds = view.stated_durations()
        hours = "" if seconds is None else f" ({seconds.sum() / 3600:,.2f} hours)"
        mixed = "" if view.mixture is None else f", mixed by {view.mixture.by}"
        return f"<Corpus {view.name}{mixed}: {len(self):,} rows{hours} of {', '.join(self.columns)}>"


def view_of(corpus: Corpus) -> View:
    """The view behind a corpus. The rest of wavefeed works on that, so that `Corpus` need export little."""
    return corpus._view


def _names(given: Iterable[Any]) -> list[str]:
    """Names that are given one by one, or as a list."""
    return [name for own in given for name in ([own] if isinstance(own, str) or not isinstance(own, Iterable) else own)]


def _without_unreadable(view: View) -> View:
    """Leave out the rows that have no duration, if their manifests were opened with on_error="skip"."""
    if not any(table.summary.skips and not table.durations.all_stated for table in view.tables):
        return view
    may_skip = view.gathered(lambda table, numbers: table.summary.skips, bool)
    faults = view.where(may_skip).probe(keep_faults=True)
    if not faults:
        return view
    warn(f"Left out the rows whose audio has no duration, such as {Faults(faults)}")
    return view.where(~np.isin(view.numbers(), list(faults)))


def _range(unit: str, least: float | None, most: float | None) -> tuple[float, float] | None:
    """The two limits, checked, or None if there is neither."""
    if least is None and most is None:
        return None
    low = 0.0 if least is None else real_number(f"min_{unit}", least, least=0)
    high = np.inf if most is None else real_number(f"max_{unit}", most, least=0)
    if low > high:
        raise SettingError(f"min_{unit}={low:g} is more than max_{unit}={high:g}.")
    return low, high
