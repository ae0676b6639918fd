"""Reading a file with a key and a value on each line, as Kaldi's files are, into Arrow arrays."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.manifests.manifest import Manifest
from wavefeed.problems import error_at
from wavefeed.storage.paths import AnyPath


class KeyedLines(NamedTuple):
    """The non-blank lines of a file."""

    numbers: NDArray[np.int64]
    keys: pa.ChunkedArray
    """Each line's first word."""
    values: pa.ChunkedArray
    """The rest of each line, which may be empty. None stands for a line that was reported for an invalid byte."""

    @classmethod
    def of(cls, manifest: Manifest, file: AnyPath) -> "KeyedLines":
        numbers = [np.zeros(0, np.int64)]
        keys = []
        values = []
        for first, passage in manifest.passages(file):
            data, bad_lines = _encoded(manifest, file, first, passage)
            lines = pc.utf8_trim_whitespace(pc.split_pattern(pa.scalar(data, pa.string()), "\n").values)
            non_empty = pc.indices_nonzero(pc.binary_length(lines))
            padded = pc.binary_join_element_wise(lines.take(non_empty), " ", "")  # so that each has a second part
            parts = pc.utf8_split_whitespace(padded, max_splits=1)
            numbers.append(first + np.asarray(non_empty).astype(np.int64))
            keys.append(pc.list_element(parts, 0))
            rest = pc.utf8_rtrim_whitespace(pc.list_element(parts, 1))
            values.append(pc.if_else(np.isin(numbers[-1], bad_lines), None, rest) if bad_lines else rest)
        return cls(np.concatenate(numbers), pa.chunked_array(keys, pa.string()), pa.chunked_array(values, pa.string()))

    def repeats(self) -> NDArray[np.int64]:
        """Return the positions of the lines that repeat an earlier line's key."""
        is_sorted = pc.all(pc.less(self.keys[:-1], self.keys[1:]), min_count=0).as_py()
        if is_sorted:
            return np.zeros(0, np.int64)
        return np.flatnonzero(positions_in(self.keys, self.keys) != np.arange(len(self.keys)))

    def check_unique_keys(self, file: AnyPath) -> None:
        for position in self.repeats().tolist():
            cause = "an earlier line has this id. Keep one line for it."
            raise error_at(file, int(self.numbers[position]), cause, row_id=self.keys[position].as_py())


def positions_in(keys: pa.ChunkedArray, wanted: pa.ChunkedArray) -> NDArray[np.int64]:
    """Return the first position in `keys` of each of `wanted`, or -1."""
    return np.asarray(pc.index_in(wanted, keys).fill_null(-1), np.int64)


def _encoded(manifest: Manifest, file: AnyPath, first: int, passage: str) -> tuple[bytes, list[int]]:
    """Return a passage as UTF-8, and the numbers of the lines that hold an invalid byte. Report those lines."""
    try:
        return passage.encode(), []
    except UnicodeEncodeError:
        bad_lines = []
        for number, line in enumerate(passage.split("\n"), first):
            if line.encode(errors="replace").decode() != line:
                cause = f"a byte is not {manifest.encoding} text. Fix it, or pass encoding=."
                manifest.report_bad_row(number, cause, file, row_id=line.encode(errors="replace").split()[0].decode())
                bad_lines.append(number)
        return passage.encode(errors="replace"), bad_lines
