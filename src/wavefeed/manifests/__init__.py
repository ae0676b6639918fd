"""Manifests: recognising their format, and reading them as chunks of rows."""
