"""Pairwise distances among a few hundred rows, for the metrics that compare whole vectors."""

import numpy as np

from slidekin.core.types import Features, Float32Array
from slidekin.kernels.topk import kernel


def compute_pairwise_distances(
    query: Features, features: Features, metric: str, centre: Features | None
) -> Float32Array:
    """Return the square distance matrix of ``query``, at index 0, and the rows of ``features``.

    ``centre`` is the origin of the angles of the centred metric.
    """
    tile_count, points = len(query), np.concatenate([query, features])
    if metric == "hamming":
        points = np.unpackbits(points, axis=1).astype(np.float32)
    if metric == "l1":
        return build_square_matrix(_compute_l1_distances(points, tile_count), tile_count)
    if metric != "cosine":  # Centring reduces the rounding error of Euclidean distances.
        points -= centre if metric == "centred" else points.mean(axis=0)
    products, squares = points @ points[tile_count:].T, np.einsum("ij,ij->i", points, points)
    if metric in ("cosine", "centred"):
        inverse_norms = 1 / np.sqrt(squares).clip(min=1e-15)
        distances = (1 - products * inverse_norms[:, None] * inverse_norms[tile_count:]).clip(min=0)
    else:
        distances = (squares[:, None] + squares[tile_count:] - 2 * products).clip(min=0)
        distances = np.rint(distances) if metric == "hamming" else np.sqrt(distances)
    np.fill_diagonal(distances[tile_count:], 0)
    return build_square_matrix(distances, tile_count)


def build_square_matrix(distances: Float32Array, tile_count: int) -> Float32Array:
    """Reduce ``distances``, shaped (tile_count + n, n), to (n + 1, n + 1).

    The first ``tile_count`` rows are the query's tiles, whose minimum is the query's distance.
    """
    matrix = np.zeros((distances.shape[1] + 1,) * 2, np.float32)
    matrix[0, 1:] = matrix[1:, 0] = distances[:tile_count].min(axis=0)
    matrix[1:, 1:] = distances[tile_count:]
    return matrix


@kernel
def _compute_l1_distances(points: Float32Array, tile_count: int) -> Float32Array:
    """Return the distances from all ``points`` to ``points[tile_count:]``."""
    distances = np.zeros((len(points), len(points) - tile_count), np.float32)
    for i in range(len(points)):
        for j in range(max(i + 1, tile_count), len(points)):
            total = np.float32(0)
            for column in range(points.shape[1]):
                total += abs(points[i, column] - points[j, column])
            distances[i, j - tile_count] = total
            if i >= tile_count:
                distances[j, i - tile_count] = total
    return distances
