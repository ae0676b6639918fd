"""The order of epochs. Saved states rely on every detail of its sequence of batches, so that is frozen."""
