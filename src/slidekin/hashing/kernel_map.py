"""Kernel maps: the Gaussian similarities of rows to a set of anchors."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import Hasher, sample_random_indices
from slidekin.hashing.options import IntegerRange, RealRange, compute_set_offsets, get_set_slices


@dataclass(frozen=True, kw_only=True)
class KernelHasher(Hasher):
    """A hasher that projects a row's kernel map."""

    anchors: Annotated[int, IntegerRange(2, 2048)] = 300
    bandwidth: Annotated[float, RealRange(0.01, 100)] = 1.0

    def project(self, state: Arrays, rows: Features) -> Features:
        return compute_kernel_map(state, rows) @ state["projection"]


def compute_squared_distances(rows: Features, anchors: Features) -> Features:
    distances = rows @ anchors.T
    distances *= -2
    distances += np.einsum("ij,ij->i", rows, rows)[:, None]
    distances += np.einsum("ij,ij->i", anchors, anchors)
    return np.maximum(distances, 0, out=distances)


def fit_kernel(
    rows: Features,
    anchor_count: int,
    bandwidth: float,
    random: np.random.Generator,
    edges: NDArray[np.int64] | None = None,
) -> Arrays:
    """Return a kernel exp(−d² / w) per feature set, with sampled anchors and equal weights.

    w is ``bandwidth`` times the mean squared distance between rows, which is 2 after normalisation.
    ``edges`` holds the sets' column offsets.
    """
    edges = compute_set_offsets(None, rows.shape[1]) if edges is None else edges
    set_count = len(edges) - 1
    kernel = {
        "anchors": rows[sample_random_indices(len(rows), anchor_count, random)],
        "edges": edges,
        "widths": np.full(set_count, 2 * bandwidth, np.float32),
        "shares": np.full(set_count, 1 / set_count, np.float32),
    }
    means = [
        _evaluate_gaussian(kernel, rows, set_index).mean(axis=0, dtype="f8")
        for set_index in range(set_count)
    ]
    return {**kernel, "kernel_means": np.array(means, np.float32)}


def compute_set_maps(kernel: Arrays, rows: Features) -> list[Features]:
    """Return each feature set's kernel values, centred on their sample mean."""
    means = kernel["kernel_means"]
    return [
        _evaluate_gaussian(kernel, rows, set_index) - mean for set_index, mean in enumerate(means)
    ]


def compute_kernel_map(kernel: Arrays, rows: Features) -> Features:
    """Return the weighted sum of the feature sets' kernel maps, shaped (rows, anchors)."""
    total = np.zeros((len(rows), len(kernel["anchors"])), np.float32)
    for weight, values in zip(kernel["shares"], compute_set_maps(kernel, rows), strict=True):
        total += weight * values
    return total


def _evaluate_gaussian(kernel: Arrays, rows: Features, set_index: int) -> Features:
    columns = get_set_slices(kernel["edges"])[set_index]
    values = compute_squared_distances(rows[:, columns], kernel["anchors"][:, columns])
    values /= -kernel["widths"][set_index]
    return np.exp(values, out=values)
