"""Writing rows so that they open again from any folder, for `save`, `pack` and `prepare`."""
