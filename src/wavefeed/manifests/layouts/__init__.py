"""Corpus layouts. Each describes one known corpus: what its columns mean, and where its audio or transcripts are.

`known.py` holds the layouts. A layout changes the rows that a format has read, and parses no manifest itself.
"""
