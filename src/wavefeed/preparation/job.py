"""A job over a corpus, which commits a shard at a time and goes on after any interruption."""

import hashlib
import json
import os
import re
from collections import deque
from collections.abc import Callable, Container, Iterator
from contextlib import closing
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus import open as opening
from wavefeed.corpus import prepared
from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.loose import Loose, Origin, detached
from wavefeed.corpus.row import cause_of
from wavefeed.corpus.standalone import json_line, standing_alone
from wavefeed.errors import Error, SettingError
from wavefeed.manifests.formats.output import FAILED, ROWS, STATE, VERSION, read_state
from wavefeed.manifests.json_values import plain
from wavefeed.preparation.engines import Engine
from wavefeed.preparation.receipts import Receipts, without_secrets
from wavefeed.preparation.shards import Shard, ShardWriter
from wavefeed.preparation.spool import Spool
from wavefeed.preparation.work.work import RECORDING, Values, Work
from wavefeed.progress import progress
from wavefeed.storage.access import Access
from wavefeed.storage.destination import Destination

_FAILURES_AT_THE_START = 200
_LEFT_OVER = re.compile(r"(shard|arrays)-\d+\.tar|audio/\d+/.*|.*\.partial")


def destination(corpus: Corpus, out: str | os.PathLike[str], storage_options: Any) -> Destination:
    if not isinstance(corpus, Corpus):
        raise SettingError(f"the first argument must be a corpus from wavefeed.open, not {type(corpus).__name__}.")
    if not len(corpus):
        raise Error("the corpus has no rows. Has a filter left them all out?")
    own = corpus._stack.tables[0]._access
    options = own.options if storage_options is None else storage_options
    folder = Destination(out, Access(options, own.allow_commands, own.timeout, own.retries))
    if any(isinstance(table.root, str) and _same(table.root, folder) for table in corpus._stack.tables):
        raise SettingError(f"{folder} is the input's own folder, which is never changed. Choose another.")
    return folder


def _same(root: str, out: Destination) -> bool:
    return os.path.realpath(root) == os.path.realpath(out.address) if out.local else root == out.address.rstrip("/")


def run_job(corpus: Corpus, work: Work, out: Destination, engine: Engine, shard_rows: int) -> Corpus:
    try:
        with out.lock(), closing(Spool()) as rows, closing(Spool()) as results:
            _Job(corpus, work, out, rows, results).run(engine, shard_rows)
            access = out.access
            return opening.open(
                out.address,
                storage_options=access.options,
                allow_commands=access.allow_commands,
                timeout=access.timeout,
                retries=access.retries,
            )
    except OSError as error:
        raise Error(
            f"cannot write {error.filename or out}: {error.strerror or error}. What is done is kept: "
            "mend that, and run the same job again."
        ) from None


class _Job:
    def __init__(self, corpus: Corpus, work: Work, out: Destination, rows: Spool, results: Spool) -> None:
        self._corpus, self._work, self._out, self._rows, self._results = corpus, work, out, rows, results
        self._origins = [Origin.of(table) for table in corpus._stack.tables]
        self._row_at, self._result_at = np.full((2, len(corpus)), -1)
        self._causes: dict[int, str] = {}
        self._facts = _kept_facts(corpus)
        self._sizes = {name: size for name, size in out.sizes().items() if not name.endswith(".partial")}
        if self._sizes and STATE not in self._sizes:
            raise SettingError(f"{out} holds other files, such as {next(iter(self._sizes))}. Give an empty folder.")
        self._before = read_state(out.path(STATE)) if self._sizes else {}
        self._receipts = Receipts(out, self._sizes, results, in_order=work.in_order)

    def run(self, engine: Engine, shard_rows: int) -> None:
        work, settings = self._work, self._work.settings | ({"shard_rows": shard_rows} if self._work.in_order else {})
        state = {"version": VERSION, "job": work.job, "finished": False, "settings": json.loads(json.dumps(settings))}
        self._refuse_other_settings(state)
        state["corpus"] = self._take_stock()
        self._refuse_other_corpus(state)
        shards = self._shards(shard_rows)
        if not shards and self._is_finished():
            return
        self._write_state(state)
        self._work_on(shards, engine)
        self._finish(state)

    def _refuse_other_settings(self, state: Values) -> None:
        if not self._receipts.files:
            return
        then, now = ({"job": own["job"]} | own["settings"] for own in (self._before, state))
        if changed := [name for name in then | now if then.get(name) != now.get(name)]:
            shown = "; ".join(f"{name} was {then.get(name)!r} and is {now.get(name)!r}" for name in changed[:4])
            same = f" If the function still gives the same results, pass version={then.get('version')!r}."
            raise SettingError(
                f"{self._out} was made under other settings: {shown}. Restore them, or give another folder."
                + same * (changed == ["version"])
            )

    def _refuse_other_corpus(self, state: Values) -> None:
        other = self._before.get("corpus") != state["corpus"]
        if self._receipts.files and other and (self._work.in_order or (self._result_at < 0).all()):
            raise SettingError(
                f"{self._out} was made from other rows, or from other values in them. Give another folder."
            )

    def _take_stock(self) -> str:
        """Spool the rows, and find the results that there are. Gives a digest of all their values."""
        digest, origins = hashlib.sha256(), {id(table): n for n, table in enumerate(self._corpus._stack.tables)}
        with progress("Reading rows", len(self._corpus)) as advance:
            for place, row in enumerate(self._corpus):
                try:
                    where, root, cells = detached(row)
                    text = json.dumps(cells, ensure_ascii=False, default=plain)
                    digest.update(without_secrets(text).encode())
                except Exception as error:
                    self._causes[place] = cause_of(row, error)
                    continue
                origin, cells = origins[id(row._table)], json.loads(text)
                self._row_at[place] = self._rows.add([origin, where, root, cells])
                self._result_at[place] = self._receipts.find(Loose(self._origins[origin], where, root, cells), place)
                advance(1)
        return digest.hexdigest()[:24]

    def _shards(self, size: int) -> dict[int, NDArray[np.intp]]:
        """The places of the rows that each shard is still to hold, by its number."""
        pending = np.flatnonzero((self._result_at < 0) & (self._row_at >= 0))
        if self._work.in_order:
            numbers = np.unique(pending // size).tolist()
            return {n: n * size + np.flatnonzero(self._row_at[n * size : (n + 1) * size] >= 0) for n in numbers}
        free = (number for number in count() if number not in self._receipts.files)
        return {next(free): pending[first : first + size] for first in range(0, len(pending), size)}

    def _table(self, place: int) -> Loose:
        origin, *rest = self._rows[int(self._row_at[place])]
        return Loose(self._origins[origin], *rest)

    def _work_on(self, shards: dict[int, NDArray[np.intp]], engine: Engine) -> None:
        sent = deque[Shard]()

        def jobs() -> Iterator[Shard]:
            for number, places in shards.items():
                if f"receipts/{number:06}.json" in self._sizes:
                    self._receipts.withdraw(number)
                own = places.tolist()
                sent.append(Shard(number, own, list(map(self._table, own))))
                yield sent[-1]._replace(rows=list(map(self._table, own)))  # which the work may change

        results = engine.map(ShardWriter(self._work, self._out), jobs(), len(shards), heavy=self._work.heavy)
        with closing(results), progress(self._work.job.capitalize(), sum(map(len, shards.values()))) as advance:
            for written in results:
                shard = sent.popleft()
                self._result_at[shard.places] = self._receipts.commit(shard, written)
                outcomes = zip(shard.places, written.results, strict=True)
                self._causes |= {place: cause for place, cause in outcomes if isinstance(cause, str)}
                advance(len(shard.places))
                if len(self._causes) >= _FAILURES_AT_THE_START and not self._receipts.files:
                    break

    def _finish(self, state: Values) -> None:
        out, causes = self._out, self._causes
        with out.writing(FAILED) as file:
            file.writelines(json_line({"id": self._corpus[n].id, "cause": causes[n]}) for n in sorted(causes))
        if not (done := int((self._result_at >= 0).sum())):
            raise Error(
                f"{causes[min(causes)]}\nAll {len(causes):,} rows that were tried failed. See {out.path(FAILED)}."
            )
        with out.writing(ROWS) as file:
            digest = self._written(file.write)
        self._work.finish(out, self._finished_rows, done)
        there, kept = out.sizes(), {name for names in self._receipts.files.values() for name in names}
        for name in there.keys() - kept:
            if _LEFT_OVER.fullmatch(name):
                out.remove(name)
        counts = {"rows": done, "failed": len(causes), "digest": digest, "outputs": self._outputs(there)}
        self._write_state(state | counts | {"finished": True, "prepared": self._facts})

    def _finished_rows(self) -> Iterator[Values]:
        for place in map(int, np.flatnonzero(self._result_at >= 0)):
            table, result = self._table(place), self._results[int(self._result_at[place])]
            changes = result["values"]
            if not self._work.in_order:
                replaced = standing_alone(table.row, {}) if changes.keys() & table.cells.keys() - {"duration"} else {}
                changes |= {f"original_{name}": replaced[name] for name in changes if name in replaced}
            self._facts |= {column: self._work.facts() for column in result["arrays"]}
            yield standing_alone(table.row, changes)

    def _written(self, write: Callable[[bytes], object]) -> str:
        """Gives the digest of the rows."""
        digest = hashlib.sha256()
        for values in self._finished_rows():
            write(line := json_line({name: value for name, value in values.items() if name != RECORDING}))
            digest.update(line)
        return digest.hexdigest()[:24]

    def _is_finished(self) -> bool:
        """Whether the last step would only write again what it wrote before."""
        before, outputs = self._before, self._outputs(self._sizes)
        same = before.get("finished") and before["failed"] == len(self._causes) and before["outputs"] == outputs
        return bool(same and before["digest"] == self._written(len))

    def _outputs(self, there: Container[str]) -> Values:
        return {name: name in there for name in (ROWS, FAILED, *self._work.outputs)}

    def _write_state(self, state: Values) -> None:
        self._out.write(STATE, json.dumps(state, indent=2).encode() + b"\n")


def _kept_facts(corpus: Corpus) -> dict[str, prepared.Facts]:
    """About the arrays that the corpus has already."""
    facts = corpus.prepared
    for column in {column for table in corpus._stack.tables for column in table.prepared} - facts.keys():
        if len(prepared.kinds_of(corpus, column)) > 1:
            raise SettingError(f"the corpus's parts do not have the same prepared {column!r}. Take them one by one.")
    return facts
