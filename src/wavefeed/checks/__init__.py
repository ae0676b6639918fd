"""Looking at a corpus before training on it."""
