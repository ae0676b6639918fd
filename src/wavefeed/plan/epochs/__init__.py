"""The order of epochs. Saved states of version 1 rely on every detail of it, so it is frozen."""
