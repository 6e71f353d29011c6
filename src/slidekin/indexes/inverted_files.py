"""Tiles as weighted histograms over a word tree's nodes, and each node's posting list."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slidekin.core.protocols import BLOCK_ROWS, IndexSegment
from slidekin.core.types import Arrays, Features, Float32Array, Int64Array, Neighbours
from slidekin.hashing.word_tree import Nodes
from slidekin.indexes.scanners import compute_segment_offsets, make_read_only, split_by_segment
from slidekin.kernels.topk import kernel, push_heap, search_top_k

type UInt16Array = NDArray[np.uint16]

_TOTAL_MASS = 2**16 - 1
"""The sum of a tile's node weights. Integers make equal distances compare exactly equal."""


class Bags(NamedTuple):
    """Sparse histograms in CSR form: tile i has entries ``starts[i]`` to ``starts[i + 1]``."""

    starts: Int64Array
    nodes: Nodes
    values: UInt16Array


def compute_bags(leaves: Nodes, parents: Nodes, weights: Float32Array, adaptive: bool) -> Bags:
    """Return each tile's L1-normalised histogram of node weight times descriptor count.

    A tile whose weighted counts are all zero, such as a blank one, has all its mass in the root.
    """
    return Bags(*_compute_bags(leaves, make_read_only(parents), make_read_only(weights), adaptive))


def build_posting_lists(block: Bags, node_count: int) -> Arrays:
    """Return the concatenated posting lists of at most ``BLOCK_ROWS`` tiles."""
    rows = np.repeat(np.arange(len(block.starts) - 1, dtype=np.uint16), np.diff(block.starts))
    order = block.nodes.argsort(kind="stable")
    starts = np.append(0, np.bincount(block.nodes, minlength=node_count).cumsum())
    return {"members": rows[order], "shares": block.values[order], "starts": starts[None]}


class InvertedFiles:
    """Searches by half the L1 distance between two tiles' histograms, from 0 to 1.

    That equals one minus the histogram intersection, so only the query's nodes are visited.
    """

    def __init__(
        self, segments: Sequence[IndexSegment], encode_queries: Callable[[Features], Bags]
    ) -> None:
        self._offsets, self._encode_queries = compute_segment_offsets(segments), encode_queries
        self._files = []
        for segment in segments:
            members, values, starts = (
                make_read_only(segment.arrays[name]) for name in ("members", "shares", "starts")
            )
            self._files.append((members, values, starts, np.append(0, starts[:, -1].cumsum())))

    def search(
        self, queries: Features, k: int, row_ranges: Int64Array, group_count: int = 1
    ) -> Neighbours:
        query_bags = self._encode_queries(queries)
        spans = np.column_stack([query_bags.starts[:-1], query_bags.starts[1:]])

        def run_task(
            batch: slice, task_ranges: Int64Array, distances: Float32Array, rows: Int64Array
        ) -> None:
            for i, ranges in split_by_segment(self._offsets, task_ranges):
                files, offset = self._files[i], int(self._offsets[i])
                _scan_ranges(files, offset, query_bags, spans[batch], ranges, distances, rows)

        return search_top_k(
            run_task,
            len(queries),
            k,
            row_ranges,
            group_count,
            len(query_bags.nodes) // max(len(spans), 1),
        )


@kernel
def count_tiles_per_node(leaves: Nodes, parents: Nodes) -> Int64Array:
    """Return, for each node, the number of tiles that have a descriptor under it."""
    tile_counts, last_tile = np.zeros(len(parents), np.int64), np.full(len(parents), -1)
    for tile in range(len(leaves)):
        for node in leaves[tile]:
            while last_tile[node] != tile:
                last_tile[node] = tile
                tile_counts[node] += 1
                node = parents[node]
    return tile_counts


@kernel
def _compute_bags(
    leaves: Nodes, parents: Nodes, weights: Float32Array, adaptive: bool
) -> tuple[Int64Array, Nodes, UInt16Array]:
    depth, node = 0, len(parents) - 1
    while node:
        depth, node = depth + 1, parents[node]
    capacity = len(leaves) * min(len(parents), leaves.shape[1] * depth + 1)
    starts = np.zeros(len(leaves) + 1, np.int64)
    nodes, values = np.empty(capacity, np.int32), np.empty(capacity, np.uint16)
    counts, sums = np.zeros(len(parents), np.int32), np.zeros(len(parents))
    reached, entry_count = np.empty(len(parents), np.int32), 0
    for tile in range(len(leaves)):
        reached_count = _count_descriptors(leaves[tile], parents, counts, reached)
        total = 0.0
        for node in leaves[tile]:
            factor = _compute_adaptive_weight(node, parents, weights, counts) if adaptive else 1.0
            while node:
                sums[node] += factor * weights[node]
                total += factor * weights[node]
                node = parents[node]
        # Rounding the running sum, and not each entry, keeps the total exact.
        cumulative, allocated = 0.0, 0
        for node in np.sort(reached[:reached_count]):
            cumulative += sums[node]
            value = round(_TOTAL_MASS * cumulative / total) - allocated if total else 0
            counts[node], sums[node] = 0, 0.0
            if value:
                nodes[entry_count], values[entry_count] = node, value
                entry_count, allocated = entry_count + 1, allocated + value
        if not allocated:
            nodes[entry_count], values[entry_count] = 0, _TOTAL_MASS
            entry_count += 1
        starts[tile + 1] = entry_count
    return starts, nodes[:entry_count], values[:entry_count]


@kernel
def _count_descriptors(leaves: Nodes, parents: Nodes, counts: Nodes, reached: Nodes) -> int:
    """Add one tile's descriptors to ``counts``, list their nodes, and return how many."""
    reached_count = 0
    for node in leaves:
        while node:
            if not counts[node]:
                reached[reached_count] = node
                reached_count += 1
            counts[node] += 1
            node = parents[node]
    return reached_count


@kernel
def _compute_adaptive_weight(
    node: int, parents: Nodes, weights: Float32Array, counts: Nodes
) -> float:
    """Return a descriptor's adaptive weight, √(Σ weight / Σ weight × count) over its path."""
    weight_sum = weighted_counts = 0.0
    while node:
        weight_sum += weights[node]
        weighted_counts += weights[node] * counts[node]
        node = parents[node]
    return np.sqrt(weight_sum / weighted_counts) if weighted_counts else 0.0


@kernel
def _scan_ranges(
    files: tuple[UInt16Array, UInt16Array, Int64Array, Int64Array],
    offset: int,
    query_bags: Bags,
    spans: Int64Array,
    row_ranges: Int64Array,
    distances: Float32Array,
    rows: Int64Array,
) -> None:
    members, values, starts, block_offsets = files
    intersections = np.empty(BLOCK_ROWS, np.int32)
    for query_index in range(len(spans)):
        cached_block = -1
        for range_index in range(len(row_ranges)):
            start = row_ranges[range_index, 0] - offset
            stop = row_ranges[range_index, 1] - offset
            group = row_ranges[range_index, 2]
            heap, heap_rows = distances[query_index, group], rows[query_index, group]
            for block in range(start // BLOCK_ROWS, -(-stop // BLOCK_ROWS)):
                if block != cached_block:
                    intersections[:], cached_block = 0, block
                    for index in range(spans[query_index, 0], spans[query_index, 1]):
                        node, query_value = query_bags.nodes[index], query_bags.values[index]
                        low = np.uint64(block_offsets[block] + starts[block, node])
                        high = np.uint64(block_offsets[block] + starts[block, node + 1])
                        for entry in range(low, high):
                            intersections[members[entry]] += min(query_value, values[entry])
                block_start = block * BLOCK_ROWS
                for row in range(max(start, block_start), min(stop, block_start + BLOCK_ROWS)):
                    distance = np.float32(
                        (_TOTAL_MASS - intersections[row - block_start]) / _TOTAL_MASS
                    )
                    if distance <= heap[0]:
                        push_heap(heap, heap_rows, distance, offset + row)
