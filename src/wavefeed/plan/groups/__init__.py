"""Batches of groups: each group has rows with one value of a column, and no batch has a value twice."""
