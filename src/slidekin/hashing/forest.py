"""Hashing forests."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import DEFAULT_CODE_LENGTH, Coder, Labels, sample_random_indices
from slidekin.hashing.kernel_map import compute_squared_distances
from slidekin.hashing.options import IntegerRange

_ROWS_PER_TREE = 512
_ROWS_PER_LEAF = 8
_MAX_NODE_COLUMNS = 32
_NEIGHBOUR_COUNT = 5


@dataclass(frozen=True, kw_only=True)
class HashingForest(Coder):
    """Independent trees, each of which encodes a row by its path from the root to a leaf.

    After Conjeti and others, "Metric hashing forests" and "Neuron-Miner" (2016). Each tree is
    fitted on its own sample. Each node samples a subset of the columns, computes their locality
    preserving projection, and thresholds it to maximise the between-class variance. Neighbours come
    from the features, not labels.

    The papers' code has a bit for every node, set for those on the path. The leaf determines those
    bits, so ``encode`` returns one leaf index per tree. ``bits`` is the number of splits on all
    paths: the tree count is ``ceil(bits / depth)``.
    """

    bits: Annotated[int, IntegerRange(1, 4096)] = DEFAULT_CODE_LENGTH
    depth: Annotated[int, IntegerRange(1, 8)] = 6

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        random = self.create_rng()
        trees = [self._fit_tree(rows, random) for _ in range(-(-self.bits // self.depth))]
        return {name: np.stack([tree[name] for tree in trees]) for name in trees[0]}

    def encode(self, state: Arrays, rows: Features) -> Features:
        trees = np.arange(len(state["cuts"]))
        leaves = np.empty((len(rows), len(trees)), np.uint8)
        batch_size = max(1, 2**13 // len(trees))
        for start in range(0, len(rows), batch_size):
            block = rows[start : start + batch_size]
            row_indices = np.arange(len(block))[:, None, None]
            nodes = np.zeros((len(block), len(trees)), np.int64)
            for _ in range(self.depth):
                node_values = block[row_indices, state["columns"][trees, nodes]]
                values = np.einsum("ijk,ijk->ij", node_values, state["directions"][trees, nodes])
                nodes = 2 * nodes + 1 + (values > state["cuts"][trees, nodes])
            leaves[start : start + batch_size] = nodes - (2**self.depth - 1)
        return leaves

    def _fit_tree(self, rows: Features, random: np.random.Generator) -> Arrays:
        """Return a tree's nodes in heap order. A node that cannot be split sends all rows left."""
        sample_size = max(_ROWS_PER_TREE, _ROWS_PER_LEAF << self.depth)
        rows = rows[sample_random_indices(len(rows), sample_size, random)]
        distances = compute_squared_distances(rows, rows)
        np.fill_diagonal(distances, np.inf)
        node_count, column_count = 2**self.depth - 1, min(_MAX_NODE_COLUMNS, -(-rows.shape[1] // 2))
        columns = np.array(
            [sample_random_indices(rows.shape[1], column_count, random) for _ in range(node_count)],
            np.int32,
        )
        directions = np.zeros((node_count, column_count), np.float32)
        thresholds = np.zeros(node_count, np.float32)
        row_nodes = np.zeros(len(rows), np.int64)
        for node in range(node_count):
            members = np.flatnonzero(row_nodes == node)
            node_rows = rows[np.ix_(members, columns[node])]
            if len(members) > 1 and np.ptp(node_rows, axis=0).any():
                node_distances = distances[np.ix_(members, members)]
                directions[node] = compute_locality_direction(node_rows, node_distances)
                thresholds[node] = _find_threshold(node_rows @ directions[node])
            row_nodes[members] = 2 * node + 1 + (node_rows @ directions[node] > thresholds[node])
        return {"columns": columns, "directions": directions, "cuts": thresholds}


def compute_locality_direction(rows: Features, distances: Features) -> NDArray[np.float64]:
    """Return the locality preserving projection of ``rows`` (He and Niyogi, 2003).

    That unit vector minimises the differences between neighbours relative to the variance.
    ``distances`` is the pairwise distance matrix, with an infinite diagonal.
    """
    neighbour_count = min(_NEIGHBOUR_COUNT, len(rows) - 1)
    neighbours = distances.argpartition(neighbour_count - 1, axis=1)[:, :neighbour_count]
    rows64 = rows.astype(np.float64)
    differences = (rows64[:, None] - rows64[neighbours]).reshape(-1, rows.shape[1])
    degrees = neighbour_count + np.bincount(neighbours.ravel(), minlength=len(rows))
    centred = rows64 - np.average(rows64, axis=0, weights=degrees)
    scatter, neighbour_scatter = (centred.T * degrees) @ centred, differences.T @ differences
    # A node may hold fewer rows than columns.
    ridge = (0.1 * neighbour_scatter + 1e-9 * scatter).diagonal().mean() * np.eye(len(scatter))
    direction = linalg.eigh(scatter, neighbour_scatter + ridge)[1][:, -1]
    return direction / np.linalg.norm(direction)


def _find_threshold(values: Features) -> float:
    """Return the threshold that maximises the between-class variance of ``values``."""
    ordered = np.sort(values).astype(np.float64)
    counts = np.arange(1, len(ordered))
    between_variance = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (counts * counts[::-1])
    best = int(between_variance.argmax())
    return float(ordered[best : best + 2].mean())
