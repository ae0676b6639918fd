"""Ranks: which one this process is, whether all agree on their plan, and results across them."""
