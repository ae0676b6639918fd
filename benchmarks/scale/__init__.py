"""Indexing, planning, resuming and memory on millions of rows. No audio is read. Run it with `make bench-scale`."""
