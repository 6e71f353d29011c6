"""Numba kernels for distance scans and top-k selection on plain arrays."""
