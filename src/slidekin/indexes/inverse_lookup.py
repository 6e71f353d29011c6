"""Inverse lookup in a hashing forest: from the query's nodes to the rows that they contain."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from slidekin.core.protocols import BLOCK_ROWS, IndexSegment
from slidekin.core.types import Features, Float32Array, Int64Array, Neighbours
from slidekin.indexes.scanners import compute_segment_offsets, make_read_only, split_by_segment
from slidekin.kernels.topk import kernel, push_heap, search_top_k

type UInt16Array = NDArray[np.uint16]


class InverseLookup:
    """A row's distance is the number of nodes on the query's paths that it does not reach.

    That is half the Hamming distance between codes that have a bit for each node. In each block
    and tree, ``members`` lists the rows by leaf and ``starts`` holds each leaf's offset, so the
    rows under any node are contiguous.
    """

    def __init__(self, segments: Sequence[IndexSegment], depth: int) -> None:
        self._offsets, self._depth = compute_segment_offsets(segments), depth
        self._posting_lists = [
            (make_read_only(segment.arrays["members"]), make_read_only(segment.arrays["starts"]))
            for segment in segments
        ]

    def search(
        self, queries: Features, k: int, row_ranges: Int64Array, group_count: int = 1
    ) -> Neighbours:
        def run_task(
            batch: slice, task_ranges: Int64Array, distances: Float32Array, rows: Int64Array
        ) -> None:
            for i, ranges in split_by_segment(self._offsets, task_ranges):
                (members, starts), offset = self._posting_lists[i], int(self._offsets[i])
                _scan_ranges(
                    members, starts, self._depth, offset, queries[batch], ranges, distances, rows
                )

        return search_top_k(
            run_task, len(queries), k, row_ranges, group_count, 2 * queries.shape[1]
        )


@kernel
def _scan_ranges(
    members: UInt16Array,
    starts: UInt16Array,
    depth: int,
    offset: int,
    queries: NDArray[np.uint8],
    row_ranges: Int64Array,
    distances: Float32Array,
    rows: Int64Array,
) -> None:
    tree_count, missed = queries.shape[1], np.empty(BLOCK_ROWS, np.int32)
    for query_index in range(len(queries)):
        cached_block = -1
        for range_index in range(len(row_ranges)):
            start = row_ranges[range_index, 0] - offset
            stop = row_ranges[range_index, 1] - offset
            group = row_ranges[range_index, 2]
            heap, heap_rows = distances[query_index, group], rows[query_index, group]
            for block in range(start // BLOCK_ROWS, -(-stop // BLOCK_ROWS)):
                block_start = block * BLOCK_ROWS
                if block != cached_block:
                    block_members = members[block_start * tree_count :]
                    leaves = queries[query_index]
                    _count_missed_nodes(block_members, starts[block], depth, leaves, missed)
                    cached_block = block
                for row in range(max(start, block_start), min(stop, block_start + BLOCK_ROWS)):
                    if missed[row - block_start] <= heap[0]:
                        push_heap(
                            heap, heap_rows, np.float32(missed[row - block_start]), offset + row
                        )


@kernel
def _count_missed_nodes(
    members: UInt16Array,
    starts: UInt16Array,
    depth: int,
    leaves: NDArray[np.uint8],
    missed: NDArray[np.int32],
) -> None:
    """Fill ``missed`` for one block, visiting each row once per tree or not at all.

    A row is visited at the node where its path leaves the query's, unless that is the root.
    """
    row_count = np.int64(starts[0, -1])
    missed[:row_count] = len(leaves) * depth
    for tree in range(len(leaves)):
        tree_members = members[tree * row_count : (tree + 1) * row_count]
        leaf = np.int64(leaves[tree])
        for row in tree_members[starts[tree, leaf] : starts[tree, leaf + 1]]:
            missed[row] -= depth
        for height in range(depth - 1):
            sibling = ((leaf >> height) ^ 1) << height
            for row in tree_members[starts[tree, sibling] : starts[tree, sibling + (1 << height)]]:
                missed[row] -= depth - 1 - height
