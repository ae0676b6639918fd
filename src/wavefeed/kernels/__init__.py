"""The loops that numba compiles, and their NumPy fallbacks.

Other folders call the compiled loops only through `kernel.py`, which does not import numba.
"""
