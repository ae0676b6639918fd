"""The decoders, one format a file."""
