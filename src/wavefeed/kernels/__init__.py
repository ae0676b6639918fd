"""The loops that numba compiles. Other folders reach them through `kernel.py` alone, which imports no numba."""
