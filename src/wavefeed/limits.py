"""Bounds on what is read, far above what real corpora need. Past one comes a refusal, not a stall or a crash."""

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
