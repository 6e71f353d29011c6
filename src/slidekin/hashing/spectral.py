"""Spectral hashing."""

from dataclasses import dataclass

import numpy as np

from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import Hasher, Labels
from slidekin.hashing.linear import compute_principal_axes


@dataclass(frozen=True, kw_only=True)
class SpectralHashing(Hasher):
    """Hashes by the smoothest eigenfunctions of the Laplacian on the rows' bounding box.

    From Weiss, Torralba and Fergus, "Spectral hashing" (2008). Along a principal axis on which the
    rows span a to b, mode k is cos(kπ (x − a) / (b − a)); the lowest frequencies give the bits.
    """

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        bits = self.requested_bits
        axes = compute_principal_axes(rows, min(bits, rows.shape[1]))[1]
        values = rows @ axes
        low, span = values.min(axis=0), np.ptp(values, axis=0).clip(min=1e-12)
        frequencies = np.pi * np.arange(1, bits + 1, dtype=np.float32) / span[:, None]
        lowest = np.argsort(frequencies, axis=None, kind="stable")[:bits]
        axis, frequency = lowest // bits, frequencies.ravel()[lowest]
        return {"projection": axes[:, axis] * frequency, "phases": low[axis] * frequency}

    def project(self, state: Arrays, rows: Features) -> Features:
        return np.cos(rows @ state["projection"] - state["phases"])
