"""A job over a corpus, which commits one shard at a time and resumes after any interruption."""

import hashlib
import json
import re
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from itertools import count, islice, repeat
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError, log_note
from wavefeed.export.standalone import columns_in_cache, for_storing, json_line, standalone_values
from wavefeed.index.role_values import checksums
from wavefeed.index.urls import is_secret, without_signatures
from wavefeed.manifests.formats.output import FAILED, ROWS, STATE, VERSION, is_truncated, read_state
from wavefeed.manifests.json_values import json_default
from wavefeed.manifests.manifest import GROUP_ROWS
from wavefeed.manifests.roles import original_name
from wavefeed.opening.sources import Options, view_of_source
from wavefeed.preparation.batch_plan import PlannedShard, shards_of_batches
from wavefeed.preparation.board import Board, Outcome, is_held
from wavefeed.preparation.engines import Engine
from wavefeed.preparation.last_run import LastRun
from wavefeed.preparation.receipts import NO_RESULT, Receipts
from wavefeed.preparation.shards import Shard, ShardWriter
from wavefeed.preparation.spool import RowSpool, Spool
from wavefeed.preparation.work.copy import MONO
from wavefeed.preparation.work.work import RECORDING, BatchWork, Values, Work
from wavefeed.problems import Problem
from wavefeed.progress import progress
from wavefeed.storage.cache import key_of
from wavefeed.storage.destination import Destination
from wavefeed.storage.readers import OWNER
from wavefeed.tables import prepared
from wavefeed.tables.cut import span_columns
from wavefeed.tables.detached import Detached, outline_of
from wavefeed.tables.field import PreparedFacts
from wavefeed.tables.group_keys import GROUP_KEY
from wavefeed.tables.side_files import SideFiles
from wavefeed.tables.stored_fields import FORMER_CUT, PART, Parts
from wavefeed.tables.view import View

_MAX_INITIAL_FAILURES = 200
_SHOWN_SETTINGS = 4
_ROWS_AT_ONCE = 256
_JOB_IDENTITY_KEYS = ("job", "settings", "corpus")
_LEFT_OVER = re.compile(r"(shard|arrays)-\d+\.tar|audio/\d+/.*|.*\.partial")


def run_job(
    corpus: Corpus, side_files: SideFiles, work: Work, out: Destination, engine: Engine, shard_rows: int, *, skip: bool
) -> Corpus:
    """Do the remaining work in `out`, and open it as a corpus. If another process is running the same job, help it."""

    def new_job(stack: ExitStack, *, leads: bool) -> _Job:
        spools = stack.enter_context(closing(RowSpool())), stack.enter_context(closing(Spool()))
        return _Job(corpus, side_files, work, out, *spools, shard_rows, leads=leads)

    try:
        lock = out.lock()
        board = Board(Path(lock.lock_file).parent)
        helped = None
        if is_held(lock):
            with ExitStack() as stack:
                helped = new_job(stack, leads=False).help(engine, board, lock)
        with lock, ExitStack() as stack:
            if not (helped and _has_finished(out, helped, skip=skip)):
                board.clear()
                last_run = LastRun(corpus.view, work, out, shard_rows)
                if not last_run.is_up_to_date():
                    job = new_job(stack, leads=True)
                    job.run(engine, board, skip=skip)
                    last_run.record(job.receipts)
            return Corpus(view_of_source(out.address, Options(out.access)))
    except OSError as error:
        raise Error(
            f"cannot write {error.filename or out}: {error.strerror or error}. What is done is kept. "
            "Fix the cause, and run the same job again."
        ) from None


def _has_finished(out: Destination, state: Values, *, skip: bool) -> bool:
    """Return whether the leader that this process helped has finished the job."""
    stored = read_state(out.path(STATE))
    return (
        stored["finished"]
        and (skip or not stored["failed"])
        and all(stored[key] == state[key] for key in _JOB_IDENTITY_KEYS)
    )


class _Job:
    """One run of a job. Rows and results are kept in spools on disk, so memory grows by only two numbers per row."""

    def __init__(
        self,
        corpus: Corpus,
        side_files: SideFiles,
        work: Work,
        out: Destination,
        rows: RowSpool,
        results: Spool,
        shard_rows: int,
        *,
        leads: bool,
    ) -> None:
        self._corpus = corpus
        self._shard_rows = shard_rows
        self._root_folders: set[str] = set()
        self._view = for_storing(corpus.view)
        self._side_files = side_files
        self._work = work
        self._out = out
        self._rows = rows
        self._results = results
        self._row_offsets = np.full(len(corpus), -1)
        """Each row's offset in the row spool, or -1 if the row could not be read."""
        self._result_offsets = np.full(len(corpus), NO_RESULT)
        self._any_result_matches = False
        self._problems: dict[int, Problem] = {}
        self._facts = _kept_facts(corpus)

        listed = out.sizes() if leads else {}
        self._sizes = {name: size for name, size in listed.items() if not name.endswith(".partial")}
        if self._sizes and STATE not in self._sizes:
            raise SettingError(f"{out} holds other files, such as {next(iter(self._sizes))}. Give an empty folder.")
        self._previous_state = read_state(out.path(STATE)) if self._sizes or out.size(STATE) else {}
        self.receipts = Receipts(out, self._sizes, results, in_order=work.in_order)

    def run(self, engine: Engine, board: Board, *, skip: bool) -> None:
        state = self._new_state()
        self._check_same_settings(state)
        self._add_corpus(state)
        self._check_same_corpus(state)
        shards = self._shards()
        is_complete = not shards and (skip or not self._problems)
        if is_complete and self._is_finished() and self._previous_state["settings"] == state["settings"]:
            return
        self._write_state(state)
        for number in shards:
            self.receipts.withdraw(number)
        with board.posted(self._name(state), shards):
            done = set(self._work_on(shards, board.claimed(shards), engine))
            for number, (files, outcomes) in board.reports():
                self._restrict_if_secret(repr(outcomes))
                self._record_outcomes(
                    shards[number].positions, self.receipts.add_report(number, files, outcomes), outcomes
                )
                done.add(number)
        abandoned = {number: shard for number, shard in shards.items() if number not in done}
        if abandoned and not self._has_only_failed():  # a helper died while working on them
            deque(self._work_on(abandoned, abandoned, engine), maxlen=0)
        self._finish(state, skip=skip)

    def help(self, engine: Engine, board: Board, lock: FileLock) -> Values | None:
        """Work on the shards of the process that holds `lock`. Return the job's state, or None if there were none to
        share.
        """
        state = self._new_state()
        self._add_corpus(state)
        with board.joined(self._name(state), lock) as shards:
            deque(self._work_on(shards, board.claimed(shards), engine, board.report), maxlen=0)
        return state if shards else None

    def _new_state(self) -> Values:
        settings = json.loads(json.dumps(self._work.settings))
        if self._work.in_order:
            settings["shard_rows"] = self._shard_rows
        return {"version": VERSION, "job": self._work.job, "finished": False, "settings": settings}

    def _add_corpus(self, state: Values) -> None:
        if self._keeps_former_ids():
            state["former_ids"] = True
        state["corpus"] = self._scan_rows()

    def _name(self, state: Values) -> str:
        """Return a key that is equal for processes that would give the same results."""
        return key_of([state[key] for key in _JOB_IDENTITY_KEYS], sorted(self._root_folders))

    def _check_same_settings(self, state: Values) -> None:
        stored = self._previous_state["settings"] if self.receipts.files else None
        if self._work.unhashable:
            cause = f"the function uses a {self._work.unhashable}, which cannot be checked for changes"
            if stored:
                fix = f"If it still gives the same results, pass version={stored.get('version')!r}."
                raise SettingError(f"{cause}. {fix} Otherwise give another folder.")
            log_note(f"To run this job again you will need version=: {cause}.")
        if stored is None:
            return
        old = {"job": self._previous_state["job"]} | stored
        new = {"job": state["job"]} | state["settings"]
        if self._previous_state["version"] == 1 and new.get("channel") == MONO:
            old.setdefault("channel", MONO)  # in that version, `pack` made mono audio by default
        changed = [name for name in old | new if old.get(name) != new.get(name)]
        if not changed:
            return
        shown = (f"{name} was {old.get(name)!r} and is {new.get(name)!r}" for name in changed[:_SHOWN_SETTINGS])
        message = f"{self._out} was made with other settings: {'; '.join(shown)}. Restore them, or give another folder."
        if changed == ["version"]:
            message += f" If the function still gives the same results, pass version={old.get('version')!r}."
        raise SettingError(message)

    def _check_same_corpus(self, state: Values) -> None:
        if not self.receipts.files or self._previous_state.get("corpus") == state["corpus"]:
            return
        if self._work.in_order or not self._any_result_matches:
            raise SettingError(
                f"{self._out} was made from other rows, or from other values in them. Give another folder."
            )

    def _keeps_former_ids(self) -> bool:
        """Return whether the folder has exactly these rows under the ids of release 0.2, and if so switch to those ids.

        The folder must keep them, because saved loader states refer to them.
        """
        view = self._view
        former = view.over(table.with_former_values() for table in view.tables)
        if (
            self._previous_state.get("version") == 1 or self._previous_state.get("former_ids")
        ) and former.tables != view.tables:
            digest = hashlib.sha256()
            deque(self._detached(former, digest.update), maxlen=0)
            self._view = former if digest.hexdigest()[:24] == self._previous_state.get("corpus") else view
        return self._view is former

    def _scan_rows(self) -> str:
        """Spool the rows, and find their existing results. Return a digest of all the rows' values."""
        digest = hashlib.sha256()
        self._problems.clear()
        rows = self._detached(self._view, digest.update)
        while block := list(islice(rows, _ROWS_AT_ONCE)):
            self.receipts.ask_about_remote_files(block)
            for detached in block:
                self._row_offsets[detached.position] = self._rows.add(detached)
                self._result_offsets[detached.position] = self._find_result(detached)
        return digest.hexdigest()[:24]

    def _detached(self, view: View, digest: Callable[[bytes], None]) -> Iterator[Detached]:
        """Yield each readable row, with its cells as they are after a round trip through JSON."""
        outlines = {table: outline_of(table) for table in view.tables}
        with progress("Reading rows", len(view)) as advance:
            for row in view.rows():
                try:
                    detached = Detached.of(row, outlines[row.table])
                    names = [*row.table.columns, *([FORMER_CUT] if detached.cells.get(FORMER_CUT) else [])]
                    cells = json.dumps(
                        {name: detached.cells[name] for name in names}, ensure_ascii=False, default=json_default
                    )
                    digest(without_signatures(cells).encode())
                    folders = [root.folder for root in detached.roots.values()]
                    self._root_folders.update(folders)
                    self._restrict_if_secret(cells, *folders)
                except Exception as error:
                    self._problems[row.index] = row.problem(error)
                    continue
                yield detached._replace(cells=detached.cells | json.loads(cells))
                advance(1)

    def _restrict_if_secret(self, *texts: str) -> None:
        if any(map(is_secret, texts)):
            self._out.readers = OWNER

    def _find_result(self, detached: Detached) -> int:
        """Return the offset of the row's result, or `NO_RESULT`. A result that lacks one of the row's files is not
        used.
        """
        for offset in self.receipts.find(detached):
            self._any_result_matches = True
            row = detached.row()
            wanted = {*self._work.columns_to_store(row), *columns_in_cache(row)}
            if not wanted or wanted <= self._results[offset]["values"].keys():
                return offset
        return NO_RESULT

    def _shards(self) -> dict[int, PlannedShard]:
        """Return the shards that remain to be written, by shard number."""
        size = self._shard_rows
        readable = self._row_offsets >= 0
        is_pending = readable & (self._result_offsets == NO_RESULT)
        pending = np.flatnonzero(is_pending)
        if self._work.in_order:
            numbers = np.unique(pending // size).tolist()
            return {n: PlannedShard(n * size + np.flatnonzero(readable[n * size : (n + 1) * size])) for n in numbers}
        if isinstance(self._work, BatchWork) and len(pending):
            costs, problems = self._work.costs(self._corpus)
            self._problems |= {position: problem for position, problem in problems.items() if is_pending[position]}
            readable[list(problems)] = False
            shards = shards_of_batches(self._work.budget, costs, self._view, readable, is_pending, size)
        else:
            shards = [PlannedShard(pending[first : first + size]) for first in range(0, len(pending), size)]
        return dict(zip((number for number in count() if number not in self.receipts.files), shards, strict=False))

    def _row(self, position: int) -> Detached:
        return self._rows[int(self._row_offsets[position])]

    def _work_on(
        self,
        shards: Mapping[int, PlannedShard],
        numbers: Iterable[int],
        engine: Engine,
        report: Callable[[int, list[str], list[Outcome]], None] | None = None,
    ) -> Iterator[int]:
        """Write and commit the shards with these numbers, and yield the number of each."""

        def shard(number: int) -> Shard:
            """Return a shard with fresh copies of its rows, because a function may modify a row's lists."""
            positions, batch_sizes = shards[number]
            return Shard(number, list(map(self._row, positions.tolist())), batch_sizes)

        writer = ShardWriter(self._work, self._out)
        results = engine.map(writer, map(shard, numbers), len(shards), heavy=self._work.heavy, in_order=False)
        rows = sum(len(planned.positions) for planned in shards.values())
        with closing(results), progress(self._work.job.capitalize(), rows) as advance:
            for written in results:
                outcomes = [done if isinstance(done, Problem) else done.result._asdict() for done in written.outcomes]
                self._restrict_if_secret(repr(outcomes))
                self._record_outcomes(
                    shards[written.number].positions, self.receipts.commit(shard(written.number), written), outcomes
                )
                if report:
                    report(written.number, list(written.sizes), outcomes)
                advance(len(outcomes))
                yield written.number
                if self._has_only_failed():
                    break

    def _record_outcomes(self, positions: NDArray[np.intp], offsets: list[int], outcomes: list[Outcome]) -> None:
        self._result_offsets[positions] = offsets
        pairs = zip(positions.tolist(), outcomes, strict=True)
        self._problems |= {position: outcome for position, outcome in pairs if isinstance(outcome, Problem)}

    def _has_only_failed(self) -> bool:
        return len(self._problems) >= _MAX_INITIAL_FAILURES and not self.receipts.files

    def _finish(self, state: Values, *, skip: bool) -> None:
        out = self._out
        problems = dict(sorted(self._problems.items()))
        with out.writing(FAILED) as file:
            for position, problem in problems.items():
                file.write(json_line({"id": self._view.row(position).id, "cause": str(problem)}))
        done = int((self._result_offsets != NO_RESULT).sum())
        if not done:
            first = problems[min(problems)]
            raise Error(f"{first}\nAll {len(problems):,} rows that were tried failed. See {out.path(FAILED)}.")
        if problems and not skip:
            raise Error(
                f"{problems[min(problems)]}\nRows that failed: {len(problems):,}, which {out.path(FAILED)} lists. "
                "The others are kept. Fix these rows and run the same job again, or pass on_error='skip' to finish "
                "without them."
            )
        with out.writing(ROWS) as file:
            digest = self._write_index(file.write)
        self._work.finish(out, self._finished_rows, done)

        existing = out.sizes()
        committed = {name for names in self.receipts.files.values() for name in names}
        for name in existing.keys() - committed:
            if _LEFT_OVER.fullmatch(name):
                out.remove(name)
        counts = {"rows": done, "failed": len(problems), "digest": digest, "outputs": self._outputs(existing)}
        counts["last_id"] = self._view.row(int(np.flatnonzero(self._result_offsets != NO_RESULT)[-1])).id
        self._write_state(state | counts | {"finished": True, "prepared": self._facts})

    def _finished_rows(self) -> Iterator[Values]:
        parts, described = self._parts(), set[str]()
        done = np.flatnonzero(self._result_offsets != NO_RESULT)
        for position, group_key in zip(map(int, done), self._group_keys(done), strict=False):
            row = self._row(position).row()
            result = self._results[int(self._result_offsets[position])]
            changes = result["values"]
            # What `prepare` replaces is kept under another name. A copy of a file in the cache replaces nothing.
            replaced = [column for column in changes if column in row and column != "duration"]
            if replaced and not self._work.in_order:
                before = standalone_values(row, self._side_files, dict.fromkeys(columns_in_cache(row)))
                changes |= {original_name(column, before): before[column] for column in replaced if column in before}
                changes |= {name: None for column in result["arrays"] for name in span_columns(column)}
            changes |= self._work.hidden_values(row, changes)
            changes |= {} if group_key is None else {GROUP_KEY: group_key}
            changes[PART] = parts.column(np.array([position]), described)[0] if parts else None
            self._facts |= {column: self._work.facts() for column in result["arrays"]}
            yield standalone_values(row, self._side_files, changes)

    def _group_keys(self, done: NDArray[np.intp]) -> Iterator[int | None]:
        """Yield the key of each finished row's group, if the output is shards of audio."""
        if not self._work.in_order or self._work.in_files:
            yield from repeat(None)
        for rows in self._view.at(done).blocks(GROUP_ROWS):
            yield from repeat(int(checksums(rows.array("id")).to_numpy().min()), len(rows))

    def _parts(self) -> Parts:
        """Return the output's parts. An array that this job made covers just its row, whatever the column held."""
        first = self._results[int(self._result_offsets[(self._result_offsets != NO_RESULT).argmax()])]
        made = [] if self._work.in_order else first["arrays"]
        tables = (table.with_fields(dict.fromkeys(made)) for table in self._view.tables)
        return Parts(self._view.over(tables), facts=False)

    def _write_index(self, write: Callable[[bytes], object]) -> str:
        """Write the output's index, and return its digest."""
        digest = hashlib.sha256()
        for values in self._finished_rows():
            line = json_line({column: value for column, value in values.items() if column != RECORDING})
            write(line)
            digest.update(line)
        return digest.hexdigest()[:24]

    def _is_finished(self) -> bool:
        """Return whether `_finish` would only write again what it wrote before."""
        before = self._previous_state
        if not before.get("finished") or before["failed"] != len(self._problems):
            return False
        if before["outputs"] != self._outputs(self._sizes) or before["digest"] != self._write_index(len):
            return False
        with self._out.path(ROWS).open("rb") as file, suppress(ValueError):
            ((count, last_line),) = deque(enumerate(file, 1), maxlen=1)
            return not is_truncated(before, count, json.loads(last_line).get("id"))
        return False

    def _outputs(self, existing: Container[str]) -> Values:
        """Return whether each of the files that `_finish` writes exists."""
        return {name: name in existing for name in (ROWS, FAILED, *self._work.outputs)}

    def _write_state(self, state: Values) -> None:
        self._out.write(STATE, json.dumps(state, indent=2).encode() + b"\n")


def _kept_facts(corpus: Corpus) -> dict[str, PreparedFacts]:
    """Return what is recorded about the arrays that the corpus already has."""
    view = corpus.view
    facts = corpus.prepared
    for column in sorted({column for table in view.tables for column in table.prepared} - facts.keys()):
        if len(prepared.distinct_facts(view, column)) > 1:
            raise SettingError(
                f"the corpus's sources do not have the same prepared {column!r}. Run the job on each source separately."
            )
    return facts
