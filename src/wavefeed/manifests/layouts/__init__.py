"""A layout describes one known corpus: what its columns mean, and where its audio or its transcripts lie.

`known.py` holds the descriptions. They change the rows that a format has read, and parse no manifest themselves.
"""
