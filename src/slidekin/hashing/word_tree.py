"""Visual words: the leaves of a hierarchical k-means tree over local descriptors.

Node 0 is the root, and the children of node i are ``children[i]`` up to ``children[i + 1]``. A flat
codebook is a tree of depth one. Centres and descriptors are uint8, so distances are integers and a
descriptor gets the same word on every machine and in every batch.
"""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import SlidekinError
from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import sample_random_indices
from slidekin.hashing.kmeans import fit_kmeans
from slidekin.kernels.topk import kernel, run_in_parallel

type UInt8Array = NDArray[np.uint8]
type Nodes = NDArray[np.int32]

_MAX_DESCRIPTORS = 2**18
_DESCRIPTORS_PER_CENTRE = 128
"""A larger k-means sample changes the centres very little."""
_MIN_DESCRIPTORS_PER_CENTRE = 2
_LLOYD_STEPS = 8
_TILES_PER_TASK = 16


def split_descriptors(rows: Features, width: int) -> UInt8Array:
    """Validate ``rows`` and return them as uint8, shaped (tiles, descriptors, ``width``)."""
    if rows.shape[1] % width:
        raise SlidekinError(
            f"rows of {rows.shape[1]:,} values are not a multiple of descriptor_width={width}; "
            "set that option to the length of one descriptor"
        )
    if rows.dtype != np.uint8:
        original, rows = rows, rows.clip(0, 255).astype(np.uint8)
        if not np.array_equal(original, rows):
            raise SlidekinError("local descriptors must be integers from 0 to 255")
    return np.ascontiguousarray(rows).reshape(len(rows), rows.shape[1] // width, width)


def fit_tree(
    descriptors: UInt8Array, branch: int, depth: int, random: np.random.Generator
) -> Arrays:
    """Fit ``depth`` levels of k-means, with ``branch`` children per node, on sampled descriptors.

    A node with few descriptors gets fewer children, or none.
    """
    max_count = min(_MAX_DESCRIPTORS, _DESCRIPTORS_PER_CENTRE * branch**depth)
    sample = _sample_distinct(descriptors.reshape(-1, descriptors.shape[-1]), max_count, random)
    centres, children = [np.zeros((1, sample.shape[1]), np.uint8)], [1]
    queue = deque([(sample, 0)])
    while queue:
        members, level = queue.popleft()
        child_count = min(branch, len(members) // _MIN_DESCRIPTORS_PER_CENTRE)
        child_count = child_count if child_count > 1 and level < depth else 0
        children.append(children[-1] + child_count)
        if child_count:
            training_samples = members[: _DESCRIPTORS_PER_CENTRE * child_count].astype(np.float32)
            centres.append(
                fit_kmeans(training_samples, child_count, _LLOYD_STEPS).round().astype(np.uint8)
            )
            if level + 1 < depth:
                nearest = _assign_centres(members, centres[-1])
                queue.extend((members[nearest == child], level + 1) for child in range(child_count))
            else:
                queue.extend([(members[:0], depth)] * child_count)
    return {"centres": np.concatenate(centres), "children": np.array(children, np.int32)}


def fit_codebook(descriptors: UInt8Array, word_count: int, random: np.random.Generator) -> Arrays:
    """Return a tree of depth one in which no centre is a copy of a sampled descriptor.

    A codebook outlives the sources that it was fitted on, and k-means leaves some clusters with
    one member. Such a centre is replaced by the mean of its nearest descriptors.
    """
    tree = dict(fit_tree(descriptors, word_count, 1, random))
    flat = descriptors.reshape(-1, descriptors.shape[-1])
    sample = _sample_distinct(flat, _DESCRIPTORS_PER_CENTRE * word_count, random).astype(np.float32)
    sample_bytes = {descriptor.tobytes() for descriptor in flat}
    for centre in tree["centres"][1:]:
        if centre.tobytes() not in sample_bytes:
            continue
        differences = sample - centre
        order, member_count = np.vecdot(differences, differences).argsort(kind="stable"), 2
        while centre.tobytes() in sample_bytes and member_count < len(sample):
            member_count *= 2
            centre[:] = sample[order[:member_count]].mean(axis=0).round()
    return tree | {"copy_free": np.ones(1, bool)}


def compute_parents(tree: Arrays) -> Nodes:
    """Return each node's parent. The root is its own parent."""
    counts = np.diff(tree["children"])
    return np.append(0, np.repeat(np.arange(len(counts)), counts)).astype(np.int32)


def assign_leaves(tree: Arrays, descriptors: UInt8Array) -> Nodes:
    """Return the leaf of each descriptor of each tile, or the root for an all-zero descriptor."""
    centres, children = np.array(tree["centres"]), np.array(tree["children"])
    # Read-only, so that memory-mapped rows and queries share one compiled kernel.
    read_only = descriptors.view()
    read_only.flags.writeable = False
    nodes = np.empty(read_only.shape[:2], np.int32)
    run_in_parallel(
        lambda tiles: _descend_tree(read_only[tiles], centres, children, nodes[tiles]),
        len(nodes),
        _TILES_PER_TASK,
    )
    return nodes


def _sample_distinct(
    descriptors: UInt8Array, max_count: int, random: np.random.Generator
) -> UInt8Array:
    """Return a shuffled sample without zero rows or duplicates, which would duplicate centres."""
    non_zero = np.flatnonzero(descriptors.any(axis=1))
    sample = descriptors[non_zero[sample_random_indices(len(non_zero), max_count, random)]]
    row_bytes = sample.view(f"V{sample.shape[1]}").ravel()
    return sample[np.sort(np.unique(row_bytes, return_index=True)[1])]


@kernel
def _find_nearest_centre(descriptor: UInt8Array, centres: UInt8Array, start: int, stop: int) -> int:
    nearest_node, min_distance = start, np.int32(2**31 - 1)
    for node in range(start, stop):
        distance = np.int32(0)
        for i in range(len(descriptor)):
            # The casts keep numba from widening to 64 bits, which vectorises badly.
            difference = np.int32(np.int32(descriptor[i]) - np.int32(centres[node, i]))
            distance = np.int32(distance + np.int32(difference * difference))
        if distance < min_distance:
            nearest_node, min_distance = node, distance
    return nearest_node


@kernel
def _assign_centres(descriptors: UInt8Array, centres: UInt8Array) -> Nodes:
    nodes = np.empty(len(descriptors), np.int32)
    for i in range(len(descriptors)):
        nodes[i] = _find_nearest_centre(descriptors[i], centres, 0, len(centres))
    return nodes


@kernel
def _descend_tree(
    descriptors: UInt8Array, centres: UInt8Array, children: Nodes, nodes: Nodes
) -> None:
    for tile in range(descriptors.shape[0]):
        for index in range(descriptors.shape[1]):
            descriptor, node = descriptors[tile, index], 0
            if descriptor.any():
                while children[node] < children[node + 1]:
                    node = _find_nearest_centre(
                        descriptor, centres, children[node], children[node + 1]
                    )
            nodes[tile, index] = node
