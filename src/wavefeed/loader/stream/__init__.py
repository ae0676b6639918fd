"""What a loader with `steps=` needs beside its order: sorted sources, their weights, and the saved state."""
