"""Decoding, probing and resampling."""
