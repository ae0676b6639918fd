"""Recognising the format of a manifest, and reading the manifest as chunks of rows."""
