"""The planner, which assigns rows to batches and batches to ranks. It reads no audio and starts no workers."""
