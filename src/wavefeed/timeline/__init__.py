"""Cutting long recordings into rows: `Corpus.segments`, `windows` and `chunks`.

Each method computes time **spans** of its rows without reading audio, and caches them in a file. The new table reads
all other values from the old table, through each span's **parent**: the row that it was cut from.
"""
