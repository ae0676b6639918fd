"""Where bytes come from, and where derived data is kept."""
