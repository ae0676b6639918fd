"""Lhotse's cuts, recordings, supervisions and features as rows, wherever they are stored."""
