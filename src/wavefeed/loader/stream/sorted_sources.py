"""Each source's queues. Those of a small corpus are sorted in memory, and those of a large one once, into the cache.

A file of queues is named after its content. A small file beside it leads there from all that the costs follow from, so
that a later process need not find the costs.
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
from wavefeed.faults import Fault
from wavefeed.fingerprints.fingerprint import Fingerprint, fingerprint
from wavefeed.loader.costs import TaskCosts, stream_costs
from wavefeed.loader.stream.survey import Costed, Layout, surveyed
from wavefeed.plan.budget import Needs, RowCosts
from wavefeed.plan.stream.classes import BAD
from wavefeed.plan.stream.queues import Queues
from wavefeed.storage.cache import key_of, locked
from wavefeed.storage.seals import is_sound
from wavefeed.tables.column import Numbers
from wavefeed.tables.view import SourceRows, View
from wavefeed.tasks.task import Task

_VERSION = 2  # of the files, and of what our own tasks make of a row's cost
_SPOT_ROWS = 32


class Sorted(NamedTuple):
    queues: Queues
    bad: dict[int, Fault]
    """By their places in the source."""


@dataclass
class Sorting:
    """What all sources are sorted with. None of them is empty."""

    view: View
    sources: Sequence[SourceRows]
    task: Task
    needs: Needs
    skip: bool

    def sorted(self, layouts: Sequence[Layout]) -> list[Sorted]:
        if not self.view.is_large:
            costs, bad = self._costs(self.view)
            return [self._in_memory(*own, costs, bad) for own in zip(self.sources, layouts, strict=True)]
        spots = self.view.at(np.concatenate(self._spots))
        costs, bad = self._costs(spots, refusing=False)
        firsts = np.cumsum([0, *map(len, self._spots)])
        found = []
        for number, (source, layout) in enumerate(zip(self.sources, layouts, strict=True)):
            own = [place for place in range(firsts[number], firsts[number + 1]) if place not in bad]
            seen = [None if unit is None else unit.tolist() for unit in _costs_at(costs, np.array(own, np.int64)).most]
            found.append(self._cached(source, layout, seen))
        self._costs(spots)  # for what the task refuses of the sources together
        return found

    def _costs(self, rows: View, *, refusing: bool = True) -> tuple[TaskCosts, dict[int, Fault]]:
        return stream_costs(Corpus(rows), self.task, self.needs, skip=self.skip, refusing=refusing)

    def _in_memory(self, source: SourceRows, layout: Layout, costs: TaskCosts, bad: dict[int, Fault]) -> Sorted:
        """`costs` and `bad` are those of the whole corpus."""
        places = (
            np.arange(source.positions.start, source.positions.stop)
            if isinstance(source.positions, range)
            else source.positions
        )
        own_bad = {row: bad[places[row]] for row in np.flatnonzero(np.isin(places, list(bad))).tolist()}
        whole = Costed(source.view.trimmed(), _costs_at(costs, places), own_bad)
        sorter, header = surveyed([whole], layout, self._rivals, io.BytesIO())
        data = io.BytesIO()
        sorter.write(header, data)
        return Sorted(Queues(data.getvalue()), own_bad)

    def _cached(self, source: SourceRows, layout: Layout, seen: object) -> Sorted:
        """`seen` are the costs of a few rows, for whatever a fingerprint cannot see."""
        own = source.view.trimmed()
        content = own.content()
        code = [self._task_fingerprint, *([] if content else [fingerprint(own.tables)])]
        is_all_seen = not any(part.unseen for part in code)
        rivals = self._rivals if _holds_bytes(own) else 0
        key = key_of(_VERSION, content, own.selection.key(), code, seen, self.needs, self.skip, layout, rivals)
        while True:
            queues = Queues.of_file(self._file(source, layout, key if is_all_seen else None))
            suspects = _bad_places(queues)
            bad = self._faults_among(source, suspects, queues) if len(suspects) else {}
            if len(bad) == len(suspects) or not is_all_seen:
                return Sorted(queues, bad)
            key = key_of(key, sorted(bad))  # some have been mended

    def _file(self, source: SourceRows, layout: Layout, key: str | None) -> Path:
        """Without a `key` the costs are found anew, though they may lead to a file that is there."""
        if key is None:
            return self._sorted_into_cache(source, layout)
        rows = source.view.trimmed()
        link = rows.cached(
            ".link", None, [key], lambda out: out.write(self._sorted_into_cache(source, layout).name.encode())
        )
        file = link.with_name(link.read_text())
        if is_sound(file):
            return file
        with locked(link.with_suffix(".lock")):
            return file if is_sound(file) else self._sorted_into_cache(source, layout)

    def _sorted_into_cache(self, source: SourceRows, layout: Layout) -> Path:
        own = source.view.trimmed()
        with tempfile.TemporaryFile(dir=own.cache_path("", None).parent) as scratch:
            sorter, header = surveyed(self._stretches(source), layout, self._rivals, scratch)
            return own.cached(".queues", None, [_VERSION, vars(header)], lambda out: sorter.write(header, out))

    def _stretches(self, source: SourceRows) -> Iterator[Costed]:
        for rows in source.view.blocks():
            yield Costed(rows, *self._costs(rows))

    def _faults_among(self, source: SourceRows, suspects: Numbers, queues: Queues) -> dict[int, Fault]:
        """A good row goes with them, as costs are refused where all rows are bad."""
        good = _places_in(queues, len(queues) - 1)[:1]
        _, bad = self._costs(source.view.at(np.concatenate([suspects, good])), refusing=False)
        return {int(suspects[place]): fault for place, fault in bad.items() if place < len(suspects)}

    @cached_property
    def _task_fingerprint(self) -> Fingerprint:
        return fingerprint(self.task)

    @cached_property
    def _spots(self) -> list[Numbers]:
        """The places of a few rows of each source."""
        spread = (source.positions[:: -(-len(source.positions) // _SPOT_ROWS)] for source in self.sources)
        return [np.array(places, np.int64) for places in spread]

    @cached_property
    def _rivals(self) -> int:
        return sum(_holds_bytes(source.view.trimmed()) for source in self.sources)


def _holds_bytes(view: View) -> bool:
    return any(any(table.origin.summary.group_bytes) for table in view.tables)


def _bad_places(queues: Queues) -> Numbers:
    return _places_in(queues, 0) if queues.classes[0] == BAD else np.empty(0, np.int64)


def _places_in(queues: Queues, queue: int) -> Numbers:
    return np.concatenate([queues.cell(zone, queue)[0] for zone in range(queues.header.zones)], dtype=np.int64)


def _costs_at(costs: TaskCosts, places: Numbers) -> TaskCosts:
    most, *variants = (
        RowCosts._make(None if unit is None else unit[places] for unit in own) for own in (costs.most, *costs.variants)
    )
    return TaskCosts(most, variants)
