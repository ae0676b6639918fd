"""A corpus: some rows of some tables, in some order."""

import copy
import hashlib
import operator
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, SupportsIndex, TypeVar, cast, overload

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.corpus import predicates, prepared
from wavefeed.corpus import select as selecting
from wavefeed.corpus import split as splitting
from wavefeed.corpus.derived import Constant, Derived, locating_columns, store_columns
from wavefeed.corpus.durations import Rows, Seconds
from wavefeed.corpus.join import columns_of, lookups
from wavefeed.corpus.mixture import Mixture, Quota
from wavefeed.corpus.row import Row, blame, cause_of
from wavefeed.corpus.stack import Stack
from wavefeed.corpus.table import Table
from wavefeed.errors import Faults, SettingError, one_of, real_number, whole_number

_Result = TypeVar("_Result")
_Functions = Mapping[str, Callable[[Row], Any]]


@dataclass(eq=False, repr=False)
class Corpus:
    """An immutable table of rows, held in a memory-mapped file. Get one from `wavefeed.open` or `wavefeed.mix`.

    Index it for a row, or slice it for a smaller corpus. Slices, filters and splits copy none of the file.
    """

    _stack: Stack
    _selection: Rows | None = None
    _mixture: Mixture | None = None
    _thorough: bool = False
    """Whether a pass over the rows goes on after a bad one, to raise `Faults` with them all."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The names that each row answers to."""
        return self._stack.columns

    @property
    def durations(self) -> Seconds:
        """Each row's duration in seconds. Those that the manifest lacks are probed the first time, and kept."""
        seconds = self._probed(stop_at_fault=not self._thorough)
        if (unknown := np.isnan(seconds)).any():
            seconds[unknown] = list(self._where(unknown)._each(lambda row: row._table.probe(row._number)))
        return seconds

    @property
    def sources(self) -> list[dict[str, Any]]:
        """For each source of a mixture, its `name`, `rows` and `hours`, what an epoch takes of it as `epoch_rows` and
        `epoch_hours`, and their ratio as `repeats`. Any other corpus is its own one source."""
        seconds, report = np.nan_to_num(self._readable_durations()), []
        for name, places, rows in self._quotas(seconds):
            hours, repeats = float(seconds[places].sum()) / 3600, rows / max(1, len(places))
            own = {"name": name, "rows": len(places), "hours": hours}
            report.append(own | {"epoch_rows": rows, "epoch_hours": hours * repeats, "repeats": repeats})
        return report

    @property
    def prepared(self) -> dict[str, dict[str, Any]]:
        """For each column that `wavefeed.prepare` made alike in all rows, what it recorded, such as a codec's rate."""
        columns = dict.fromkeys(column for table in self._stack.tables for column in table.prepared)
        kinds = {column: prepared.kinds_of(self, column) for column in columns}
        return copy.deepcopy({column: own[0] for column, own in kinds.items() if len(own) == 1 and own[0]})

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
        seconds, chars = _range("seconds", min_seconds, max_seconds), _range("chars", min_chars, max_chars)
        corpus = self
        if isinstance(keep, pc.Expression):
            if any("duration" in predicates.read_by(keep, table).values() for table in self._stack.tables):
                corpus = corpus._without_unreadable()
                corpus.durations  # noqa: B018  # probes them, or names a row that has none
            corpus = corpus._where(corpus._by_table(partial(predicates.matching, keep), bool))
        elif callable(keep):
            corpus = self._where(np.fromiter(self._each(lambda row: bool(keep(row))), bool))
        elif keep is not None:
            raise SettingError(
                f"filter takes a function of a row, an Arrow expression or limits by name, not {keep!r}."
            )
        if chars:
            if "text" not in self.columns:
                raise SettingError("the corpus has no text to measure. Name its column with columns={'text': NAME}.")
            corpus = corpus._where(chars(corpus._by_table(predicates.text_lengths, np.int64)))
        if seconds:
            corpus = corpus._without_unreadable()
            corpus = corpus._where(seconds(corpus.durations))
        return corpus

    def select(self, rows: Iterable[int] | Iterable[str] | Iterable[bool]) -> "Corpus":
        """The rows at these places or with these ids, in the order given, or those for which a mask is true."""
        given = rows if isinstance(rows, np.ndarray) else list(rows) if isinstance(rows, Iterable) else None
        if given is None or isinstance(rows, str | set | frozenset):  # a set's order differs between processes
            raise SettingError("select takes a list of places, of ids, or of True and False for each row.")
        if len(given) and all(isinstance(key, str) for key in given):
            return self._at(selecting.places_of(self._stack, self._numbers(), list(map(str, given))))
        return self._at(selecting.checked_places(np.asarray(given), len(self)))

    def split(self, shares: Iterable[float], *, seed: int = 0, apart: str | None = None) -> tuple["Corpus", ...]:
        """The rows in random parts of these relative sizes, each in this corpus's order.

        With `apart="speaker"`, rows that have the same speaker stay together, so the sizes are approximate.
        """
        shares, seed = splitting.checked_shares(shares), whole_number("seed", seed, least=0)
        groups = np.arange(len(self)) if apart is None else splitting.groups_by(self._stack, self._numbers(), apart)
        parts = splitting.parts_of(groups, shares, seed, "rows" if apart is None else f"values of {apart!r}")
        return tuple(self._where(parts == part) for part in range(len(shares)))

    def with_columns(self, /, **columns: Any) -> "Corpus":
        """The same rows with columns added or replaced. Each is a constant, or a function of a row as it is here.

        A function is called whenever its column is read, in workers too, so it must always give the same value. Those
        for `id`, `audio`, `duration`, `start`, `channel`, `messages` and a `source` that picks the root are called now.
        """
        return self._derived({name: _function_for(value) for name, value in columns.items()}, all_at_once=False)

    def join(self, table: Any, *, on: str = "id", missing: str = "raise") -> "Corpus":
        """The same rows with the columns of `table`, matched by the text of the column `on`. Ids are not replaced.

        Args:
            table: A manifest's path, a corpus, a dict of columns, a list of dicts, a pandas frame, an Arrow table or
                a Hugging Face dataset. Its columns replace those of the same name.
            on: The column that both have. No two rows of `table` may share a value.
            missing: For a row that `table` lacks: "raise", or "keep" it as it is, with None in new columns.
        """
        one_of("missing", missing, ("raise", "keep"))
        if isinstance(table, str | os.PathLike):
            from wavefeed.corpus.open import open

            table = open(table)
        columns = table._columns(on) if isinstance(table, Corpus) else columns_of(table)
        return self._derived(lookups(columns, on, keep_unmatched=missing == "keep"), all_at_once=True)

    def __len__(self) -> int:
        return self._stack.size if self._selection is None else len(self._selection)

    @overload
    def __getitem__(self, place: SupportsIndex) -> Row: ...
    @overload
    def __getitem__(self, place: slice) -> "Corpus": ...
    def __getitem__(self, place: SupportsIndex | slice) -> "Row | Corpus":
        if isinstance(place, slice):
            return self._at(np.arange(*place.indices(len(self))))
        if not -len(self) <= (place := operator.index(place)) < len(self):
            raise IndexError(f"there is no row {place} in a corpus of {len(self):,}.")
        place %= len(self)
        return self._stack.row(place if self._selection is None else int(self._selection[place]), place)

    def __iter__(self) -> Iterator[Row]:
        numbers = range(len(self)) if self._selection is None else map(int, self._selection)
        return map(self._stack.row, numbers, range(len(self)))

    def __repr__(self) -> str:
        seconds = self._stated_durations()
        hours = "" if seconds is None else f" ({seconds.sum() / 3600:,.2f} hours)"
        mixed = "" if self._mixture is None else f", mixed by {self._mixture.by}"
        return f"<Corpus {self._stack.name}{mixed}: {len(self):,} rows{hours} of {', '.join(self.columns)}>"

    def _numbers(self, places: Rows | None = None) -> Rows:
        """The stack's numbers for the rows at `places`, or for all rows."""
        if places is None:
            return np.arange(len(self)) if self._selection is None else self._selection
        return places if self._selection is None else self._selection[places]

    def _rows(self, places: list[int]) -> list[Row]:
        return list(
            map(self._stack.row, places if self._selection is None else self._selection[places].tolist(), places)
        )

    def _at(self, places: Rows) -> "Corpus":
        return replace(self, _selection=self._numbers(places))

    def _where(self, kept: NDArray[np.bool_]) -> "Corpus":
        return self._at(np.flatnonzero(kept))

    def _by_table(self, values_of: Callable[[Table, Rows], Any], dtype: type) -> NDArray[Any]:
        return self._stack.gathered(self._numbers(), values_of, dtype)

    def _each(self, function: Callable[[Row], _Result]) -> Iterator[_Result]:
        """`function` of each row, with any error naming that row."""
        causes = {}
        for row in self:
            try:
                result = function(row)
            except Exception as error:
                if not self._thorough or isinstance(error, MemoryError):
                    with blame(row):
                        raise
                causes[int(self._numbers(np.array([row._index]))[0])] = cause_of(row, error)
            else:
                yield result
        if causes:
            raise Faults(causes)

    def _derived(self, functions: _Functions, *, all_at_once: bool) -> "Corpus":
        tables = []
        for table, _, numbers in self._stack.parts(self._numbers()):
            own = {table.stored_names.get(name, name): function for name, function in functions.items()}
            at_once = list(own) if all_at_once else sorted({"id", "channel", *locating_columns(table)} & own.keys())
            stored = store_columns(table, numbers, {name: own.pop(name) for name in at_once})
            tables.append(Derived(table, stored, own))
        return replace(self, _stack=Stack(tables))

    def _columns(self, key: str) -> dict[str, list[Any]]:
        """Every column that has a value, with nothing probed. `key` may be the manifest's name for one."""
        stored = self._stack.tables[0].stored_names
        names = [name for name in self.columns if stored[name] != stored.get(key)] + [key] * (key in stored)
        columns = {name: [row._cell(row._table.stored_names.get(name, stored[name])) for row in self] for name in names}
        return {name: values for name, values in columns.items() if any(value is not None for value in values)}

    def _probed(self, *, stop_at_fault: bool) -> Seconds:
        return self._by_table(
            lambda table, rows: table.durations.probe(table.probe, rows, stop_at_fault=stop_at_fault), float
        )

    def _stated_durations(self) -> Seconds | None:
        """The durations if the manifest gives them all, for rows whose audio is not read and may not exist."""
        seconds = self._by_table(lambda table, rows: table.durations.stated()[rows], float)
        return None if np.isnan(seconds).any() else seconds

    def _readable_durations(self) -> Seconds:
        """As `durations`, but with NaN for each row whose audio is at fault."""
        return self._probed(stop_at_fault=False)

    def _without_unreadable(self) -> "Corpus":
        """Leave out the rows that have no duration, if their manifests were opened with on_error="skip"."""
        if not any(table.summary.skips for table in self._stack.tables):
            return self
        lost = np.isnan(self._readable_durations()) & self._by_table(lambda table, rows: table.summary.skips, bool)
        try:
            replace(self._where(lost), _thorough=True).durations  # noqa: B018
        except Faults as faults:
            warnings.warn(f"Left out the rows whose audio has no duration, such as {faults}", stacklevel=3)
            return self._where(~np.isin(self._numbers(), list(faults.causes)))
        return self

    def _quotas(self, seconds: Seconds | None) -> list[Quota]:
        if self._mixture is None:
            return [Quota(self._stack.name, np.arange(len(self)), len(self))]
        return self._mixture.quotas(self._numbers(), seconds if self._mixture.needs_seconds else None)

    def _place(self, place: int) -> str:
        """The start of a message about the row at `place`."""
        return self[place]._place

    def _fingerprint(self) -> str:
        """Stands for the ids and their order, wherever the corpus lies. Saved loader states hold it."""
        keys = self._by_table(lambda table, rows: table.keys()[rows], np.uint32)
        return hashlib.sha256(keys.astype("<u4").data).hexdigest()[:16]

    def _content(self) -> str | None:
        """Stands for every cell of these rows, unless a function computes some."""
        tables = [table.content for table in self._stack.tables]
        if None in tables:
            return None
        rows = b"" if self._selection is None else np.ascontiguousarray(self._selection, "<i8").data
        return f"{tables} {len(self)} {hashlib.sha256(rows).hexdigest()}"


def _range(unit: str, least: float | None, most: float | None) -> Callable[[NDArray[Any]], NDArray[np.bool_]] | None:
    if least is None and most is None:
        return None
    low = 0.0 if least is None else real_number(f"min_{unit}", least, least=0)
    high = np.inf if most is None else real_number(f"max_{unit}", most, least=0)
    if low > high:
        raise SettingError(f"min_{unit}={low:g} is more than max_{unit}={high:g}.")
    return lambda values: (low <= values) & (values <= high)


def _function_for(column: Any) -> Callable[[Row], Any]:
    if callable(column):
        return cast(Callable[[Row], Any], column)
    if hasattr(column, "__len__") and not isinstance(column, str):
        raise SettingError("with_columns takes constants and functions of a row. For a value for each row, use join.")
    return Constant(column) if type(column) in (str, int, float, bool, type(None)) else lambda row: column
