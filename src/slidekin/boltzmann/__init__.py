"""Boltzmann machines on NumPy arrays."""
