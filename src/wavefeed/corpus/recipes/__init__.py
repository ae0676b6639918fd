"""Recipes: YAML files that say which corpora to open, and how to filter and mix them. Ours, and NeMo's."""
