"""Support for trainers that cannot run a loader exactly by themselves. Each module imports its framework."""
