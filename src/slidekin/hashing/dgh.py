"""Discrete graph hashing."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import sparse

from slidekin.core.types import Arrays, Features
from slidekin.hashing.anchor_graph import (
    GraphHasher,
    compute_anchor_means,
    compute_anchor_weights,
    compute_eigenfunctions,
)
from slidekin.hashing.base import Labels, sample_random_indices
from slidekin.hashing.linear import compute_principal_axes, compute_signs, fit_quantising_rotation
from slidekin.hashing.options import IntegerRange, RealRange

_MAX_ROWS = 8192
_ROTATION_STEPS = 20
_ASCENT_STEPS = 20
_RHO_CANDIDATES = (0.1, 0.2, 0.4, 0.8, 1.6)
_MAX_IMBALANCE = 0.5


@dataclass(frozen=True, kw_only=True)
class DiscreteGraphHashing(GraphHasher):
    """Binary codes B that maximise tr(BᵀAB) + rho tr(BᵀY) on an anchor graph A, unrelaxed.

    From Liu, Mu, Kumar and Chang, "Discrete graph hashing" (2014), with the rotated initialisation
    (DGH-R). It alternates B ← sign(2AB + rho Y), repeated until no bit changes, with the Y nearest
    to B for which 1ᵀY = 0 and YᵀY = nI. A new row with anchor weights z has the code sign(BᵀZΛ⁻¹z).

    Departures:

    - Stored tiles are coded as new rows, so tiles added later are coded alike. The paper keeps B.
    - The first Y is computed from the first B, not taken from the rotated eigenvectors.
    - Where B has dependent columns, Y is not completed with random orthogonal ones.
    - The B step stops after 20 updates, not 300, and ``iterations`` is 10, not 20.
    """

    rho: Annotated[float | None, RealRange(0, 1000)] = None
    """Near one, no bit changes from its initial value; near zero, some bits become constant. The
    default is the smallest of ``_RHO_CANDIDATES`` that keeps the bits approximately balanced."""
    iterations: Annotated[int, IntegerRange(0, 1000)] = 10

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        random = self.create_rng()
        rows = rows[sample_random_indices(len(rows), _MAX_ROWS, random)]
        graph = self.fit_graph(rows, random)
        weights = compute_anchor_weights(graph, rows)
        codes = self.solve_codes(weights, self.resolve_graph_bits(graph), random)
        return {**graph, "projection": compute_anchor_means(weights, codes)}

    def solve_codes(
        self, weights: sparse.csr_array, bits: int, random: np.random.Generator
    ) -> Features:
        """Return B, with values of ±1, for the rows whose anchor weights are ``weights``."""
        values, projection = compute_eigenfunctions(weights, bits)
        embedding = weights @ (projection * values)
        initial_codes = compute_signs(
            embedding @ fit_quantising_rotation(embedding, _ROTATION_STEPS, random)
        )
        max_imbalance = max(_MAX_IMBALANCE, np.abs(initial_codes.mean(axis=0)).max())
        for rho in _RHO_CANDIDATES if self.rho is None else [self.rho]:
            codes = self._alternate_updates(weights, initial_codes, rho)
            if np.abs(codes.mean(axis=0)).max() <= max_imbalance:
                break
        return codes

    def _alternate_updates(
        self, weights: sparse.csr_array, codes: Features, rho: float
    ) -> Features:
        for _ in range(self.iterations):
            previous = codes
            codes = _ascend_gradient(weights, codes, rho * decorrelate_codes(codes))
            if np.array_equal(previous, codes):
                break
        return codes


def decorrelate_codes(codes: Features) -> Features:
    """Return the Y nearest to ``codes``, and within their span, with 1ᵀY = 0 and YᵀY = nI."""
    centred = codes - codes.mean(axis=0)
    squares, axes = compute_principal_axes(centred, codes.shape[1])
    scale = np.sqrt(len(codes) / squares.clip(min=1e-6)).astype(np.float32)
    return centred @ ((axes * scale) @ axes.T)


def _ascend_gradient(weights: sparse.csr_array, codes: Features, linear_term: Features) -> Features:
    """Apply the signed gradient method. The objective is convex in B, so no step lowers it."""
    for _ in range(_ASCENT_STEPS):
        gradient = 2 * (weights @ compute_anchor_means(weights, codes)) + linear_term
        flips = gradient * codes < 0
        if not flips.any():
            break
        codes = np.where(flips, -codes, codes)
    return codes
