"""A corpus: some rows of some tables, in some order."""

import copy
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.columns import filters, ordering, reading, select
from wavefeed.columns.combining import balanced, concatenated
from wavefeed.columns.join import joined
from wavefeed.columns.split import split
from wavefeed.columns.with_columns import with_columns
from wavefeed.errors import SettingError, fit_to_show, one_of, real_number, says_skip
from wavefeed.export.in_memory import as_frame
from wavefeed.export.save import save
from wavefeed.export.standalone import absolute
from wavefeed.hints import UnknownOption, with_hints
from wavefeed.leaks.without import without_leaks
from wavefeed.opening.sources import Options, view_of_source
from wavefeed.tables import notebook, prepared
from wavefeed.tables.column import Seconds
from wavefeed.tables.row import Row
from wavefeed.tables.sizes import sizes_of
from wavefeed.tables.view import View
from wavefeed.timeline.chunks import Chunking
from wavefeed.timeline.concatenating import concatenated_rows
from wavefeed.timeline.cutting import Cutting
from wavefeed.timeline.windows import Windowing

_Value = TypeVar("_Value")
_SHOWN_ROWS = 5  # from each end
_SOURCE_KEYS = ("name", "rows", "hours", "epoch_rows", "epoch_hours", "repeats")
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

    Index it with a position or an id for a row, or slice it for a smaller corpus. `a + b` has the rows of both. Slices,
    filters and splits copy none of the file.
    """

    def __init__(self, view: View) -> None:
        self.view = view

    @property
    def columns(self) -> tuple[str, ...]:
        """The names that each row answers to."""
        return self.view.columns

    @property
    def durations(self) -> Seconds:
        """Each row's duration in seconds. Those that the manifest lacks are probed the first time, and kept."""
        return self.view.durations()

    @property
    def sources(self) -> list[dict[str, Any]]:
        """For each source of a mixture, its `name`, `rows` and `hours`, what an epoch takes of it as `epoch_rows` and
        `epoch_hours`, and their ratio as `repeats`. Any other corpus is its own one source. A mixture by tokens has
        no epoch, so its last three are None."""
        seconds = np.nan_to_num(self.view.readable_durations())
        has_epochs = not (self.view.mixture and self.view.mixture.weighs("tokens"))
        quotas = self.view.quotas(seconds) if has_epochs else None
        report = []
        for index, (name, _, positions) in enumerate(self.view.sources()):
            hours = float(seconds[positions].sum()) / 3600
            repeats = quotas[index].rows / max(1, len(positions)) if quotas else 0
            epoch = [quotas[index].rows, hours * repeats, repeats] if quotas else [None] * 3
            report.append(dict(zip(_SOURCE_KEYS, [name, len(positions), hours, *epoch], strict=True)))
        return report

    @property
    def prepared(self) -> dict[str, dict[str, Any]]:
        """For each column that `wavefeed.prepare` made alike in all rows, what it recorded, such as a codec's rate."""
        columns = dict.fromkeys(column for table in self.view.tables for column in table.prepared)
        kinds = {column: prepared.kinds_of(self.view, column) for column in columns}
        return copy.deepcopy({column: facts[0] for column, facts in kinds.items() if len(facts) == 1 and facts[0]})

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
        return sizes_of(self.view, read, size, key)

    def column(self, name: str) -> pa.ChunkedArray:
        """One column's values in the rows' order, as an Arrow array. Its `to_pylist` and `to_numpy` convert it."""
        return reading.as_arrow(reading.probed_values(self.view, name), name)

    def arrays(self, column: str) -> NDArray[Any]:
        """Return a column's arrays as one, shaped (rows, ...). All rows must have the same shape, as embeddings do."""
        return reading.stacked_arrays(self.view, column)

    def counts(self, column: str) -> dict[Any, dict[str, float]]:
        """The `rows` and `hours` that have each value of a column, or each label in its lists, the most hours first."""
        return reading.counts_of(self.view, column)

    def to_pandas(self, columns: Iterable[str] | None = None) -> Any:
        """Return a pandas frame of these columns, or of all.

        A frame of all columns opens again as the same corpus. For this it also has the `wavefeed:` columns that `save`
        writes, and absolute paths if the rows have several roots.
        """
        return as_frame(self.view, None if columns is None else _names([columns]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rows as a .jsonl or .parquet manifest with absolute paths, which opens from anywhere as they are.

        The manifest keeps a mixture's weights, the facts about prepared arrays, and how rows were cut. No audio is
        copied, unless it was given as bytes. `wavefeed.pack` stores the audio too.
        """
        save(self.view, path)

    def sort(self, *columns: str, reverse: bool = False) -> "Corpus":
        """The rows by these columns, or by duration. Equal ones keep their order, and those without a value go last."""
        return Corpus(ordering.in_order(self.view, _names(columns) or ["duration"], reverse=bool(reverse)))

    def unique(self, *columns: str) -> "Corpus":
        """The first of all rows that are equal in these columns, or in their id. Rows without a value all stay."""
        return Corpus(ordering.without_repeats(self.view, _names(columns) or ["id"]))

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

        With a `temperature`, shares are the sizes to the power of 1 / temperature. By default an epoch is as large
        as the corpus, in the unit `by`. The other options are as for `wavefeed.mix`. The rows come grouped by their
        values, and their columns stay as they are. In a column of lists, each label divides its share among its rows,
        and a row gets the sum from all its labels.
        """
        return Corpus(balanced(self.view, column, weights, by=by, temperature=temperature, until=until, hours=hours))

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
        view = self.view
        if isinstance(keep, pc.Expression):
            view = filters.matching(view, keep)
        elif callable(keep):
            view = view.where(np.fromiter(view.each(lambda row: bool(keep(row))), bool))
        elif keep is not None:
            raise SettingError(
                f"filter takes a function of a row, an Arrow expression or limits by name, not {keep!r}."
            )
        if within_chars:
            if "text" not in view.tables[0].columns:
                raise SettingError("the corpus has no text to measure. Name its column with columns={'text': NAME}.")
            chars = filters.text_lengths(view)
            view = view.where((within_chars[0] <= chars) & (chars <= within_chars[1]))
        if within_seconds:
            view = filters.lasting(filters.without_unreadable(view), *within_seconds)
        return Corpus(view)

    def select(self, rows: Iterable[int] | Iterable[str] | Iterable[bool]) -> "Corpus":
        """The rows at these positions or with these ids, in the order given, or those for which a mask is true."""
        # A set's order differs between processes.
        if not isinstance(rows, Iterable) or isinstance(rows, str | set | frozenset):
            raise SettingError("select takes a list of positions, of ids, or of True and False for each row.")
        given = rows if isinstance(rows, np.ndarray) else list(rows)
        if len(given) and all(isinstance(key, str) for key in given):
            positions = select.positions_of_ids(self.view, list(map(str, given)))
        else:
            positions = select.checked_positions(np.asarray(given), len(self))
        return Corpus(self.view.at(positions))

    def split(self, shares: Iterable[float], *, seed: int = 0, apart: str | None = None) -> tuple["Corpus", ...]:
        """The rows in random parts of these relative sizes, each in this corpus's order.

        Rows that share audio stay in one part: rows of the same file, and overlapping time spans. So do rows with the
        same value of `apart`, such as "speaker". The sizes are then approximate.
        """
        return tuple(map(Corpus, split(self.view, shares, seed, apart)))

    def without(self, test: "Corpus", *, by: str | None = None) -> "Corpus":
        """Return the rows that share neither audio nor text with a test set, and log how many were dropped, by cause.

        Shared audio is an overlapping time span of the same file, or of a copy. Shared text is an equal sentence or a
        run of ten words, in `text` or in `segments`, apart from case and punctuation.

        Args:
            test: The corpus that the rows must not leak from.
            by: "audio" or "text", to compare only that. Use "audio" where all speakers read the same sentences.
        """
        if not isinstance(test, Corpus):
            raise SettingError(f"without takes a corpus, as wavefeed.open gives it, not {type(test).__name__}.")
        if by is not None:
            one_of("by", by, ("audio", "text"))
        return Corpus(without_leaks(self.view, test.view, by))

    def with_columns(self, /, **columns: Any) -> "Corpus":
        """The same rows with columns added or replaced. Each is a constant, an Arrow expression or a function of a row.

        Expressions and functions see the row as it is here. An expression, such as `pc.utf8_lower(pc.field("text"))`,
        is computed now and is much the faster. A function is called whenever its column is read, in workers too, so
        it must always give the same value. Those for `id`, `audio`, `start`, `end`, `duration`, `channel`, `messages`
        and a `source` that picks the root are called now. `text=None` leaves the corpus without transcripts.
        """
        return Corpus(with_columns(self.view, columns))

    def join(self, table: Any, *, on: str = "id", missing: str = "raise") -> "Corpus":
        """The same rows with the columns of `table`, matched by the text of the column `on`. Ids are not replaced.

        Args:
            table: A manifest's path, a corpus, a dict of columns, a list of dicts, a pandas frame, an Arrow table or
                a Hugging Face dataset. Its columns replace those of the same name. Those of a manifest or a
                corpus keep their own root. It may also be `wavefeed.Results`, or what they gather: each key of a
                result is then a column, or else the result is the column `result`.
            on: The column that both have. No two rows of `table` may share a value.
            missing: For a row that `table` lacks: "raise", "drop" it, or "keep" it, with None in new columns.
        """
        one_of("missing", missing, ("raise", "keep", "drop"))
        if isinstance(table, str | os.PathLike):
            table = view_of_source(table, Options())
        elif isinstance(table, Corpus):
            table = table.view
        return Corpus(joined(self.view, table, on, missing))

    def segments(
        self, *, on_error: str | None = None, frame_rates: Mapping[str, float] | None = None, whole: Iterable[str] = ()
    ) -> "Corpus":
        """A row for each of the rows' `segments`, with its text and speaker. Rows that are segments already stay.

        Like `windows` and `chunks`, it decodes nothing, and a warning counts whatever it drops. A row's other
        clips, its lists of timed things and its frame labels are cut with it.

        Args:
            on_error: For a row without segments, or a segment outside its row: "raise" an error, or "skip" it. By
                default as the corpus was opened.
            frame_rates: The frames a second of each column of frame labels, as in {"km": 50}, where their lengths
                do not make that evident.
            whole: Columns that are not to be cut, such as a clip of the speaker's voice.
        """
        return Corpus(
            Cutting(filters.without_unreadable(self.view), frame_rates, whole).segments(skip=says_skip(on_error))
        )

    def windows(
        self,
        seconds: float,
        *,
        max_gap: float | None = None,
        apart: str | None = None,
        no_speech: float = 0.0,
        on_error: str | None = None,
        frame_rates: Mapping[str, float] | None = None,
        whole: Iterable[str] = (),
    ) -> "Corpus":
        """Rows of as many whole neighbouring segments as fit, with their `text`, `segments` and `previous_text`.

        The segments are those that each row lists, or else the rows themselves, as in a Kaldi folder.

        Args:
            seconds: The most from a window's first start to its last end.
            max_gap: The longest pause between two segments of one window, in seconds.
            apart: "speaker", or another key of the segments. Those that differ in it share no window.
            no_speech: The fraction to keep of the pauses between windows, as rows with no segments and empty text.
            on_error: As for `segments`, and also for a segment that fits in no window.
            frame_rates, whole: As for `segments`.
        """
        windowing = Windowing.checked(seconds, max_gap, apart, no_speech)
        cutting = Cutting(filters.without_unreadable(self.view), frame_rates, whole)
        return Corpus(cutting.windows(windowing, skip=says_skip(on_error)))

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
            random: A loader chooses each start again in every epoch. Only a short recording then gives a shorter row.
            min_seconds: Shorter rows are dropped. Make it `seconds` for rows of just one length.
            min_lufs: With `random`, up to 8 starts are tried, until a chunk is this loud. -40 avoids silence.
            frame_rates, whole: As for `segments`. Chunks start where frames do.
        """
        chunking = Chunking.checked(seconds, hop, min_seconds, random, min_lufs)
        return Corpus(Cutting(filters.without_unreadable(self.view), frame_rates, whole).chunks(chunking))

    def concatenate(self, seconds: float, *, by: str | None = None) -> "Corpus":
        """Return rows that join consecutive short rows end to end, as `tracks`. No audio is decoded.

        Each new row has their joined `text`, a timed segment for each in `segments`, and the other values that they
        agree on. Rows of different sources, languages or splits are never joined.

        Args:
            seconds: The maximum duration of a joined row. A row that is longer stays alone.
            by: A column, such as "speaker". Only rows with the same value are joined.
        """
        seconds = real_number("seconds", seconds, above=0)
        return Corpus(concatenated_rows(filters.without_unreadable(self.view), seconds, by, absolute))

    def __len__(self) -> int:
        return len(self.view)

    @overload
    def __getitem__(self, position: SupportsIndex | str) -> Row: ...
    @overload
    def __getitem__(self, position: slice | list[Any]) -> "Corpus": ...
    def __getitem__(self, position: SupportsIndex | str | slice | list[Any]) -> "Row | Corpus":
        if isinstance(position, slice):
            return Corpus(self.view.at(np.arange(*position.indices(len(self)))))
        if isinstance(position, str):
            return self.view.row(select.position_of_id(self.view, position))
        if isinstance(position, list) or np.ndim(position) == 1:  # type: ignore[arg-type]
            return self.select(position)  # type: ignore[arg-type]
        if not hasattr(position, "__index__"):
            raise UnknownOption(
                f"index a corpus with a position, an id, a slice or a list, not {type(position).__name__}."
            )
        position = operator.index(position)
        if not -len(self) <= position < len(self):
            raise IndexError(f"there is no row {position} in a corpus of {len(self):,}.")
        return self.view.row(position % len(self))

    def __iter__(self) -> Iterator[Row]:
        return self.view.rows()

    def __contains__(self, row: object) -> bool:
        """Whether it has a row with this id, or one that equals this row."""
        return (
            bool(len(select.positions_with_id(self.view, row)))
            if isinstance(row, str)
            else any(one == row for one in self)
        )

    def __add__(self, other: "Corpus") -> "Corpus":
        return Corpus(concatenated(self.view, other.view)) if isinstance(other, Corpus) else NotImplemented

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            hint = f" {_FIRST_GUESSES[name]}" if name in _FIRST_GUESSES else ""
            raise AttributeError(f"'Corpus' object has no attribute {name!r}.{hint}", name=name, obj=self)

    def _repr_html_(self) -> str:
        view = self.view
        shown = [*range(len(view))[:_SHOWN_ROWS], *range(len(view))[_SHOWN_ROWS:][-_SHOWN_ROWS:]]
        rows = {position: view.row(position).cells() for position in shown}
        sources = [(source.name, len(source.positions)) for source in view.sources()] if view.mixture else []
        return notebook.corpus_page(view.name, view.floats("duration"), rows, sources)

    def __repr__(self) -> str:
        view = self.view
        seconds = view.stated_durations()
        hours = "" if seconds is None else f" ({seconds.sum() / 3600:,.2f} hours)"
        mixed = "" if view.mixture is None else f", mixed by {view.mixture.by}"
        return fit_to_show(f"<Corpus {view.name}{mixed}: {len(self):,} rows{hours} of {', '.join(self.columns)}>")


def _names(given: Iterable[Any]) -> list[str]:
    """Names that are given one by one, or as a list."""
    return [name for one in given for name in ([one] if isinstance(one, str) or not isinstance(one, Iterable) else one)]


def _range(unit: str, least: float | None, most: float | None) -> tuple[float, float] | None:
    """The two limits, checked, or None if there is neither."""
    if least is None and most is None:
        return None
    low = 0.0 if least is None else real_number(f"min_{unit}", least, least=0)
    high = np.inf if most is None else real_number(f"max_{unit}", most, least=0)
    if low > high:
        raise SettingError(f"min_{unit}={low:g} is more than max_{unit}={high:g}.")
    return low, high
