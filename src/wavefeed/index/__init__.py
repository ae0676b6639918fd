"""The index: a manifest's rows as one memory-mapped Arrow file in the cache."""
