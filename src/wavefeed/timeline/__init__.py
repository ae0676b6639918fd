"""Cutting long recordings into rows: `Corpus.segments`, `windows` and `chunks`.

Each finds time **spans** of its rows by arithmetic, and caches them in a file. The new table reads everything else from
the old one, through each span's **parent**: the row that it was cut from.
"""
