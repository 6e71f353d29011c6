"""Three-stage search of a partitioned index. Each stage reads the best results of the last.

1. Score the subgroup means (see ``grouping``) of the partitions within ``radius``.
2. Score the codes of the best subgroups.
3. Compute the exact distances of the best rows.

Stages 2 and 3 stop when their step count reaches a *stop ratio* times the step of the last
improvement. A hard query or an uninformative ranking therefore gets more work. Hamming codes need
no stages, and are searched by ``probe_bits``.
"""

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Float32Array, Int64Array
from slidekin.kernels import dense, quantise
from slidekin.kernels.interleaved import (
    LANES,
    Keys,
    SignedBytes,
    find_min_key,
    prefetch_line,
    score_group,
    view_floats,
)
from slidekin.kernels.partition_scan import scan_partitions
from slidekin.kernels.partitions import (
    CODES,
    FEATURES,
    FIRST_ROW,
    MIN_SEARCH_DEPTH,
    ROWS,
    Partitions,
    ScorePool,
    get_row,
    get_selected_lanes,
    pop_best,
    prefetch_range,
    read_location,
    write_location,
)
from slidekin.kernels.simd import CACHE_LINE_BYTES
from slidekin.kernels.topk import kernel, noalloc_kernel, push_heap, sort_heap
from slidekin.kernels.tournament import INFINITY_KEY, build_tree, count_internal_nodes, decode_key

_CODE_HEAP_FACTOR = 2
"""Stage 2's heap is larger by this factor, since codes rank rows only approximately."""
_OUTLIER_PARAMETERS = 0.5, 1e9, 8.0
"""The minimum parameters for an outlier query, whose neighbours are poorly coded."""
_PREFETCH_SUBGROUPS, _PREFETCH_ROWS = 6, 3


@kernel
def search_partitions(
    index: Partitions,
    lane_masks: NDArray[np.uint16],
    empty_partitions: Int64Array,
    parameters: tuple[float, float, float],
    queries: NDArray[np.uint8],
    trees: Keys,
    locations: NDArray[np.int32],
    distances: Float32Array,
    rows: Int64Array,
) -> int:
    """Write each query's neighbours to ``distances`` and ``rows``; return the bytes read.

    ``queries`` is a byte view of float32 rows. ``parameters`` is (radius, group stop ratio, row
    stop ratio). ``lane_masks`` has a bit for each slot that passes the filter, and
    ``empty_partitions`` lists the partitions with no such slot. ``trees`` and ``locations`` are
    buffers for two score pools.
    """
    column_count, dimension_count, centroid_group_count = (
        len(index.centre),
        LANES * len(index.axes),
        len(index.centroids),
    )
    query, scratch = (
        np.empty(column_count, np.float32),
        np.empty(column_count + 2 * dimension_count, np.float32),
    )
    quantized_row = np.zeros(4 * index.axes.shape[1], np.int8)
    quantized_query = np.zeros(4 * index.centroids.shape[1], np.int8)
    partition_tree = np.empty(
        count_internal_nodes(centroid_group_count) + LANES * centroid_group_count, np.int32
    )
    partition_distances, depth = (
        np.empty(LANES * centroid_group_count, np.float32),
        max(rows.shape[1], MIN_SEARCH_DEPTH),
    )
    heap_distances, heap_rows = np.empty(depth, np.float32), np.empty(depth, np.int64)
    code_heap_scores, code_heap_indices = (
        np.empty(_CODE_HEAP_FACTOR * depth, np.float32),
        np.empty(_CODE_HEAP_FACTOR * depth, np.int64),
    )
    prefetch_queue, scores_offset = (
        np.empty((_PREFETCH_ROWS, 2), np.int64),
        count_internal_nodes(locations.shape[1]),
    )
    subgroup_pool, code_pool, byte_count = (
        ScorePool(trees[0], scores_offset, locations[0]),
        ScorePool(trees[1], scores_offset, locations[1]),
        0,
    )
    for query_index in range(len(queries)):
        terms, is_outlier = _score_centroids(
            index,
            queries[query_index],
            query,
            scratch,
            quantized_row,
            quantized_query,
            partition_tree,
        )
        radius, group_stop_ratio, row_stop_ratio = _OUTLIER_PARAMETERS if is_outlier else parameters
        for partition in empty_partitions:
            partition_tree[count_internal_nodes(centroid_group_count) + partition] = INFINITY_KEY
        mean_group_count = scan_partitions(
            index,
            lane_masks,
            max(radius, parameters[0]),
            quantized_query,
            terms,
            partition_tree,
            partition_distances,
            heap_distances,
            heap_rows,
            subgroup_pool,
        )
        scored_count = _score_codes(
            index,
            lane_masks,
            group_stop_ratio,
            quantized_query,
            terms,
            partition_distances,
            code_heap_scores,
            code_heap_indices,
            subgroup_pool,
            mean_group_count,
            code_pool,
        )
        measured_count = _compute_exact_distances(
            index,
            max(row_stop_ratio, parameters[2]),
            query,
            heap_distances,
            heap_rows,
            prefetch_queue,
            code_pool,
            scored_count,
        )
        byte_count += (
            mean_group_count + scored_count
        ) * index.line_count * CACHE_LINE_BYTES + measured_count * 4 * column_count
        sort_heap(heap_distances, heap_rows)
        for i in range(rows.shape[1]):
            distances[query_index, i], rows[query_index, i] = heap_distances[i], heap_rows[i]
    return byte_count


@noalloc_kernel
def _score_centroids(
    index: Partitions,
    query_bytes: NDArray[np.uint8],
    query: Float32Array,
    scratch: Float32Array,
    quantized_row: SignedBytes,
    quantized_query: SignedBytes,
    partition_tree: Keys,
) -> tuple[tuple[np.float32, ...], bool]:
    """Prepare ``query`` and score the centroids. Return its terms and whether it is an outlier."""
    row, dimension_count = view_floats(query_bytes.ctypes.data, len(query)), LANES * len(index.axes)
    dense.prepare_query(index.metric, row, index.origin, query)
    quantise.project_row(
        index.axes, query, scratch[dimension_count:], quantized_row, scratch[:dimension_count]
    )
    squared_norm = quantise.compute_dot(query, query)
    dense.prepare_query(index.metric, row, index.centre, query)
    step, code_sum = quantise.quantize_vector(scratch[:dimension_count], quantized_query)
    projected_squared_norm = quantise.compute_dot(
        scratch[:dimension_count], scratch[:dimension_count]
    )
    terms = quantise.create_score_terms(8, -2 * step, code_sum, projected_squared_norm)
    scores = partition_tree[count_internal_nodes(len(index.centroids)) :]
    quantise.score_table(8, index.centroids, quantized_query, terms, scores)
    min_key = np.int32(INFINITY_KEY)
    for group in range(len(index.centroids)):
        min_key = min(min_key, find_min_key(scores, group))
    is_outlier = (
        decode_key(min_key) + np.maximum(squared_norm - projected_squared_norm, 0)
        > index.outlier_threshold
    )
    return quantise.create_score_terms(index.bits, -2 * step, code_sum, 0.0), is_outlier


@noalloc_kernel
def _score_codes(
    index: Partitions,
    lane_masks: NDArray[np.uint16],
    stop_ratio: float,
    quantized_query: SignedBytes,
    terms: tuple[np.float32, ...],
    partition_distances: Float32Array,
    heap_distances: Float32Array,
    heap_rows: Int64Array,
    subgroup_pool: ScorePool,
    group_count: int,
    pool: ScorePool,
) -> int:
    """Run stage 2, and return the number of subgroups scored into ``pool``."""
    heap_distances[:], heap_rows[:] = np.inf, -1
    scores, group_bytes = pool.tree[pool.scores_offset :], index.line_count * CACHE_LINE_BYTES
    tree, locations = (
        subgroup_pool.tree[subgroup_pool.scores_offset - count_internal_nodes(group_count) :],
        subgroup_pool.locations[:group_count],
    )
    build_tree(tree, group_count)
    prefetched_count, scored_count, max_count = 0, 0, len(heap_distances)
    while True:
        while prefetched_count < min(max_count, scored_count + _PREFETCH_SUBGROUPS):
            segment, subgroup, partition = pop_best(tree, locations)
            if segment < 0:
                break
            write_location(
                pool.locations[prefetched_count], segment, subgroup - partition, partition
            )
            prefetch_range(
                index.segments[segment, CODES] + (subgroup - partition) * group_bytes, group_bytes
            )
            prefetch_line(index.segments[segment, ROWS] + (subgroup - partition) * CACHE_LINE_BYTES)
            prefetched_count += 1
        if scored_count == prefetched_count:
            return scored_count
        segment, group, partition = read_location(pool.locations[scored_count])
        lane_mask, partition_terms = (
            get_selected_lanes(index, lane_masks, segment, group, partition),
            (terms[0], terms[1], partition_distances[partition]),
        )
        address = index.segments[segment, CODES] + group * group_bytes
        score_group(
            index.bits,
            address,
            index.line_count,
            quantized_query,
            partition_terms,
            lane_mask,
            scores,
            scored_count * LANES,
        )
        scored_count += 1
        if decode_key(find_min_key(scores, scored_count - 1)) < heap_distances[0]:
            max_count = max(max_count, int(stop_ratio * scored_count))
            for score_index in range((scored_count - 1) * LANES, scored_count * LANES):
                if decode_key(scores[score_index]) < heap_distances[0]:
                    push_heap(
                        heap_distances, heap_rows, decode_key(scores[score_index]), score_index
                    )


@noalloc_kernel
def _compute_exact_distances(
    index: Partitions,
    stop_ratio: float,
    query: Float32Array,
    heap_distances: Float32Array,
    heap_rows: Int64Array,
    prefetch_queue: Int64Array,
    pool: ScorePool,
    group_count: int,
) -> int:
    """Run stage 3, which fills the heap, and return the number of distances computed."""
    heap_distances[:], heap_rows[:] = np.inf, -1
    tree, locations = (
        pool.tree[pool.scores_offset - count_internal_nodes(group_count) :],
        pool.locations[:group_count],
    )
    build_tree(tree, group_count)
    prefetched_count, measured_count, max_count, row_bytes = (
        0,
        0,
        len(heap_distances),
        4 * len(query),
    )
    while True:
        while prefetched_count < min(max_count, measured_count + _PREFETCH_ROWS):
            segment, slot, _ = pop_best(tree, locations)
            if segment < 0:
                break
            row, queue_index = get_row(index, segment, slot), prefetched_count % _PREFETCH_ROWS
            prefetch_queue[queue_index, 0] = index.segments[segment, FEATURES] + row * row_bytes
            prefetch_queue[queue_index, 1] = index.segments[segment, FIRST_ROW] + row
            prefetch_range(prefetch_queue[queue_index, 0], row_bytes)
            prefetched_count += 1
        if measured_count == prefetched_count:
            return measured_count
        address, row = prefetch_queue[measured_count % _PREFETCH_ROWS]
        distance = dense.compute_distance(
            index.metric, view_floats(address, len(query)), query, index.centre
        )
        measured_count += 1
        if distance < heap_distances[0]:
            max_count = max(max_count, int(stop_ratio * measured_count))
        push_heap(heap_distances, heap_rows, distance, row)
