"""The order of epochs. Saved states rely on the exact sequence of batches, so it must never change."""
