"""Offline work on a whole corpus: features, codes and other arrays, shards, and exported manifests."""
