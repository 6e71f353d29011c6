"""A traced neuron as a forest of points, with the geometry that encoders and rendering share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Float64Array, Int64Array

_SOMA_TYPE = 1
"""The SWC type of the cell body."""


@dataclass(frozen=True, eq=False)
class Skeleton:
    """Nodes in the order and units of their file. ``parents`` has row indices, -1 for a root."""

    points: Float64Array
    radii: Float64Array
    types: Int64Array
    parents: Int64Array

    @cached_property
    def is_soma(self) -> NDArray[np.bool_]:
        """The mask of soma nodes.

        Some tracers write the soma type on every node. The type is then ignored, unless there
        are at most three nodes.
        """
        mask = self.types == _SOMA_TYPE
        return mask if len(mask) <= 3 or not mask.all() else ~mask

    @cached_property
    def neurite_parents(self) -> Int64Array:
        """``parents`` without the edges of the soma, so that each neurite is a separate tree."""
        return np.where(self.is_soma | self.is_soma[self.parents], -1, self.parents)

    @cached_property
    def edge_vectors(self) -> Float64Array:
        """The vector from each node's neurite parent to the node, or zero for a root."""
        return (self.points - self.points[self.neurite_parents]) * (self.neurite_parents >= 0)[
            :, None
        ]

    @cached_property
    def edge_lengths(self) -> Float64Array:
        return compute_norms(self.edge_vectors)

    @cached_property
    def aligned_points(self) -> Float64Array:
        """The points in the cable's principal axes, longest first, about its centre of mass.

        The sign of each axis is chosen so that the third moment of the cable is not negative.
        """
        mass = self.edge_lengths if self.edge_lengths.any() else np.ones(len(self.points))
        mass, midpoints = mass / mass.sum(), self.points - self.edge_vectors / 2
        centre = mass @ midpoints
        midpoints -= centre
        scatter = (midpoints.T * mass) @ midpoints + (
            self.edge_vectors.T * mass
        ) @ self.edge_vectors / 12
        axes = np.linalg.eigh(scatter)[1][:, ::-1]
        positions, extents = midpoints @ axes, self.edge_vectors @ axes
        third_moments = mass @ (positions * (positions * positions + extents * extents / 4))
        return (self.points - centre) @ (axes * np.where(third_moments < 0, -1, 1))


def compute_norms(vectors: Float64Array) -> Float64Array:
    """Return the Euclidean norm of each row."""
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def accumulate_to_root(
    parents: Int64Array, values: NDArray[Any]
) -> tuple[Int64Array, NDArray[Any]]:
    """Return each node's root, and the sum of ``values`` on its path there, excluding the root.

    Pointer jumping takes log n iterations for a chain of n nodes. For a node in or below a
    cycle, the returned root is a node of the cycle.
    """
    ancestors = np.where(parents < 0, np.arange(len(parents)), parents)
    sums = np.where(parents < 0, 0, values)
    for _ in range(len(parents).bit_length()):
        next_ancestors = ancestors[ancestors]
        if np.array_equal(next_ancestors, ancestors):
            break
        sums, ancestors = sums + sums[ancestors], next_ancestors
    return ancestors, sums
