"""Stage 1 of ``probe``: scoring the subgroup means of the partitions near a query."""

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Float32Array, Int64Array
from slidekin.kernels.interleaved import LANES, Keys, SignedBytes, find_min_key, score_group
from slidekin.kernels.partitions import (
    MEANS,
    Partitions,
    ScorePool,
    get_selected_lanes,
    is_outside_radius,
    prefetch_partition,
    write_location,
)
from slidekin.kernels.simd import CACHE_LINE_BYTES, popcount
from slidekin.kernels.topk import Scalar, noalloc_kernel, push_heap
from slidekin.kernels.tournament import build_tree, count_internal_nodes, decode_key, pop_min


@noalloc_kernel
def scan_partitions(
    index: Partitions,
    lane_masks: NDArray[np.uint16],
    radius: float,
    quantized_query: SignedBytes,
    terms: tuple[np.float32, ...],
    partition_tree: Keys,
    partition_distances: Float32Array,
    heap_distances: Float32Array,
    heap_rows: Int64Array,
    pool: ScorePool,
) -> int:
    """Score the partitions within ``radius`` into ``pool``, and return its number of groups."""
    build_tree(partition_tree, len(index.centroids))
    heap_distances[:], heap_rows[:] = np.inf, -1
    scores, group_bytes = pool.tree[pool.scores_offset :], index.line_count * CACHE_LINE_BYTES
    pool_size, row_count, reference_distance = 0, 0, np.float32(0)
    mean_mask: Scalar
    next_partition = pop_min(partition_tree, count_internal_nodes(len(index.centroids)))
    while True:
        partition, distance = next_partition
        reference_distance, limit = (
            distance if row_count < index.reference_row_count else reference_distance,
            max(heap_distances[0], 0.0),
        )
        if partition < 0 or is_outside_radius(distance, reference_distance, limit, radius):
            return pool_size
        next_partition = pop_min(partition_tree, count_internal_nodes(len(index.centroids)))
        if next_partition[0] >= 0:
            prefetch_partition(index, next_partition[0])
        previous_pool_size, partition_terms, partition_distances[partition] = (
            pool_size,
            (terms[0], terms[1], distance),
            distance,
        )
        for segment in range(len(index.segments)):
            start, stop = index.starts[partition, segment], index.starts[partition + 1, segment]
            first, last, mean_mask = start // LANES, (stop - 1) // LANES if start < stop else -1, 0
            for group in range(first, last + 1):
                row_mask = get_selected_lanes(index, lane_masks, segment, group, partition)
                mean_group, lane = (group + partition) // LANES, (group + partition) % LANES
                mean_mask, row_count = (
                    mean_mask | (row_mask != 0) << lane,
                    row_count + popcount(row_mask),
                )
                if mean_mask and (lane == LANES - 1 or group == last):
                    address = index.segments[segment, MEANS] + mean_group * group_bytes
                    score_group(
                        index.bits,
                        address,
                        index.line_count,
                        quantized_query,
                        partition_terms,
                        mean_mask,
                        scores,
                        pool_size * LANES,
                    )
                    write_location(pool.locations[pool_size], segment, mean_group, partition)
                    pool_size, mean_mask = pool_size + 1, 0
        for group in range(previous_pool_size, pool_size):
            min_score = decode_key(find_min_key(scores, group))
            if min_score < heap_distances[0]:
                push_heap(heap_distances, heap_rows, min_score, group)
