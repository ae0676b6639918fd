"""The order of streams. Saved states of versions 2 and 4 rely on it, so it must never change."""
