"""A file with a key and a value on each line, as Kaldi's are, held by Arrow."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.faults import error_at
from wavefeed.manifests.manifest import Manifest
from wavefeed.storage.paths import AnyPath


class KeyedLines(NamedTuple):
    """The lines that are not blank."""

    numbers: NDArray[np.int64]
    keys: pa.ChunkedArray
    """Each line's first word."""
    values: pa.ChunkedArray
    """The rest of each, which may be empty. It is None where the line was reported for a byte that is no text."""

    @classmethod
    def of(cls, manifest: Manifest, file: AnyPath) -> "KeyedLines":
        numbers = [np.zeros(0, np.int64)]
        keys = []
        values = []
        for first, passage in manifest.passages(file):
            data, spoilt = _encoded(manifest, file, first, passage)
            lines = pc.utf8_trim_whitespace(pc.split_pattern(pa.scalar(data, pa.string()), "\n").values)
            filled = pc.indices_nonzero(pc.binary_length(lines))
            padded = pc.binary_join_element_wise(lines.take(filled), " ", "")  # so that each has a second part
            parts = pc.utf8_split_whitespace(padded, max_splits=1)
            numbers.append(first + np.asarray(filled).astype(np.int64))
            keys.append(pc.list_element(parts, 0))
            rest = pc.utf8_rtrim_whitespace(pc.list_element(parts, 1))
            values.append(pc.if_else(np.isin(numbers[-1], spoilt), None, rest) if spoilt else rest)
        return cls(np.concatenate(numbers), pa.chunked_array(keys, pa.string()), pa.chunked_array(values, pa.string()))

    def repeats(self) -> NDArray[np.int64]:
        """The positions of the lines whose key an earlier line has."""
        is_sorted = pc.all(pc.less(self.keys[:-1], self.keys[1:]), min_count=0).as_py()
        if is_sorted:
            return np.zeros(0, np.int64)
        return np.flatnonzero(positions_in(self.keys, self.keys) != np.arange(len(self.keys)))

    def refuse_repeats(self, file: AnyPath) -> None:
        for position in self.repeats().tolist():
            cause = "an earlier line has this id. Keep one line for it."
            raise error_at(file, int(self.numbers[position]), cause, row_id=self.keys[position].as_py())


def positions_in(keys: pa.ChunkedArray, wanted: pa.ChunkedArray) -> NDArray[np.int64]:
    """Where among `keys` each of `wanted` first comes, or -1."""
    return np.asarray(pc.index_in(wanted, keys).fill_null(-1), np.int64)


def _encoded(manifest: Manifest, file: AnyPath, first: int, passage: str) -> tuple[bytes, list[int]]:
    """A passage as UTF-8, and the numbers of its lines that hold a stray byte. Those are reported."""
    try:
        return passage.encode(), []
    except UnicodeEncodeError:
        spoilt = []
        for number, line in enumerate(passage.split("\n"), first):
            if line.encode(errors="replace").decode() != line:
                cause = f"a byte is not {manifest.encoding} text. Mend it, or pass encoding=."
                manifest.fault(number, cause, file, row_id=line.encode(errors="replace").split()[0].decode())
                spoilt.append(number)
        return passage.encode(errors="replace"), spoilt
