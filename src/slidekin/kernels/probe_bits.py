"""Search of a partitioned index of Hamming codes, whose scores are exact distances.

Every code in the partitions within ``radius`` is scored. Distances are small integers, so the k-th
is found by counting, sixteen at a time. A heap would mispredict a branch at each step.
"""

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Float32Array, Int64Array
from slidekin.kernels.interleaved import (
    BINARY,
    LANES,
    Keys,
    SignedBytes,
    compare_keys,
    score_binary_group,
)
from slidekin.kernels.partitions import (
    CODES,
    FIRST_GROUP,
    FIRST_ROW,
    MIN_SEARCH_DEPTH,
    Partitions,
    compute_range_mask,
    get_row,
    is_outside_radius,
)
from slidekin.kernels.quantise import score_table
from slidekin.kernels.simd import CACHE_LINE_BYTES, popcount
from slidekin.kernels.topk import Scalar, kernel, noalloc_kernel
from slidekin.kernels.tournament import (
    INFINITY_KEY,
    build_tree,
    count_internal_nodes,
    decode_key,
    pop_min,
)

_NO_TERMS = (np.float32(0),) * 3
_LIMIT_UPDATE_GROUPS = 16
"""Groups scored between updates of the limit. Duplicate codes can make a partition very long."""
_ROW_ID_BITS = 40
_MAX_RANK_SORT_SIZE = 64


@kernel
def search_binary_partitions(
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
    """Search like ``probe.search_partitions``. Of ``parameters``, only the radius applies."""
    scores_offset, depth = (
        count_internal_nodes(len(index.centroids)),
        max(rows.shape[1], MIN_SEARCH_DEPTH),
    )
    partition_tree = np.empty(scores_offset + LANES * len(index.centroids), np.int32)
    code, scores, pool_locations = np.zeros(4 * index.line_count, np.int8), trees[0], locations[0]
    result_keys, sorted_keys, byte_count = np.empty(depth, np.int64), np.empty(depth, np.int64), 0
    for query_index in range(len(queries)):
        for i in range(queries.shape[1]):
            code[i] = queries[query_index, i]
        score_table(BINARY, index.centroids, code, _NO_TERMS, partition_tree[scores_offset:])
        for partition in empty_partitions:
            partition_tree[scores_offset + partition] = INFINITY_KEY
        pool_size, limit, closer_count, group_count = _scan_partitions(
            index, lane_masks, parameters[0], code, partition_tree, depth, scores, pool_locations
        )
        byte_count += group_count * index.line_count * CACHE_LINE_BYTES
        result_count = _collect_results(
            index, scores, pool_locations[:pool_size], limit, depth - closer_count, result_keys
        )
        if result_count <= _MAX_RANK_SORT_SIZE:
            _sort_by_rank(result_keys[:result_count], sorted_keys)
        else:
            sorted_keys[:result_count] = np.sort(result_keys[:result_count])
        for i in range(rows.shape[1]):
            distances[query_index, i] = (
                sorted_keys[i] >> _ROW_ID_BITS if i < result_count else np.inf
            )
            rows[query_index, i] = sorted_keys[i] % 2**_ROW_ID_BITS if i < result_count else -1
    return byte_count


@noalloc_kernel
def _scan_partitions(
    index: Partitions,
    lane_masks: NDArray[np.uint16],
    radius: float,
    code: SignedBytes,
    partition_tree: Keys,
    depth: int,
    scores: Keys,
    locations: NDArray[np.int32],
) -> tuple[int, int, int, int]:
    """Retain the groups that may hold results, with their (segment, group) in ``locations``.

    Return the number of retained groups, the ``depth``-th smallest distance (above any possible
    distance if there is none), the number of closer rows, and the number of groups read.
    """
    build_tree(partition_tree, len(index.centroids))
    scores_offset, group_bytes = (
        count_internal_nodes(len(index.centroids)),
        index.line_count * CACHE_LINE_BYTES,
    )
    pool_size, limit, closer_count, read_group_count, row_count, reference_distance = (
        0,
        32 * index.line_count + 1,
        0,
        0,
        0,
        np.float32(0),
    )
    lane_mask: Scalar
    while True:
        partition, distance = pop_min(partition_tree, scores_offset)
        reference_distance = (
            distance if row_count < index.reference_row_count else reference_distance
        )
        if partition < 0 or (
            row_count >= depth and is_outside_radius(distance, reference_distance, limit, radius)
        ):
            return pool_size, limit, closer_count, read_group_count
        for segment in range(len(index.segments)):
            start, stop = index.starts[partition, segment], index.starts[partition + 1, segment]
            first, end = start // LANES, -(-stop // LANES) if start < stop else 0
            codes_address, segment_masks = (
                index.segments[segment, CODES],
                lane_masks[index.segments[segment, FIRST_GROUP] :],
            )
            for begin in range(first, end, _LIMIT_UPDATE_GROUPS):
                limit_key = _encode_key(limit - 1)
                for group in range(begin, min(begin + _LIMIT_UPDATE_GROUPS, end)):
                    lane_mask, offset = np.int64(segment_masks[np.uint64(group)]), pool_size * LANES
                    if not first < group < end - 1:
                        lane_mask &= compute_range_mask(start, stop, group)
                    score_binary_group(
                        codes_address + group * group_bytes,
                        index.line_count,
                        code,
                        _NO_TERMS,
                        lane_mask,
                        scores,
                        offset,
                    )
                    match_mask = compare_keys(scores, pool_size, limit_key)
                    locations[np.uint64(pool_size), 0], locations[np.uint64(pool_size), 1] = (
                        segment,
                        group,
                    )
                    pool_size, closer_count = (
                        pool_size + (match_mask != 0),
                        closer_count + popcount(match_mask),
                    )
                    row_count, read_group_count = (
                        row_count + popcount(lane_mask),
                        read_group_count + 1,
                    )
                if closer_count >= depth:
                    limit, closer_count = _find_kth_distance(scores, pool_size, limit - 1, depth)
                if not limit:
                    return pool_size, limit, closer_count, read_group_count


@noalloc_kernel
def _find_kth_distance(scores: Keys, group_count: int, high: int, depth: int) -> tuple[int, int]:
    """Bisect for the ``depth``-th smallest score. Return it and the number of smaller scores."""
    low, closer_count = 0, 0
    while low < high:
        midpoint, match_count = (low + high) // 2, 0
        for group in range(group_count):
            match_count += popcount(compare_keys(scores, group, _encode_key(midpoint)))
        low, high, closer_count = (
            (low, midpoint, closer_count)
            if match_count >= depth
            else (midpoint + 1, high, match_count)
        )
    return low, closer_count


@noalloc_kernel
def _collect_results(
    index: Partitions,
    scores: Keys,
    locations: NDArray[np.int32],
    limit: int,
    tie_count: int,
    result_keys: Int64Array,
) -> int:
    """Write sort keys for the rows below ``limit`` and the first ``tie_count`` rows equal to it."""
    result_count = 0
    for pool_index in range(len(locations)):
        match_mask = compare_keys(
            scores, pool_index, _encode_key(limit if tie_count else limit - 1)
        )
        while match_mask:
            lane, match_mask = (
                popcount((match_mask & -match_mask) - 1),
                match_mask & (match_mask - 1),
            )
            distance = np.int64(decode_key(scores[pool_index * LANES + lane]))
            if distance < limit or tie_count:
                segment, slot = (
                    locations[pool_index, 0],
                    np.int64(locations[pool_index, 1]) * LANES + lane,
                )
                row = index.segments[segment, FIRST_ROW] + get_row(index, segment, slot)
                result_keys[result_count] = distance << _ROW_ID_BITS | row
                result_count, tie_count = result_count + 1, tie_count - (distance == limit)
    return result_count


@noalloc_kernel
def _sort_by_rank(keys: Int64Array, sorted_keys: Int64Array) -> None:
    """Sort a few distinct ``keys`` into ``sorted_keys`` without branching."""
    for i in range(len(keys)):
        rank = 0
        for j in range(len(keys)):
            rank += keys[j] < keys[i]
        sorted_keys[rank] = keys[i]


@noalloc_kernel
def _encode_key(distance: int) -> Scalar:
    return np.float32(distance).view(np.int32)
