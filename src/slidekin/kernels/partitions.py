"""The kernels' representation of a partitioned index, and the score pools of a search."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Float32Array, Int64Array
from slidekin.kernels.interleaved import (
    FULL_LANE_MASK,
    LANES,
    Keys,
    Table,
    prefetch_line,
    view_words,
)
from slidekin.kernels.simd import CACHE_LINE_BYTES
from slidekin.kernels.topk import Scalar, noalloc_kernel
from slidekin.kernels.tournament import count_internal_nodes, pop_min

CODES, MEANS, ROWS, SLOTS, FEATURES, FIRST_ROW, FIRST_GROUP, ROW_COUNT = range(8)
"""The columns of ``Partitions.segments``. The first five are addresses."""
MIN_SEARCH_DEPTH = 10
"""The minimum heap size: the stopping rules are unreliable with fewer neighbours."""
_MAX_PREFETCH_BYTES = 4096


class Partitions(NamedTuple):
    """The arrays of a search. Partition p of segment s begins at slot ``starts[p, s]``.

    Rows were projected relative to ``origin``, and distances are computed relative to ``centre``.
    The search radius is relative to the partition at which the rows read reach
    ``reference_row_count``. A query is an outlier if its squared distance to every centroid exceeds
    ``outlier_threshold``.
    """

    metric: int
    bits: int
    line_count: int
    reference_row_count: int
    outlier_threshold: float
    origin: Float32Array
    centre: Float32Array
    axes: Table
    centroids: Table
    segments: Int64Array
    starts: Int64Array


class ScorePool(NamedTuple):
    """A tournament tree whose scores begin at ``scores_offset``.

    ``locations`` has the (segment, group, partition) of each group of scores.
    """

    tree: Keys
    scores_offset: int
    locations: NDArray[np.int32]


@noalloc_kernel
def is_outside_radius(
    distance: Scalar, reference_distance: Scalar, limit: Scalar, radius: float
) -> bool:
    """Return whether a partition at squared ``distance`` is too far from the query to read.

    ``distance`` may exceed ``reference_distance`` by ``radius`` times a term that grows with
    ``limit``, the k-th best score.
    """
    return distance - reference_distance > radius * np.sqrt(limit * max(limit, reference_distance))


@noalloc_kernel
def get_selected_lanes(
    index: Partitions, lane_masks: NDArray[np.uint16], segment: int, group: int, partition: int
) -> int:
    """Return the mask of the lanes of ``group`` that are in ``partition`` and pass the filter."""
    partition_mask = compute_range_mask(
        index.starts[partition, segment], index.starts[partition + 1, segment], group
    )
    return partition_mask & lane_masks[index.segments[segment, FIRST_GROUP] + group]


@noalloc_kernel
def compute_range_mask(start: int, stop: int, group: int) -> int:
    """Return the mask of the lanes of ``group`` whose slots are in ``start:stop``."""
    return FULL_LANE_MASK << max(start - group * LANES, 0) & FULL_LANE_MASK >> max(
        (group + 1) * LANES - stop, 0
    )


@noalloc_kernel
def get_row(index: Partitions, segment: int, slot: int) -> int:
    row_count = index.segments[segment, ROW_COUNT]
    # The clamp keeps the index in bounds if the file is corrupt.
    return min(view_words(index.segments[segment, ROWS], row_count)[slot], row_count - 1)


@noalloc_kernel
def prefetch_partition(index: Partitions, partition: int) -> None:
    group_bytes = index.line_count * CACHE_LINE_BYTES
    for segment in range(len(index.segments)):
        start, stop = index.starts[partition, segment], index.starts[partition + 1, segment]
        first, last = (
            (start // LANES + partition) // LANES,
            ((stop - 1) // LANES + partition) // LANES,
        )
        if start < stop:
            prefetch_range(
                index.segments[segment, MEANS] + first * group_bytes,
                (last + 1 - first) * group_bytes,
            )


@noalloc_kernel
def prefetch_range(address: int, byte_count: int) -> None:
    for offset in range(0, min(byte_count, _MAX_PREFETCH_BYTES), CACHE_LINE_BYTES):
        prefetch_line(address + offset)


@noalloc_kernel
def write_location(location: Int64Array, segment: int, group: int, partition: int) -> None:
    location[0], location[1], location[2] = segment, group, partition


@noalloc_kernel
def read_location(location: NDArray[np.int32]) -> tuple[Any, Any, Any]:
    return np.int64(location[0]), np.int64(location[1]), np.int64(location[2])


@noalloc_kernel
def pop_best(tree: Keys, locations: NDArray[np.int32]) -> tuple[int, int, int]:
    """Pop the minimum of a built ``tree`` and return its (segment, index, partition).

    The index is ``group * LANES + lane``. The segment is -1 if the tree is empty.
    """
    score_index = pop_min(tree, count_internal_nodes(len(locations)))[0] if len(locations) else -1
    if score_index < 0:
        return -1, 0, 0
    segment, group, partition = read_location(locations[score_index // LANES])
    return segment, group * LANES + score_index % LANES, partition
