"""Showing batches as plots and as text."""
