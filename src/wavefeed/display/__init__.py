"""Batches and clips, for people to look at."""
