"""Exact top-k by Hamming distance."""

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Float32Array, Int64Array
from slidekin.kernels import simd
from slidekin.kernels.layouts import HAMMING_LANES
from slidekin.kernels.topk import kernel, push_heap

type Words = NDArray[np.uint64]

_CACHE_BLOCK_BYTES = 16_384


@kernel
def scan_codes(
    interleaved: Words,
    offset: int,
    queries: Words,
    row_ranges: Int64Array,
    distances: Float32Array,
    rows: Int64Array,
) -> None:
    """Push the rows of ``row_ranges`` onto the heaps. ``offset`` is the first stored row's ID.

    Rows are examined individually only if the minimum distance of their lane group can enter the
    heap, which is rare.
    """
    tiled_query_count = len(queries) // 4 * 4
    stride = max(1, _CACHE_BLOCK_BYTES // (8 * HAMMING_LANES * queries.shape[1]))
    for range_index in range(len(row_ranges)):
        start, stop, group = (
            row_ranges[range_index, 0] - offset,
            row_ranges[range_index, 1] - offset,
            row_ranges[range_index, 2],
        )
        lane_group_stop = -(-stop // HAMMING_LANES)
        for first_lane_group in range(start // HAMMING_LANES, lane_group_stop, stride):
            query_index = 0
            while query_index < len(queries):
                batch_size = 4 if query_index < tiled_query_count else 1
                for lane_group in range(
                    first_lane_group, min(lane_group_stop, first_lane_group + stride)
                ):
                    if batch_size == 4:
                        minima = simd.find_min_hamming_x4(
                            interleaved, lane_group, queries, query_index
                        )
                    else:
                        minima = (
                            simd.find_min_hamming_x1(interleaved, lane_group, queries, query_index)[
                                0
                            ],
                            0,
                            0,
                            0,
                        )
                    for i in range(batch_size):
                        if minima[i] <= distances[query_index + i, group, 0]:
                            group_start = lane_group * HAMMING_LANES
                            _push_lanes(
                                interleaved[
                                    lane_group, :, max(start - group_start, 0) : stop - group_start
                                ],
                                offset + max(start, group_start),
                                queries[query_index + i],
                                distances[query_index + i, group],
                                rows[query_index + i, group],
                            )
                query_index += batch_size


@kernel
def _push_lanes(
    lanes: Words, first_row: int, query: Words, heap_distances: Float32Array, heap_rows: Int64Array
) -> None:
    for lane in range(lanes.shape[1]):
        distance = 0
        for word in range(len(query)):
            distance += simd.popcount(lanes[word, lane] ^ query[word])
        if distance <= heap_distances[0]:
            push_heap(heap_distances, heap_rows, np.float32(distance), first_row + lane)
