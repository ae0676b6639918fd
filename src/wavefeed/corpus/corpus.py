"""`Corpus`: the public table of rows, with all operations on it."""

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
from wavefeed.errors import SettingError, one_of, printable, real_number, says_skip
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
from wavefeed.timeline.chunks import ChunkSettings
from wavefeed.timeline.concatenating import concatenated_rows
from wavefeed.timeline.cutting import Cutter
from wavefeed.timeline.windows import WindowSettings

_Value = TypeVar("_Value")
_SHOWN_ROWS = 5  # from each end
_SOURCE_KEYS = ("name", "rows", "hours", "epoch_rows", "epoch_hours", "repeats")
_HINTS_FOR_MISSING_METHODS = {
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
    """An immutable table of rows, usually one row for each utterance. Get one from `wavefeed.open` or `wavefeed.mix`.

    The table is stored in a memory-mapped file. Operations return a new corpus and never change the manifest. Slicing,
    filtering, selecting, sorting and splitting do not copy the table.

    - `corpus[3]` and `corpus["utt-3"]` return a `Row`, by position or by id. Finding an id scans all ids, so use
      `select` for many ids.
    - `corpus[:10]` and `corpus[[2, 0]]` return a smaller corpus.
    - `a + b` has the rows of both, and each row keeps its root. Adding a mixture that has weights raises an error: use
      `wavefeed.mix` to keep the weights.
    - `"utt-3" in corpus` tells whether a row has this id.

    `column`, `counts` and `to_pandas` work on whole columns, so they take seconds on ten million rows. In a notebook, a
    corpus is shown as a table with its statistics.

    Examples:
        >>> corpus = wf.open("demo/manifest.jsonl")
        >>> len(corpus), corpus.columns
        (96, ('id', 'audio', 'text', 'duration', 'speaker'))
        >>> corpus["demo-03"]["text"]
        'the baker waited'
        >>> len(corpus[:10] + corpus[-5:])
        15
    """

    def __init__(self, view: View) -> None:
        self.view = view

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns, which are the keys of each row."""
        return self.view.columns

    @property
    def durations(self) -> Seconds:
        """The duration of each row in seconds, as a NumPy array.

        Durations that the manifest lacks are read from the audio files' headers the first time, and are then cached.
        """
        return self.view.durations()

    @property
    def sources(self) -> list[dict[str, Any]]:
        """The statistics of each source of a mixture, as one dict for each source.

        | Key | Meaning |
        | --- | --- |
        | `name` | The name of the source |
        | `rows`, `hours` | The size of the source |
        | `epoch_rows`, `epoch_hours` | How much of the source one epoch uses, including repeats |
        | `repeats` | `epoch_rows` divided by `rows` |

        A corpus that is not a mixture has one source. A mixture by tokens has no epochs, so its `epoch_rows`,
        `epoch_hours` and `repeats` are None.
        """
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
        """The metadata that `wavefeed.prepare` recorded for each prepared column, such as a codec's frame rate.

        A column is listed only if it was prepared in the same way for all rows.
        """
        columns = dict.fromkeys(column for table in self.view.tables for column in table.prepared)
        distinct = {column: prepared.distinct_facts(self.view, column) for column in columns}
        return copy.deepcopy({column: facts[0] for column, facts in distinct.items() if len(facts) == 1 and facts[0]})

    def measure(
        self, read: Callable[[Row], _Value], size: Callable[[_Value], float], /, *, key: object
    ) -> NDArray[np.float64]:
        """Compute a size for each row, such as its number of tokens, and cache the result.

        The size of a row is `size(read(row))`. The sizes are computed once, in parallel. Later calls read them from the
        cache.

        Args:
            read: A function that takes a row and returns everything that its size depends on. It may return texts,
                numbers or clips, or lists of those. Keep it fast: if the corpus has a column that a function computes,
                `read` runs on every row in every call.
            size: A function that takes the result of `read` and returns a finite number. It may run in worker
                processes.
            key: The cache key for the two functions. Change it whenever they change. It may be a text, a number, or a
                list of those.

        Returns:
            A float64 array with one size for each row.

        Examples:
            >>> corpus = wf.open("demo/manifest.jsonl")
            >>> words = corpus.measure(lambda row: row["text"], lambda text: len(text.split()), key="words, version 1")
            >>> words[:4].tolist()
            [13.0, 8.0, ..., 3.0]
        """
        return sizes_of(self.view, read, size, key)

    def column(self, name: str) -> pa.ChunkedArray:
        """Return the values of one column as an Arrow array, in the order of the rows.

        Args:
            name: The name of the column.

        Returns:
            An Arrow chunked array. Convert it with its `to_pylist` or `to_numpy` method.
        """
        return reading.as_arrow(reading.probed_values(self.view, name), name)

    def arrays(self, column: str) -> NDArray[Any]:
        """Read a column's array from every row, and stack them into one array shaped (rows, ...).

        Args:
            column: A column that `Row.array` can read. Its arrays must have the same shape in all rows, as embeddings
                do.
        """
        return reading.stacked_arrays(self.view, column)

    def counts(self, column: str) -> dict[Any, dict[str, float]]:
        """Count the rows and the hours of audio for each value of a column.

        Args:
            column: The column to count, such as "speaker". In a column of lists, a row counts once for each of its
                labels.

        Returns:
            A dict from each value to `{"rows": ..., "hours": ...}`, with the most hours first. A row whose audio cannot
                be read counts as a row of 0 hours.
        """
        return reading.counts_of(self.view, column)

    def to_pandas(self, columns: Iterable[str] | None = None) -> Any:
        """Return the rows as a pandas data frame. This needs pandas.

        `wavefeed.open` opens a frame of all columns as the same corpus. For this purpose, that frame also has the
        `wavefeed:` columns that `save` writes, and its paths are absolute if the rows have several roots.

        Args:
            columns: The names of the columns to include. By default all columns.
        """
        return as_frame(self.view, None if columns is None else _names([columns]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rows to a JSON Lines or Parquet manifest, which opens from any folder as the same rows.

        Paths are written as absolute paths, and signed URLs are written in full. Audio is not copied, with one
        exception: audio that was given as bytes goes into the folder `NAME-files` beside the manifest `NAME.jsonl`. To
        store the audio too, or to record which rows share a shard, use `wavefeed.pack`.

        - The manifest keeps a mixture's weights, the metadata of prepared arrays, and how rows were cut. These are
          stored in columns whose names begin with `wavefeed:`, which a corpus does not list.
        - An ordinary column that would gain a role when the manifest is opened is saved as `original_NAME`. An example
          is `target` in a corpus without text.
        - In Parquet, nested values are stored as JSON text. The file's metadata lists those columns under
          `wavefeed:saved`, with the format's version, 2.

        Args:
            path: The local file to write, ending in `.jsonl` or `.parquet`. Its folder must exist. An existing file is
                replaced, unless the corpus was read from it.

        Raises:
            Error: If the corpus was read from `path`, has no rows, or consists of random chunks.

        Examples:
            >>> wf.open("demo/manifest.jsonl").filter(max_seconds=2).save("short.jsonl")
            >>> wf.open("short.jsonl")
            <Corpus short.jsonl: 29 rows (0.01 hours) of id, audio, text, duration, speaker>
        """
        save(self.view, path)

    def sort(self, *columns: str, reverse: bool = False) -> "Corpus":
        """Return the rows sorted by one or more columns.

        The sort is stable: equal rows keep their order. Rows without a value go last.

        Args:
            *columns: The columns of texts or numbers to sort by, the most significant first. By default "duration".
            reverse: Whether to sort in descending order.
        """
        return Corpus(ordering.sorted_rows(self.view, _names(columns) or ["duration"], reverse=bool(reverse)))

    def unique(self, *columns: str) -> "Corpus":
        """Return the corpus without duplicates. Of rows that are equal in the given columns, the first is kept.

        A row that has no value in any of the columns is always kept. For rows that are segments of longer files, use
        `unique("audio", "start")`.

        Args:
            *columns: The columns to compare. By default "id". The paths in "audio" are compared together with their
                roots.
        """
        return Corpus(ordering.unique_rows(self.view, _names(columns) or ["id"]))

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
        """Return a mixture that has one source for each value of a column, such as "language".

        By default all values get equal weights, and an epoch is as large as the corpus, so the rows of rare values
        repeat. With `temperature`, this is the temperature sampling that multilingual models use. The rows of the
        result are grouped by value, and their columns do not change. `sources` shows how much of each source an epoch
        uses.

        In a column of lists, such as AudioSet's `labels`, each label divides its weight among its rows, and a row gets
        the sum from all its labels. Rows with similar sums form one source.

        Args:
            column: The column whose values become the sources. Every row needs a value, and there may be up to 10,000
                distinct values.
            weights: The weight of each value, in any scale. Give a dict with all values, such as `{"en": 2, "de": 1}`.
                A value of weight 0 is never used. By default the weights are equal or, with `temperature`, they are the
                sizes of the sources.
            temperature: Raises each weight to the power of 1 / temperature. Values above 1 make the weights more even.
            by: The unit that the weights apply to: "seconds" of audio, "rows" or "tokens". Weights by tokens need a
                loader with `steps=`, and a column that does not hold lists.
            until: When an epoch ends: when the "first" source is used up, or when "all" are. By default an epoch is as
                large as the corpus, in the unit `by`.
            hours: The length of an epoch in hours. It cannot be used together with `until`.

        Raises:
            Error: If the corpus is already a mixture with weights. Balance its sources, and then mix them.

        Examples:
            >>> english = wf.open("demo/read.jsonl").with_columns(language="en")
            >>> german = wf.open("demo/calls.jsonl").with_columns(language="de")
            >>> for source in (english + german).balance("language", temperature=3).sources:
            ...     print(source["name"], source["rows"], source["epoch_rows"])
            de 24 43
            en 72 56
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
        """Return the rows that meet a condition, and whose duration and text length are within limits.

        All limits are inclusive. If the corpus was opened with `on_error="skip"`, a filter on durations also drops the
        rows whose duration cannot be read, with a warning.

        Args:
            keep: The condition: an Arrow expression, or a function of a row. An expression such as
                `pyarrow.compute.field("snr") > 20` is far faster than a function. A row for which the expression is
                null is dropped.
            min_seconds: The minimum duration in seconds.
            max_seconds: The maximum duration in seconds.
            min_chars: The minimum number of characters in `text`. A row without text has 0 characters.
            max_chars: The maximum number of characters in `text`.

        Examples:
            >>> import pyarrow.compute as pc
            >>> corpus = wf.open("demo/manifest.jsonl")
            >>> len(corpus.filter(max_seconds=2, min_chars=1))
            29
            >>> len(corpus.filter(pc.field("speaker") == "en-gb"))
            34
        """
        seconds_range = _range("seconds", min_seconds, max_seconds)
        chars_range = _range("chars", min_chars, max_chars)
        view = self.view
        if isinstance(keep, pc.Expression):
            view = filters.matching(view, keep)
        elif callable(keep):
            view = view.where(np.fromiter(view.each(lambda row: bool(keep(row))), bool))
        elif keep is not None:
            raise SettingError(
                f"filter takes a function of a row, an Arrow expression or limits such as max_seconds=30, not {keep!r}."
            )
        if chars_range:
            if "text" not in view.tables[0].columns:
                raise SettingError("the corpus has no text to measure. Name its column with columns={'text': NAME}.")
            chars = filters.text_lengths(view)
            view = view.where((chars_range[0] <= chars) & (chars <= chars_range[1]))
        if seconds_range:
            view = filters.with_duration_between(filters.without_unreadable(view), *seconds_range)
        return Corpus(view)

    def select(self, rows: Iterable[int] | Iterable[str] | Iterable[bool]) -> "Corpus":
        """Return the rows at the given positions or with the given ids, in the order given, or the rows of a mask.

        Args:
            rows: A list of positions, a list of ids, or a mask with True or False for each row. A negative position
                counts from the end. Each id must belong to exactly one row. A set is not accepted, because its order
                differs between processes.
        """
        if not isinstance(rows, Iterable) or isinstance(rows, str | set | frozenset):
            raise SettingError("select takes a list of positions, of ids, or of True and False for each row.")
        given = rows if isinstance(rows, np.ndarray) else list(rows)
        if len(given) and all(isinstance(key, str) for key in given):
            positions = select.positions_of_ids(self.view, list(map(str, given)))
        else:
            positions = select.checked_positions(np.asarray(given), len(self))
        return Corpus(self.view.at(positions))

    def split(self, shares: Iterable[float], *, seed: int = 0, apart: str | None = None) -> tuple["Corpus", ...]:
        """Split the rows randomly into parts, such as a training set and a validation set.

        Rows that share audio stay in one part, such as two captions of one file, or overlapping time spans. The
        exception is a corpus in which all rows name the same whole file, as in a dry run. Keeping rows together makes
        the sizes of the parts approximate.

        Args:
            shares: The relative size of each part, such as `[0.95, 0.05]`. If no rows must stay together, whole numbers
                that add up to `len(corpus)` give parts of exactly those sizes.
            seed: The random seed. The same rows and seed always give the same parts.
            apart: A column, such as "speaker", whose values each go into only one part. Every row needs a value.

        Returns:
            One corpus for each number in `shares`. Each has at least one row, and keeps the order of this corpus.

        Examples:
            >>> train, dev = wf.open("demo/manifest.jsonl").split([0.95, 0.05], seed=0)
            >>> len(train), len(dev)
            (91, 5)
        """
        return tuple(map(Corpus, split(self.view, shares, seed, apart)))

    def without(self, test: "Corpus", *, by: str | None = None) -> "Corpus":
        """Return the rows that share neither audio nor text with a test set.

        The number of dropped rows is logged for each cause. A row is dropped in any of these cases:

        - **It overlaps a test clip in the same file.** The overlap must be on the same channel, and longer than 0.1 s
          or than half of the shorter clip. A packed row counts as the audio that it was copied from, and a conversation
          counts as its clips.
        - **Its file is a copy of a test file**, byte for byte, or with the same samples in another lossless format.
          Lossy re-encodings and excerpts are not found.
        - **It has a test sentence**, in `text` or `segments`. Case, spaces and punctuation are ignored. A sentence
          within a longer text counts only if it has at least five words. A text of one or two words counts only if
          exactly one row on each side has it.
        - **It shares ten consecutive words with a test row.** In scripts without spaces, that is 17 Chinese characters,
          25 kana or 47 letters of Thai.

        The text of conversations is not compared.

        Args:
            test: The test set, as a corpus.
            by: Compare only the "audio" or only the "text". By default both are compared. Use "audio" if all speakers
                read the same sentences. "text" opens no audio file.

        Examples:
            >>> corpus = wf.open("demo/manifest.jsonl")
            >>> len(corpus), len(corpus.without(wf.open("demo/test.jsonl")))
            (96, 93)
        """
        if not isinstance(test, Corpus):
            raise SettingError(
                f"without takes a corpus, not {type(test).__name__}. Open the test set with wavefeed.open."
            )
        if by is not None:
            one_of("by", by, ("audio", "text"))
        return Corpus(without_leaks(self.view, test.view, by))

    def with_columns(self, /, **columns: Any) -> "Corpus":
        """Return the same rows with columns added or replaced. The manifest is not changed.

        Expressions and functions see each row as it was before this call.

        - An Arrow expression is computed once, for all rows, and is much faster than a function.
        - A function runs whenever its column is read, also in workers, so it must be deterministic.
        - Functions for the columns that identify a row or its audio run only once, in this call. These are `id`,
          `audio`, `tracks`, `start`, `end`, `duration`, `channel`, `messages`, and a `source` that picks the root.
          Their values mean what they mean in a manifest.

        New audio or new times empty the arrays of a prepared corpus. If a row from `segments`, `windows` or `chunks`
        gets another start or duration, its id, clips, words and frame labels change with it. A stored row holds only
        its own words and labels, so change the times before `save`.

        A column of paths keeps its root through `join`, `wavefeed.mix`, `wavefeed.pack`, `wavefeed.prepare` and
        `wavefeed.open(corpus)`. A new column that is made from such a column gets the same root.

        Args:
            **columns: The new columns by name. Each is a constant, an Arrow expression or a function of a row.
                `text=None` leaves the corpus without transcripts. For a list with one value for each row, use `join`.

        Examples:
            >>> import pyarrow.compute as pc
            >>> corpus = wf.open("demo/manifest.jsonl").with_columns(
            ...     language="en",
            ...     text=pc.utf8_upper(pc.field("text")),
            ...     words=lambda row: len(row["text"].split()),
            ... )
            >>> corpus[3]["language"], corpus[3]["text"], corpus[3]["words"]
            ('en', 'THE BAKER WAITED', 3)
        """
        return Corpus(with_columns(self.view, columns))

    def join(self, table: Any, *, on: str = "id", missing: str = "raise") -> "Corpus":
        """Return the same rows with the columns of another table, matched by a key. The manifest is not changed.

        The table is read into memory. Its columns replace those of the same name, except `id`. New audio or new times
        have the same effects as in `with_columns`.

        The table may be `wavefeed.Results`, or what its `gather` returns, as for pseudo-labels. Each key of a result
        then becomes a column, and a result that is not a dict becomes the column `result`. Each row gets its own
        result, even if ids repeat.

        Relative paths from a corpus or a manifest keep their root, unless the first of them lead to files only from
        this corpus's root. Relative paths from any other kind of table start from this corpus's root.

        Args:
            table: The table to join. It may be a manifest's path, a corpus, a dict of columns, a list of dicts, a
                pandas frame, an Arrow table, a Hugging Face dataset or `wavefeed.Results`.
            on: The key column, which both sides must have. Keys are compared as text.
            missing: What to do with a row whose key `table` lacks: "raise" an error, "drop" the row, or "keep" it. A
                kept row keeps its old values, and has None in new columns.

        Raises:
            Error: If `table` has a key twice.

        Examples:
            >>> corpus = wf.open("demo/manifest.jsonl").join([{"id": "demo-03", "mood": "patient"}], missing="keep")
            >>> print(corpus["demo-03"]["mood"], corpus["demo-04"]["mood"])
            patient None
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
        """Return one row for each segment of the recordings, with the segment's text and speaker.

        The segments are those in each row's `segments` column. A row that is already a segment stays as it is. A
        segment may end up to 0.5 s after its recording, and is then shortened to fit.

        The following also applies to `windows` and `chunks`:

        - The result is an ordinary corpus. No audio is decoded, and the result is cached. One warning counts everything
          that was dropped, by cause.
        - A new row has the other columns of the row that it was cut from, and has that row's id as `recording`, unless
          the column exists already or the rows were segments already. Its id ends in its time span in the file, as in
          `talk@12.5-15`. The id of a second row with the same span ends in `#2`.
        - A row's other clips are cut with it, exactly to the sample, even if their sample rates differ. Its lists of
          timed items, such as words, are cut too.
        - Frame labels are cut too. They may be lists, arrays, or texts of integers as in `.km` files. Their frame rate
          is found from their lengths in a few rows. If the rate is unclear, an error asks for `frame_rates`.
        - A clip or frame labels of another length than the recording raise an error.
        - Prepared arrays are emptied, unless `frame_rates` or `whole` names them.

        Args:
            on_error: What to do if speech would be lost: "raise" an error, or "skip" it. This applies to a recording
                without segments, and to a segment that ends more than 0.5 s after its recording. By default the setting
                that the corpus was opened with.
            frame_rates: The frames per second of columns of frame labels, as in `{"km": 50}`. It is needed only for
                prepared arrays, and for labels whose rate is unclear from their lengths.
            whole: The columns to keep uncut, such as a sample of the speaker's voice.

        Examples:
            >>> row = wf.open("demo/talks").segments()[0]
            >>> row.id, row["text"]
            ('a.flac@0-3.327', 'a small boat stopped by the old bridge at a quarter to six')
        """
        return Corpus(
            Cutter(filters.without_unreadable(self.view), frame_rates, whole).segments(skip=says_skip(on_error))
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
        """Return rows that each hold as many whole neighbouring segments as fit into `seconds`.

        Each window has its `segments`, their joined `text`, and the text before it as `previous_text`. The segments are
        those that each row lists, or else the rows themselves, as in a Kaldi folder. See `segments` for the ids and the
        other columns of the new rows.

        - A window reaches from the start of its first segment to the end of its last one. Segments that overlap stay
          together.
        - No window holds speech without its text, so no window reaches over a segment that was removed. This is true
          for any earlier step: a filter, a split or a line that was skipped at opening, also after `save` or
          `wavefeed.prepare`.
        - A segment that fits in no window raises an error, because its text would be lost. It may be too long, or
          overlap a removed segment.
        - To change the text, change it in the segments: `talks.segments().with_columns(text=...).windows(30)`.

        Args:
            seconds: The maximum duration of a window in seconds.
            max_gap: The longest pause between two segments of one window, in seconds. By default there is no limit.
            apart: A key of the segments, such as "speaker". Segments that differ in it never share a window.
            no_speech: The fraction of the pauses between windows to keep as rows, from 0 to 1. These rows have no
                segments and an empty text. Only pauses of at least 2 s count, and a pause that is longer than `seconds`
                is cut into several.
            on_error: What to do if speech would be lost: "raise" an error, or "skip" it. This applies to the cases in
                `segments`, and to a segment that fits in no window. By default the setting that the corpus was opened
                with.
            frame_rates: The frames per second of columns of frame labels, as in `{"km": 50}`. See `segments`.
            whole: The columns to keep uncut, such as a sample of the speaker's voice.

        Examples:
            >>> windows = wf.open("demo/talks").windows(30)
            >>> len(windows), bool(windows.durations.max() <= 30)
            (2, True)
            >>> windows[0]["segments"][0]
            {'start': 0.0, 'end': 3.327, 'text': 'a small boat stopped by ...', 'speaker': None}
        """
        windowing = WindowSettings.checked(seconds, max_gap, apart, no_speech)
        cutting = Cutter(filters.without_unreadable(self.view), frame_rates, whole)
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
        """Cut the recordings into rows of one length, at fixed or random starts.

        Chunks have no `text`, because a transcript cannot be cut. They do have the `segments` that they overlap, and a
        segment that a chunk holds only in part is marked `"cut": True`. See `segments` for the ids and the other
        columns of the new rows.

        A recording that is shorter than a chunk gives one shorter row. With fixed starts, so does the end of a longer
        recording. The number of chunks is proportional to a recording's length, so a mixture's weights by seconds apply
        to the audio that the model hears.

        With `random=True`:

        - The loader's plan chooses each start again in every epoch, so resuming is exact. Each of a recording's n
          chunks starts in a different n-th of the recording.
        - Starts are multiples of 20 ms, which is a whole number of samples at the usual sample rates. If the corpus has
          frame labels, chunks start where frames start instead.
        - The time span in a chunk's id begins with `~`.
        - Only a loader can read the chunks. `wavefeed.Plan`, `wavefeed.prepare`, `wavefeed.pack`, `save`, `concatenate`
          and further cutting raise an error.

        Args:
            seconds: The duration of a chunk in seconds. If the corpus has frame labels, it must be a whole number of
                frames, and so must a fixed `hop`.
            hop: The seconds from one start to the next. By default `seconds`. With `random`, this is the average.
            random: Whether to choose the starts randomly in every epoch.
            min_seconds: The minimum duration in seconds. Shorter rows are dropped. Set it to `seconds` to get rows of
                only one length.
            min_lufs: The minimum loudness of a random chunk in LUFS, such as -40 to avoid silence. Up to 8 starts are
                tried, and each try is decoded. If no try is loud enough, the loudest is used. It needs `random=True`.
            frame_rates: The frames per second of columns of frame labels, as in `{"km": 50}`. See `segments`.
            whole: The columns to keep uncut, such as a sample of the speaker's voice.

        Examples:
            >>> talks = wf.open("demo/talks").with_columns(km=lambda row: [7] * round(row.duration * 50))
            >>> chunk = talks.chunks(2)[1]
            >>> chunk.id, chunk.audio(16_000).shape, chunk.array("km").shape
            ('a.flac@2-4', (32000,), (100,))
        """
        chunking = ChunkSettings.checked(seconds, hop, min_seconds, random, min_lufs)
        return Corpus(Cutter(filters.without_unreadable(self.view), frame_rates, whole).chunks(chunking))

    def concatenate(self, seconds: float, *, by: str | None = None) -> "Corpus":
        """Join short rows end to end into longer rows, without decoding any audio.

        Whisper pads every clip to 30 s, and learns no timestamps from single sentences. Joined rows avoid both
        problems: train on them with `wf.tasks.Whisper(processor, timestamps=0.5)`.

        - Rows are joined in the corpus's order. Each row is added to the latest new row that it may be joined with, if
          it fits. To get other neighbours, sort or select the rows first.
        - A new row has its clips as `tracks`, their joined `text` and `translation`, a timed segment for each clip in
          `segments`, and the other values on which its clips agree. Its id is the first clip's id and the number of
          further clips, as in `utt-0+8`.
        - Columns that describe one clip are dropped, and their names are logged. These are other files, prepared
          arrays, frame labels and lists.
        - Rows are never joined across sources or manifests, or if they differ in `language`, `target_language`, `task`,
          `prompt` or `split`. A row with text is never joined to a row without text.

        Args:
            seconds: The maximum duration of a joined row in seconds. A row that is already longer stays alone.
            by: A column, such as "speaker". Only rows with the same value in it are joined.

        Examples:
            >>> joined = wf.open("demo/manifest.jsonl").concatenate(30, by="speaker")
            >>> joined[0].id
            'demo-00+...'
            >>> joined[0]["segments"][1]
            {'start': 3.327, 'end': ..., 'text': ..., 'speaker': 'en-gb+f2'}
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
        """Return whether the corpus has a row with this id, or a row that equals this row."""
        return (
            bool(len(select.positions_with_id(self.view, row)))
            if isinstance(row, str)
            else any(other == row for other in self)
        )

    def __add__(self, other: "Corpus") -> "Corpus":
        return Corpus(concatenated(self.view, other.view)) if isinstance(other, Corpus) else NotImplemented

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            hint = f" {_HINTS_FOR_MISSING_METHODS[name]}" if name in _HINTS_FOR_MISSING_METHODS else ""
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
        return printable(f"<Corpus {view.name}{mixed}: {len(self):,} rows{hours} of {', '.join(self.columns)}>")


def _names(given: Iterable[Any]) -> list[str]:
    """Return one flat list of names that were given one by one or as lists."""
    return [
        name for item in given for name in ([item] if isinstance(item, str) or not isinstance(item, Iterable) else item)
    ]


def _range(unit: str, minimum: float | None, maximum: float | None) -> tuple[float, float] | None:
    """Check the two limits and return them, or None if neither is given."""
    if minimum is None and maximum is None:
        return None
    low = 0.0 if minimum is None else real_number(f"min_{unit}", minimum, minimum=0)
    high = np.inf if maximum is None else real_number(f"max_{unit}", maximum, minimum=0)
    if low > high:
        raise SettingError(f"min_{unit}={low:g} is more than max_{unit}={high:g}. Swap or correct them.")
    return low, high
