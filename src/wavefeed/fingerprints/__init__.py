"""Fingerprints: hashes of code, by which a later run can tell that the code has changed."""
