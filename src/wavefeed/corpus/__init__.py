"""Corpora: manifests, the index that they are read into, and rows."""
