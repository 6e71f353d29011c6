"""Reordering of a partition's rows, so that each group of ``LANES`` slots holds similar rows.

Partitions are not padded, so several may occupy one group. A *subgroup* is the intersection of a
partition and a group. Its index is the sum of their indices.
"""

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Float32Array, Int64Array
from slidekin.kernels.interleaved import LANES, Table
from slidekin.kernels.quantise import compute_dot
from slidekin.kernels.topk import kernel, noalloc_kernel

_MAX_BATCH_ROWS = 4096
_POWER_ITERATIONS = 3
_MIN_SPLIT_FRACTION = 1 / 8


@kernel
def reorder_rows(
    bits: int,
    packed: Table,
    rows: NDArray[np.uint32],
    starts: Int64Array,
    centroids: Float32Array,
    means: Float32Array,
    mean_residuals: Float32Array,
) -> None:
    """Reorder ``rows`` within each partition, and write each subgroup's mean offset to ``means``.

    A row's offset is relative to its centroid. ``mean_residuals`` receives the mean part of the
    rows' biases that their decoded offsets do not account for.
    """
    for partition in range(len(starts) - 1):
        start, subgroup_offset = starts[partition], partition - starts[0] // LANES
        while start < starts[partition + 1]:
            stop = min(starts[partition + 1], start // LANES * LANES + _MAX_BATCH_ROWS)
            batch_rows = rows[start:stop].copy()
            offsets, residuals = (
                np.empty((len(batch_rows), means.shape[1]), np.float32),
                np.empty(len(batch_rows)),
            )
            for i in range(len(batch_rows)):
                bias = _decode_row(bits, packed[batch_rows[i]], offsets[i])
                residuals[i] = (
                    bias
                    - compute_dot(offsets[i], offsets[i])
                    - 2 * compute_dot(offsets[i], centroids[partition])
                )
            order = _order_by_bisection(offsets, start)
            for slot in range(start, stop):
                group, i = slot // LANES, order[slot - start]
                weight = 1 / (min(stop, (group + 1) * LANES) - max(start, group * LANES))
                rows[slot] = batch_rows[i]
                mean_residuals[group + subgroup_offset] += weight * residuals[i]
                _add_scaled(means[group + subgroup_offset], np.float32(weight), offsets[i])
            start = stop


@noalloc_kernel
def _decode_row(bits: int, row: Table, values: Float32Array) -> np.float32:
    """Decode the fields of ``row`` into ``values``, and return its bias."""
    scale, max_field = np.uint32(row[-2]).view(np.float32), 2**bits - 1
    word_count, midpoint = len(row) - 2, np.float32(max_field / 2)
    for field in range(8 // bits):
        field_values = values[4 * word_count * field :]
        for i in range(4 * word_count):
            field_values[i] = scale * (
                np.float32(row[i >> 2] >> (8 * (i & 3) + bits * field) & max_field) - midpoint
            )
    return np.uint32(row[-1]).view(np.float32)


@kernel
def _order_by_bisection(points: Float32Array, first_slot: int) -> Int64Array:
    """Return an order of ``points`` from recursive bisection at group boundaries."""
    order, projections = np.arange(len(points)), np.empty(len(points), np.float32)
    direction, pending_ranges = np.empty(points.shape[1], np.float32), [(0, len(points))]
    while pending_ranges:
        low, high = pending_ranges.pop()
        group_boundary = low + LANES - (first_slot + low) % LANES
        if group_boundary < high:
            _project_on_principal_axis(points, order[low:high], direction, projections[low:high])
            ranks = np.argsort(projections[low:high])
            order[low:high] = order[low:high][ranks]
            split = low + _find_best_split(projections[low:high][ranks], group_boundary - low)
            pending_ranges.extend([(low, split), (split, high)])
    return order


@noalloc_kernel
def _project_on_principal_axis(
    points: Float32Array, indices: Int64Array, direction: Float32Array, projections: Float32Array
) -> None:
    """Write the centred projections of ``points[indices]`` on their principal axis.

    The axis is estimated by power iteration, and the projections have an arbitrary scale.
    """
    for i in range(len(direction)):
        direction[i] = points[indices[0], i] - points[indices[-1], i]
    for iteration in range(_POWER_ITERATIONS + 1):
        if iteration:
            direction[:] = 0
            for i in range(len(indices)):
                _add_scaled(direction, projections[i], points[indices[i]])
        mean = max_magnitude = 0.0
        for i in range(len(indices)):
            projections[i] = compute_dot(points[indices[i]], direction)
            mean += projections[i] / len(indices)
            max_magnitude = max(max_magnitude, abs(projections[i]))
        for i in range(len(indices)):
            projections[i] = (projections[i] - mean) / max(max_magnitude * len(indices), 1e-37)


@noalloc_kernel
def _find_best_split(projections: Float32Array, first_boundary: int) -> int:
    """Return the group boundary of highest between-class variance.

    ``projections`` is sorted and has zero mean. Boundaries are ``LANES`` apart.
    """
    point_count, prefix_sum, best_variance, split = len(projections), 0.0, -1.0, first_boundary
    for i in range(1, point_count):
        prefix_sum += projections[i - 1]
        if (
            i % LANES == first_boundary % LANES
            and min(i, point_count - i) + LANES >= _MIN_SPLIT_FRACTION * point_count
        ):
            between_variance = prefix_sum * prefix_sum / (i * (point_count - i))
            if between_variance > best_variance:
                best_variance, split = between_variance, i
    return split


@noalloc_kernel
def _add_scaled(total: Float32Array, weight: np.float32, values: Float32Array) -> None:
    for i in range(len(total)):
        total[i] += weight * values[i]
