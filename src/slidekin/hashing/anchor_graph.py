"""Anchor graphs, whose edges join rows that are near the same cluster centres.

From Liu, He and Chang, "Large graph construction for scalable semi-supervised learning" (2010).
With Z the rows' weights on their nearest anchors and Λ its column sums, the adjacency is ZΛ⁻¹Zᵀ.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import Hasher, sample_random_indices
from slidekin.hashing.kernel_map import compute_squared_distances
from slidekin.hashing.kmeans import fit_kmeans
from slidekin.hashing.linear import compute_inverse_sqrt, compute_top_eigenpairs
from slidekin.hashing.options import IntegerRange, compute_set_offsets, get_set_slices

_MAX_CLUSTERED_ROWS = 8192
_LLOYD_STEPS = 5
_BATCH_SIZE = 2048


@dataclass(frozen=True, kw_only=True)
class GraphHasher(Hasher):
    """A hasher that projects a row's weights on its ``nearest`` anchors."""

    anchors: Annotated[int | None, IntegerRange(2, 2048)] = None
    """The anchor count. The default is ``max(300, 2 * bits)``."""
    nearest: Annotated[int, IntegerRange(1, 64)] = 5

    def project(self, state: Arrays, rows: Features) -> Features:
        return compute_anchor_weights(state, rows) @ state["projection"]

    def fit_graph(
        self, rows: Features, random: np.random.Generator, edges: NDArray[np.int64] | None = None
    ) -> Arrays:
        """Fit k-means anchors for each feature set. ``edges`` holds the sets' column offsets."""
        edges = compute_set_offsets(None, rows.shape[1]) if edges is None else edges
        anchor_count = min(self.anchors or max(300, 2 * self.requested_bits), len(rows))
        nearest = min(self.nearest, anchor_count)
        rows = rows[sample_random_indices(len(rows), _MAX_CLUSTERED_ROWS, random)]
        anchors, widths = [], []
        for columns in get_set_slices(edges):
            anchors.append(fit_kmeans(rows[:, columns], anchor_count, _LLOYD_STEPS))
            widths.append(
                _estimate_width(_find_nearest_anchors(rows[:, columns], anchors[-1], nearest)[1])
            )
        return {
            "anchors": np.hstack(anchors),
            "edges": edges,
            "widths": np.array(widths, np.float32),
            "nearest": np.array([nearest]),
        }

    def resolve_graph_bits(self, graph: Arrays, bits_per_vector: int = 1) -> int:
        """Return the code length, checked against the number of non-trivial eigenvectors."""
        anchor_count = len(graph["anchors"])
        constraint = f"{anchor_count:,} anchors (the option `anchors`; at most one per tile)"
        return self.resolve_bits(bits_per_vector * (anchor_count - 1), constraint)


def compute_anchor_weights(graph: Arrays, rows: Features) -> sparse.csr_array:
    """Return Z, the Gaussian weights of each row on its nearest anchors. Its rows sum to one."""
    anchors, nearest, set_count = graph["anchors"], int(graph["nearest"][0]), len(graph["widths"])
    indices, weights = [], []
    for set_index, columns in enumerate(get_set_slices(graph["edges"])):
        anchor_indices, distances = _find_nearest_anchors(
            rows[:, columns], anchors[:, columns], nearest
        )
        values = np.exp((distances.min(1, keepdims=True) - distances) / graph["widths"][set_index])
        indices.append(anchor_indices + set_index * len(anchors))
        weights.append(values / (set_count * values.sum(axis=1, keepdims=True)))
    row_starts = np.arange(len(rows) + 1) * nearest * set_count
    return sparse.csr_array(
        (np.hstack(weights).ravel(), np.hstack(indices).ravel(), row_starts),
        shape=(len(rows), set_count * len(anchors)),
    )


def compute_affinities(rows: Features, anchors: Features, count: int) -> sparse.csr_array:
    """Return exp(−d² / σ²) for each row's ``count`` nearest anchors, not normalised.

    σ is the mean distance from a row to the last of those anchors.
    """
    indices, squares = _find_nearest_anchors(rows, anchors, count)
    values = np.exp(-squares.astype(np.float64) / _estimate_width(squares))
    row_starts = np.arange(len(rows) + 1) * count
    return sparse.csr_array(
        (values.ravel(), indices.ravel(), row_starts), (len(rows), len(anchors))
    )


def _estimate_width(squares: Features) -> float:
    return max(np.sqrt(squares.max(axis=1)).mean() ** 2, 1e-6)


def compute_anchor_means(weights: sparse.csr_array, values: Features) -> Features:
    """Return Λ⁻¹ZᵀV, the weighted mean of ``values`` per anchor. Z times this equals ZΛ⁻¹ZᵀV."""
    return (weights.T @ values) / weights.sum(axis=0).clip(min=1e-12)[:, None]


def compute_eigenfunctions(weights: sparse.csr_array, count: int) -> tuple[Features, Features]:
    """Return the adjacency's top ``count`` eigenvalues, and W such that ZW are the eigenvectors.

    The eigenvectors have mean zero and mean square one. The constant eigenvector is excluded.
    """
    weights64 = weights.astype(np.float64)
    degrees = weights64.sum(axis=0)
    scale = compute_inverse_sqrt(degrees, 1e-12)
    anchor_adjacency = (weights64.T @ weights64).toarray() * scale * scale[:, None]
    # Deflated explicitly, since a disconnected graph has several eigenvalues equal to one.
    constant = np.sqrt(degrees / degrees.sum())
    values, vectors = compute_top_eigenpairs(anchor_adjacency - np.outer(constant, constant), count)
    projection = (
        np.sqrt(weights.shape[0]) * scale[:, None] * vectors * compute_inverse_sqrt(values, 1e-6)
    )
    return values.astype(np.float32), projection.astype(np.float32)


def _find_nearest_anchors(
    rows: Features, anchors: Features, count: int
) -> tuple[NDArray[np.int64], Features]:
    """Return the indices and squared distances of each row's ``count`` nearest anchors."""
    indices, distances = np.empty((len(rows), count), np.int64), np.empty((len(rows), count), "f4")
    for start in range(0, len(rows), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        all_distances = compute_squared_distances(rows[batch], anchors)
        indices[batch] = all_distances.argpartition(count - 1, axis=1)[:, :count]
        distances[batch] = np.take_along_axis(all_distances, indices[batch], axis=1)
    return indices, distances
