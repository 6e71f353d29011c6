"""A tournament tree, for extracting the lowest few of many scores in ascending order.

A tree is one array in groups of ``LANES`` entries: the internal nodes, then the scores. Internal
node e holds the minimum key of group e + 1. A key is the bit pattern of a float32, compared as an
integer, with a lane index in its lowest four bits.
"""

import numpy as np

from slidekin.kernels.interleaved import LANES, Keys, find_min_key
from slidekin.kernels.topk import Scalar, noalloc_kernel

INFINITY_KEY = 0x7F800000
"""The bit pattern of float32 infinity, which marks a removed or masked score."""


@noalloc_kernel
def count_internal_nodes(group_count: int) -> int:
    """Return the number of entries that must precede ``group_count`` groups of scores."""
    return (group_count + LANES - 3) // (LANES - 1) * LANES


@noalloc_kernel
def build_tree(tree: Keys, group_count: int) -> None:
    """Compute the internal nodes of ``tree`` from its ``group_count`` groups of scores."""
    internal_node_count = count_internal_nodes(group_count)
    last = internal_node_count // LANES + group_count - 1
    for entry in range(last, internal_node_count):
        tree[entry] = INFINITY_KEY
    for group in range(last, 0, -1):
        tree[group - 1] = find_min_key(tree, group)


@noalloc_kernel
def pop_min(tree: Keys, internal_node_count: int) -> tuple[Scalar, Scalar]:
    """Remove the minimum score and return its index and value. The index is -1 if none remains."""
    key = find_min_key(tree, 0)
    if key >= INFINITY_KEY:
        return -1, np.float32(np.inf)
    entry = np.int64(key % LANES)
    while entry < internal_node_count:
        entry = LANES * (entry + 1) + tree[entry] % LANES
    tree[entry] = INFINITY_KEY
    group = entry // LANES
    while group:
        tree[group - 1] = find_min_key(tree, group)
        group = (group - 1) // LANES
    return entry - internal_node_count, decode_key(key)


@noalloc_kernel
def decode_key(key: Scalar) -> Scalar:
    return np.int32(key & -LANES).view(np.float32)
