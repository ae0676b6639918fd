"""Limits on what is read, far above what real corpora need. Input past a limit raises an error, not a hang or crash."""

from wavefeed.errors import Error

LINE_CHARACTERS = 1 << 26
JSON_ROW_CHARACTERS = 1 << 32
"""The length of one row in a manifest that is a single JSON value."""
NESTING = 100
CHANNELS = 256
RATE = 1_000_000
SAMPLES = 1 << 30
"""The samples that are decoded at once, in all channels together, before and after resampling."""
COMMAND_BYTES = 1 << 32
SPOOL_BYTES = 8_000_000_000
"""The total size of the unpacked Parquet row groups in the cache."""
SEEK_TABLE_BYTES = 8_000_000_000
"""The total size of the seek tables in the cache."""
SEEK_TABLE_MEMORY_BYTES = 1 << 25
"""The total size of the seek tables in the memory of one process."""
WORKBOOK_BYTES = 1 << 31
"""The unpacked size of an Excel workbook."""
COLUMNS = 20_000
SPARSE_COLUMNS = 1000
"""The distinct columns among neighbouring rows, when each row has only a few of them."""
CUE_CHARACTERS = 10_000
"""The length of a line of subtitles or of timed labels."""
YAML_REPEATS = 100_000
"""The values that a YAML file's aliases expand to."""
SECONDS = 10_000_000
"""A row's start, and a row's duration."""
CHUNKS_PER_ROW = 10_000_000
EPOCH_ROWS = 1 << 32
EXPANSION = 500
"""The ratio of a compressed file's unpacked size to its size, once it is past `_ALWAYS_ALLOWED_BYTES`."""
_ALWAYS_ALLOWED_BYTES = 1 << 26


def check_expansion(name: object, compressed: int, unpacked: int) -> None:
    """Raise an error if `compressed` bytes of a file have expanded to too many `unpacked` bytes."""
    if unpacked > max(_ALWAYS_ALLOWED_BYTES, EXPANSION * compressed):
        raise Error(
            f"{name}: the file expands past the limit of {EXPANSION} times its size. If it is valid, unpack it first."
        )
