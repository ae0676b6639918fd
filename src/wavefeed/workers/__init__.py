"""An ordered pool of worker processes. It knows nothing of audio."""
