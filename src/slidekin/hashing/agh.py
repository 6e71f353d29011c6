"""Anchor graph hashing."""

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
from slidekin.hashing.base import Labels
from slidekin.hashing.options import IntegerRange


@dataclass(frozen=True, kw_only=True)
class AnchorGraphHashing(GraphHasher):
    """Hashes by the signs of an anchor graph's smoothest non-trivial eigenvectors.

    From Liu, Wang, Kumar and Chang, "Hashing with graphs" (2011). With two layers, half as many
    eigenvectors are used, and each gives a second bit that thresholds its positive and negative
    values separately.
    """

    layers: Annotated[int, IntegerRange(1, 2)] = 2

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        graph = self.fit_graph(rows, self.create_rng())
        bits = self.resolve_graph_bits(graph, self.layers)
        weights = compute_anchor_weights(graph, rows)
        first_layer_bits = -(-bits // self.layers)
        projection = compute_eigenfunctions(weights, first_layer_bits)[1]
        b_plus, b_minus = _fit_second_thresholds(
            weights, weights @ projection[:, : bits - first_layer_bits]
        )
        return {
            **graph,
            "projection": projection,
            "thresholds": np.column_stack([b_plus, b_minus]),
        }

    def project(self, state: Arrays, rows: Features) -> Features:
        values = super().project(state, rows)
        b_plus, b_minus = state["thresholds"].T
        reused = values[:, : len(b_plus)]
        return np.hstack([values, np.where(reused > 0, reused - b_plus, b_minus - reused)])


def _fit_second_thresholds(
    weights: sparse.csr_array, values: Features
) -> tuple[Features, Features]:
    """Return the thresholds b⁺ and b⁻ for each column y of ``values``.

    They balance the function (y − b⁺ where y > 0, else b⁻ − y) and minimise its graph cut.
    """
    positive, magnitudes = (values > 0).astype(np.float32), np.abs(values)
    cut = positive - weights @ compute_anchor_means(weights, positive)
    crossing_weight = (cut * positive).sum(axis=0)
    # Where no edge crosses zero, the cut does not depend on the sum of the thresholds.
    threshold_sum = np.divide(
        (cut * magnitudes).sum(axis=0),
        crossing_weight,
        np.zeros_like(crossing_weight),
        where=crossing_weight > 1e-2,
    )
    b_plus = magnitudes.mean(axis=0) + (1 - positive.mean(axis=0)) * threshold_sum
    return b_plus, threshold_sum - b_plus
