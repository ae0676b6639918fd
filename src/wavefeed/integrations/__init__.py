"""Trainers that need help to run a loader exactly. Each module imports its framework, so import it by name."""
