"""Writing rows so that they open again from anywhere: `save`, and what `pack` and `prepare` share with it."""
