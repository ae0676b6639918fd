"""Cutting long recordings into rows: `Corpus.segments`, `windows` and `chunks`.

Each finds **stretches** of its rows by arithmetic on times, and keeps them as a file in the cache. The new table reads
all else from the old one, through each stretch's **parent**: the row that it was cut from.
"""
