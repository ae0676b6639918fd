"""Each source's queues. A small corpus is sorted in memory, and a large corpus once, into the cache.

A file of queues is named after its content. A small link file holds that name, and is itself named after everything
that the costs depend on. So a later process finds the queues without computing the costs.
"""

import io
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wavefeed.corpus.corpus import Corpus
from wavefeed.fingerprints.fingerprint import Fingerprint, fingerprint
from wavefeed.loader.costs import TaskCosts, stream_costs
from wavefeed.loader.stream.survey import CostedBlock, QueueLayout, surveyed
from wavefeed.plan.budget import Needs, RowCosts
from wavefeed.plan.stream.classes import BAD
from wavefeed.plan.stream.queues import Queues
from wavefeed.problems import Problem
from wavefeed.storage.cache import key_of, locked
from wavefeed.storage.checksums import checksum_matches
from wavefeed.tables.column import Numbers
from wavefeed.tables.view import SourceRows, View
from wavefeed.tasks.task import Task

_VERSION = 2  # of the files, and of what our own tasks make of a row's cost
_SAMPLE_ROWS = 32


class SortedSource(NamedTuple):
    queues: Queues
    bad: dict[int, Problem]
    """The problems of the bad rows, by their indexes in the source."""


@dataclass
class SourceSorter:
    """The sorter of all of a stream's sources, none of which may be empty."""

    view: View
    sources: Sequence[SourceRows]
    task: Task
    needs: Needs
    skip: bool

    def sorted(self, layouts: Sequence[QueueLayout]) -> list[SortedSource]:
        if not self.view.is_large:
            costs, bad = self._costs(self.view)
            return [self._in_memory(*pair, costs, bad) for pair in zip(self.sources, layouts, strict=True)]
        sample = self.view.at(np.concatenate(self._sample_indexes))
        costs, bad = self._costs(sample, check_limits=False)
        firsts = np.cumsum([0, *map(len, self._sample_indexes)])
        found = []
        for number, (source, layout) in enumerate(zip(self.sources, layouts, strict=True)):
            good = [index for index in range(firsts[number], firsts[number + 1]) if index not in bad]
            sample_costs = [
                None if unit is None else unit.tolist() for unit in _costs_at(costs, np.array(good, np.int64)).max_costs
            ]
            found.append(self._cached(source, layout, sample_costs))
        self._costs(sample)  # the task may raise an error for the sources in combination
        return found

    def _costs(self, rows: View, *, check_limits: bool = True) -> tuple[TaskCosts, dict[int, Problem]]:
        return stream_costs(Corpus(rows), self.task, self.needs, skip=self.skip, check_limits=check_limits)

    def _in_memory(
        self, source: SourceRows, layout: QueueLayout, costs: TaskCosts, bad: dict[int, Problem]
    ) -> SortedSource:
        """Sort one source in memory. `costs` and `bad` cover the whole corpus."""
        indexes = (
            np.arange(source.positions.start, source.positions.stop)
            if isinstance(source.positions, range)
            else source.positions
        )
        source_bad = {row: bad[indexes[row]] for row in np.flatnonzero(np.isin(indexes, list(bad))).tolist()}
        whole = CostedBlock(source.view.trimmed(), _costs_at(costs, indexes), source_bad)
        sorter, header = surveyed([whole], layout, self._spooled_sources, io.BytesIO())
        data = io.BytesIO()
        sorter.write(header, data)
        return SortedSource(Queues(data.getvalue()), source_bad)

    def _cached(self, source: SourceRows, layout: QueueLayout, sample_costs: object) -> SortedSource:
        """Return a source's queues from the cache. `sample_costs` detects changes that a fingerprint cannot see."""
        view = source.view.trimmed()
        content = view.content()
        code = [self._task_fingerprint, *([] if content else [fingerprint(view.tables)])]
        is_fully_fingerprinted = not any(part.unhashable for part in code)
        spooled_sources = self._spooled_sources if _holds_bytes(view) else 0
        key = key_of(
            _VERSION, content, view.selection.key(), code, sample_costs, self.needs, self.skip, layout, spooled_sources
        )
        while True:
            queues = Queues.of_file(self._file(source, layout, key if is_fully_fingerprinted else None))
            suspects = _bad_indexes(queues)
            bad = self._problems_among(source, suspects, queues) if len(suspects) else {}
            if len(bad) == len(suspects) or not is_fully_fingerprinted:
                return SortedSource(queues, bad)
            key = key_of(key, sorted(bad))  # some bad rows have been fixed

    def _file(self, source: SourceRows, layout: QueueLayout, key: str | None) -> Path:
        """Return the file of a source's queues. Without a `key`, the costs are always computed again."""
        if key is None:
            return self._sorted_into_cache(source, layout)
        rows = source.view.trimmed()
        link = rows.cached(
            ".link", None, [key], lambda out: out.write(self._sorted_into_cache(source, layout).name.encode())
        )
        file = link.with_name(link.read_text())
        if checksum_matches(file):
            return file
        with locked(link.with_suffix(".lock")):
            return file if checksum_matches(file) else self._sorted_into_cache(source, layout)

    def _sorted_into_cache(self, source: SourceRows, layout: QueueLayout) -> Path:
        view = source.view.trimmed()
        with tempfile.TemporaryFile(dir=view.cache_path("", None).parent) as scratch:
            sorter, header = surveyed(self._blocks(source), layout, self._spooled_sources, scratch)
            return view.cached(".queues", None, [_VERSION, vars(header)], lambda out: sorter.write(header, out))

    def _blocks(self, source: SourceRows) -> Iterator[CostedBlock]:
        for rows in source.view.blocks():
            yield CostedBlock(rows, *self._costs(rows))

    def _problems_among(self, source: SourceRows, suspects: Numbers, queues: Queues) -> dict[int, Problem]:
        """Return the suspects' current problems. A good row is added, because it is an error if all rows are bad."""
        good = _indexes_in(queues, len(queues) - 1)[:1]
        _, bad = self._costs(source.view.at(np.concatenate([suspects, good])), check_limits=False)
        return {int(suspects[index]): problem for index, problem in bad.items() if index < len(suspects)}

    @cached_property
    def _task_fingerprint(self) -> Fingerprint:
        return fingerprint(self.task)

    @cached_property
    def _sample_indexes(self) -> list[Numbers]:
        """The indexes of a few rows of each source."""
        spread = (source.positions[:: -(-len(source.positions) // _SAMPLE_ROWS)] for source in self.sources)
        return [np.array(indexes, np.int64) for indexes in spread]

    @cached_property
    def _spooled_sources(self) -> int:
        return sum(_holds_bytes(source.view.trimmed()) for source in self.sources)


def _holds_bytes(view: View) -> bool:
    return any(any(table.origin.summary.group_bytes) for table in view.tables)


def _bad_indexes(queues: Queues) -> Numbers:
    return _indexes_in(queues, 0) if queues.classes[0] == BAD else np.empty(0, np.int64)


def _indexes_in(queues: Queues, queue: int) -> Numbers:
    return np.concatenate([queues.cell(zone, queue)[0] for zone in range(queues.header.zones)], dtype=np.int64)


def _costs_at(costs: TaskCosts, indexes: Numbers) -> TaskCosts:
    max_costs, *variants = (
        RowCosts._make(None if unit is None else unit[indexes] for unit in row_costs)
        for row_costs in (costs.max_costs, *costs.variants)
    )
    return TaskCosts(max_costs, variants)
