"""Timed annotations: subtitles, TextGrids, NIST's formats, and lists of segments within a row.

wavefeed has its own parsers, because the usual libraries skip a bad cue or do not say on which line it is. Each of them
also misreads something that real files hold: `,5` as 5 ms, `&amp;`, YouTube's rolling cues, or a speaker called NA. The
tests compare our parsers with those libraries.
"""
