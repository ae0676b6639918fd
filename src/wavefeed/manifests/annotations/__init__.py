"""Timed annotations: subtitles, TextGrids, NIST's formats, and lists of segments within a row.

The files are parsed here and not by their usual libraries. Those name no line for a fault, and each misreads something
that real files hold: `,5` as 5 ms, `&amp;`, YouTube's rolling cues, a speaker called NA. Tests use them as references.
"""
