"""Two-label segmentation by a minimum cut (Boykov and Jolly, 2001)."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from slidekin.applications.mammograms.regions import Mask
from slidekin.core.types import FloatArray, Int64Array

_CAPACITY_SCALE = 100
"""SciPy's capacities are integers, so costs are counted in hundredths."""


def build_edges(image: FloatArray, smoothness: float) -> tuple[Int64Array, Int64Array, FloatArray]:
    """Return each pair of 8-neighbours and the cost of separating it, which falls with contrast."""
    indices = np.arange(image.size).reshape(image.shape)
    pairs = [
        (indices[:, :-1], indices[:, 1:], 1),
        (indices[:-1], indices[1:], 1),
        (indices[:-1, :-1], indices[1:, 1:], np.sqrt(2)),
        (indices[:-1, 1:], indices[1:, :-1], np.sqrt(2)),
    ]
    first, second = (np.concatenate([np.ravel(pair[end]) for pair in pairs]) for end in (0, 1))
    lengths = np.concatenate(
        [np.full(start_indices.size, length) for start_indices, _, length in pairs]
    )
    squared_differences = (image.flat[first] - image.flat[second]) ** 2
    return (
        first,
        second,
        smoothness * np.exp(-squared_differences / (2 * squared_differences.mean() or 1)) / lengths,
    )


def compute_min_cut(evidence: FloatArray, image: FloatArray, smoothness: float) -> Mask:
    """Return the mask that maximises the sum of ``evidence`` minus the cost of its boundary."""
    first, second, costs = build_edges(image, smoothness)
    pixel_count, gains = evidence.size, evidence.ravel()
    source, sink, pixels = pixel_count, pixel_count + 1, np.arange(pixel_count)
    tails = np.concatenate([first, second, np.where(gains > 0, source, pixels)])
    heads = np.concatenate([second, first, np.where(gains > 0, pixels, sink)])
    capacities = np.rint(_CAPACITY_SCALE * np.concatenate([costs, costs, np.abs(gains)]))
    ends = tails.astype(np.int32), heads.astype(np.int32)
    graph = csr_array((capacities.astype(np.int32), ends), shape=(pixel_count + 2, pixel_count + 2))
    residual = (graph - maximum_flow(graph, source, sink).flow) > 0
    inside = np.zeros(pixel_count + 2, bool)
    inside[breadth_first_order(residual, source, return_predecessors=False)] = True
    return inside[:pixel_count].reshape(evidence.shape)
