"""The distribution of a neuron's cable about its principal axes.

The cable is treated as a uniform mass along its length, so the results depend little on the tracing
resolution and not at all on the choice of root.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from slidekin.core.types import Float64Array
from slidekin.readers.skeleton import Skeleton

EPSILON = 1e-6
"""Added to a size before its logarithm is taken. It far exceeds a planar cell's rounding error."""

_SEGMENT_COUNT = 1024
_MAX_PAIRWISE_POINTS = 192
_SLAB_COUNT = 6


@dataclass(frozen=True, slots=True)
class Cable:
    """Short segments, sorted along the first axis: midpoints, length fractions and radii."""

    points: Float64Array
    weights: Float64Array
    radii: Float64Array

    @classmethod
    def from_skeleton(cls, skeleton: Skeleton) -> Self:
        lengths, points, radii = skeleton.edge_lengths, skeleton.aligned_points, skeleton.radii
        if not lengths.any():
            return cls(np.zeros((1, 3)), np.ones(1), radii.max(keepdims=True))
        # The margin keeps rounding from deciding the count where a length divides evenly.
        fractions = lengths / lengths.sum()
        split_counts = np.ceil(fractions * _SEGMENT_COUNT * (1 - EPSILON)).astype(np.int64)
        nodes = np.repeat(np.arange(len(split_counts)), split_counts)
        offsets = (split_counts.cumsum()[nodes] - np.arange(len(nodes)) - 0.5) / split_counts[nodes]
        parents = skeleton.neurite_parents[nodes]
        midpoints = points[nodes] + offsets[:, None] * (points[parents] - points[nodes])
        segment_radii = radii[nodes] + offsets * (radii[parents] - radii[nodes])
        weights = lengths[nodes] / split_counts[nodes] / lengths.sum()
        order = np.argsort(midpoints[:, 0])
        return cls(midpoints[order], weights[order], segment_radii[order])

    @property
    def standard_deviations(self) -> Float64Array:
        """The standard deviation along each axis."""
        return np.sqrt(self.weights @ self.points**2)

    def compute_moments(self) -> dict[str, float]:
        """Return the deviation ("spread"), skewness and kurtosis on each axis, by name."""
        scaled = self.points / (self.standard_deviations + EPSILON)
        squares = scaled * scaled
        moments = {
            "spread": self.standard_deviations,
            "skewness": self.weights @ (squares * scaled),
            "kurtosis": self.weights @ (squares * squares),
        }
        return {
            f"{name}_{axis}": value
            for name, values in moments.items()
            for axis, value in enumerate(values.tolist(), 1)
        }

    def compute_profile(self, mass: Float64Array, count: int) -> Float64Array:
        """Return ``count`` quantiles of ``mass`` along the first axis, in standard deviations."""
        mass = mass if mass.any() else self.weights
        cumulative = (mass.cumsum() - mass / 2) / mass.sum()
        quantiles = np.interp(_get_quantile_levels(count), cumulative, self.points[:, 0])
        return quantiles / (self.standard_deviations[0] + EPSILON)

    def sample_points(self) -> Float64Array:
        """Return points at equal steps of cumulative cable length along the first axis."""
        levels = _get_quantile_levels(_MAX_PAIRWISE_POINTS) * (1 - EPSILON)
        return self.points[self.weights.cumsum().searchsorted(levels)]

    def measure_slabs(self) -> tuple[Float64Array, Float64Array]:
        """Return the lateral deviation and the mean radius in slabs of equal cable length."""
        cumulative = self.weights.cumsum()
        edges = np.linspace(0, 1, _SLAB_COUNT + 1)[:, None]
        weights = _SLAB_COUNT * np.diff(
            (edges - cumulative + self.weights).clip(0, self.weights), axis=0
        )
        lateral = self.points[:, 1:]
        variances = weights @ lateral**2 - (weights @ lateral) ** 2
        return np.sqrt(variances.sum(axis=1).clip(min=0)), weights @ self.radii


def sample_tips(skeleton: Skeleton) -> Float64Array:
    """Return the tips, including an unbranched root, evenly subsampled if there are many."""
    has_parent = skeleton.parents >= 0
    degrees = np.bincount(skeleton.parents[has_parent], minlength=len(has_parent)) + has_parent
    tips = skeleton.aligned_points[(degrees <= 1) & ~skeleton.is_soma]
    tips = tips[np.argsort(tips[:, 0])]
    if len(tips) <= _MAX_PAIRWISE_POINTS:
        return tips
    return tips[(_get_quantile_levels(_MAX_PAIRWISE_POINTS) * len(tips)).astype(int)]


def compute_distance_quantiles(points: Float64Array, count: int) -> Float64Array:
    """Return ``count`` quantiles of the pairwise distances: D2 of Osada et al. (2002)."""
    if len(points) < 2:
        return np.zeros(count)
    squares = sum((axis[:, None] - axis) ** 2 for axis in points.T)
    # Each pair occurs twice, after the zeros of the diagonal.
    sorted_squares = np.sort(squares, axis=None)[len(points) :]
    return np.sqrt(sorted_squares[(_get_quantile_levels(count) * len(sorted_squares)).astype(int)])


def _get_quantile_levels(count: int) -> Float64Array:
    return (np.arange(count) + 0.5) / count
