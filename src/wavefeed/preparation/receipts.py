"""What has been done already. A shard is committed by its receipt, which is written after it.

A receipt gives each result under a hash of all that it was made from: the columns that were read, and the path, size
and time of the local files that they led to. So a result finds its row wherever that stands in the corpus, and an edit
to another column costs nothing.
"""

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.loose import Loose
from wavefeed.errors import Error, replace_secrets
from wavefeed.manifests import conversations as messages
from wavefeed.preparation.shards import Inputs, Shard, Written
from wavefeed.preparation.spool import Spool
from wavefeed.storage.access import Location
from wavefeed.storage.addresses import is_command, is_relative, joined, parse, protocol_of
from wavefeed.storage.destination import Destination
from wavefeed.storage.pipes import understood
from wavefeed.workers.threads import in_threads

_RECEIPT = re.compile(r"receipts/(\d+)\.json")


class Receipts:
    """Those in `out`, which holds files of these `sizes`. Their results are put into `results`."""

    def __init__(self, out: Destination, sizes: Mapping[str, int | None], results: Spool, *, in_order: bool) -> None:
        self._out, self._results, self._in_order = out, results, in_order
        _real.cache_clear()  # a link may have been moved since the last job
        self.files: dict[int, list[str]] = {}
        """Of each shard that is committed."""
        names = {int(match[1]): name for name in sizes if (match := _RECEIPT.fullmatch(name))}
        keys, offsets = defaultdict[Inputs, list[NDArray[Any]]](list), defaultdict[Inputs, list[NDArray[Any]]](list)
        for number, receipt in zip(names, in_threads(self._read, list(names.values())), strict=True):
            if receipt and all(sizes.get(name) == size for name, size in receipt["files"].items()):
                self.files[number] = list(receipt["files"])
                for group in receipt["groups"]:
                    inputs = Inputs(tuple(group["columns"]), tuple(group["files"]))
                    keys[inputs].append(np.array(list(group["results"]), "S"))
                    offsets[inputs].append(np.array(list(map(results.add, group["results"].values()))))
        self._known = {}
        for inputs in keys:
            order = np.argsort(own := np.concatenate(keys[inputs]))
            self._known[inputs] = own[order], np.concatenate(offsets[inputs])[order]

    def find(self, table: Loose, place: int) -> int:
        """Where in the spool a row's result is, or -1."""
        for inputs, (keys, offsets) in self._known.items():
            key = self._key(table, place, inputs).encode()
            if (at := keys.searchsorted(key)) < len(keys) and keys[at] == key:
                return int(offsets[at])
        return -1

    def withdraw(self, number: int) -> None:
        """Before a shard is written, lest an old receipt vouch for it."""
        self._out.remove(_name(number))
        self.files.pop(number, None)

    def commit(self, shard: Shard, written: Written) -> list[int]:
        """Gives where in the spool each row's result is, or -1."""
        for name, size in list(written.sizes.items())[-1:]:
            if self._out.size(name) != size:
                raise Error(f"{name} was written, but is not in {self._out}. Give a folder that all machines share.")
        groups, offsets = defaultdict[Inputs, dict[str, Any]](dict), []
        for table, place, outcome in zip(shard.rows, shard.places, written.results, strict=True):
            if isinstance(outcome, str):
                offsets.append(-1)
            else:
                groups[outcome[1]][self._key(table, place, outcome[1])] = result = outcome[0]._asdict()
                offsets.append(self._results.add(result))
        if groups:
            listed = [inputs._asdict() | {"results": results} for inputs, results in groups.items()]
            self._out.write(_name(shard.number), json.dumps({"files": written.sizes, "groups": listed}).encode())
            self.files[shard.number] = list(written.sizes)
        return offsets

    def _read(self, name: str) -> Any:
        with suppress(ValueError), self._out.path(name).open("rb") as file:  # not every store writes all or nothing
            return json.load(file)
        return None

    def _key(self, table: Loose, place: int, inputs: Inputs) -> str:
        cells = list(map(table.value_of, inputs.columns))
        text = json.dumps([cells, [_stamps(table, column) for column in inputs.files], self._in_order and place])
        return hashlib.blake2b(without_secrets(text).encode(), digest_size=16).hexdigest()


def without_secrets(text: str) -> str:
    """A signature changes whenever it is renewed."""
    return replace_secrets(text, lambda secret: "" if secret.endswith("@") or _SIGNED.search(secret) else secret)


_SIGNED = re.compile(r"(?:^|&)(?:[\w-]*signature|sig|token)=", re.IGNORECASE)


def _name(number: int) -> str:
    return f"receipts/{number:06}.json"


def _stamps(table: Loose, column: str) -> list[object]:
    cell = table.value_of(column)
    try:
        paths = messages.clip_paths(cell) if column == messages.COLUMN else [cell] if isinstance(cell, str) else []
        return [_stamp(table.resolve(0, path, column)) for path in paths]
    except (OSError, ValueError):
        return []


def _stamp(location: Location) -> object:
    file = str(location)
    if is_command(location):
        if not (pipe := understood(location)):
            return location.folder
        file = joined(location.folder, pipe.file) if is_relative(pipe.file) else pipe.file
    if protocol_of(file):
        return file
    # Files from one archive often share a size and a time, and in two folders they may share a name too.
    folder, name = os.path.split(path := parse(file).file)
    stat = os.stat(path)
    return _real(folder), name, stat.st_size, stat.st_mtime_ns


_real = lru_cache(maxsize=1024)(os.path.realpath)
