"""Running a task over a plan: prefetch, position and devices."""
