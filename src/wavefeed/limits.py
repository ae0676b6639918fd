"""Bounds on what is read, far above what real corpora need. Past one comes a refusal, not a stall or a crash."""

from wavefeed.errors import Error

LINE_CHARACTERS = 1 << 26
JSON_ROW_CHARACTERS = 1 << 32
"""A row of a manifest that is one JSON value."""
NESTING = 100
CHANNELS = 256
RATE = 1_000_000
SAMPLES = 1 << 30
"""Decoded at once, in all channels together, before and after resampling."""
COMMAND_BYTES = 1 << 32
SPOOL_BYTES = 8_000_000_000
"""Unpacked Parquet row groups in the cache."""
SEEK_TABLE_BYTES = 8_000_000_000
"""Seek tables in the cache."""
SEEK_TABLE_MEMORY_BYTES = 1 << 25
"""Seek tables in the memory of one process."""
WORKBOOK_BYTES = 1 << 31
"""An Excel workbook, unpacked."""
COLUMNS = 20_000
SPARSE_COLUMNS = 1000
"""Columns among neighbouring rows, where each row has only a few of them."""
CUE_CHARACTERS = 10_000
"""A line of subtitles or of timed labels."""
YAML_REPEATS = 100_000
"""The values that a YAML file's aliases stand for."""
SECONDS = 10_000_000
"""A row's start and its duration."""
CHUNKS_A_ROW = 10_000_000
EPOCH_ROWS = 1 << 32
EXPANSION = 500
"""How many times larger a compressed file may become, once it is past `_HARMLESS_BYTES`."""
_HARMLESS_BYTES = 1 << 26


def refuse_expansion(name: object, compressed: int, unpacked: int) -> None:
    """Raise an error for a file of which so many bytes have become so many."""
    if unpacked > max(_HARMLESS_BYTES, EXPANSION * compressed):
        raise Error(
            f"{name}: it expands past the limit of {EXPANSION} times its size. If that is right, unpack it first."
        )
