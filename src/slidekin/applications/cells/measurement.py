"""The size, shape and texture of every nucleus in a block, computed as sums over pixels."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from slidekin.applications.cells.segmentation import WORKING_MPP, Labels, Stain
from slidekin.core.types import Features, Float64Array, Int64Array

_SCALES: dict[str, tuple[float | None, float]] = {
    "area_um2": (0, 0.82),
    "perimeter_um": (0, 0.46),
    "major_axis_um": (0, 0.44),
    "minor_axis_um": (0, 0.43),
    "eccentricity": (None, 0.16),
    "circularity": (None, 0.15),
    "solidity": (None, 0.055),
    "irregularity": (None, 0.094),
    "stain_mean": (None, 0.57),
    "stain_deviation": (0.01, 0.51),
    "stain_skewness": (None, 0.5),
    "stain_entropy": (None, 0.67),
    "rim_difference": (None, 0.24),
    "contrast": (0.1, 0.97),
    "homogeneity": (None, 0.096),
    "correlation": (None, 0.16),
}
"""For each measure, the offset added before its logarithm (None for no logarithm), and the result's
standard deviation in MoNuSeg's training fields. Fixed scales need no fitting to an archive."""
MEASURES = tuple(_SCALES)

_LEVEL_COUNT, _LEVELS_PER_DENSITY = 64, 20


class NucleusMeasurements(NamedTuple):
    """A row per nucleus: its label, its (left, top, right, bottom), its (x, y) and ``MEASURES``."""

    label_values: Int64Array
    boxes: Int64Array
    centres: Float64Array
    values: Float64Array


def standardize_measures(values: NDArray[Any]) -> Features:
    """Scale rows of ``MEASURES`` so that each column has a standard deviation of about 1."""
    features = values.astype(np.float32)
    for column, (offset, deviation) in zip(features.T, _SCALES.values(), strict=True):
        column[:] = (column if offset is None else np.log(column + offset)) / deviation
    return features


class _NucleusPixels:
    """The pixels of all nuclei, sorted by label. ``indices`` refer to the flat, padded block.

    ``sum`` and ``average`` reduce a value per pixel to one per nucleus; ``repeat`` expands it.
    """

    def __init__(self, labels: Labels, padding: int) -> None:
        self._flat = np.pad(labels, padding).ravel()
        self._width = labels.shape[1] + 2 * padding
        indices = np.flatnonzero(self._flat != 0)
        self.indices = indices[np.argsort(self._flat[indices], kind="stable")]
        self._pixel_labels = self._flat[self.indices]
        self.starts = np.flatnonzero(np.diff(self._pixel_labels, prepend=0))
        self.label_values = self._pixel_labels[self.starts].astype(np.int64)
        self.areas = np.diff(self.starts, append=len(indices))
        self.y, self.x = (axis - padding for axis in np.divmod(self.indices, self._width))

    def get_neighbours(self, dx: int, dy: int) -> tuple[Int64Array, NDArray[np.bool_]]:
        """Return the index of each pixel's neighbour at (dx, dy), and whether its label matches."""
        indices = self.indices + (dy * self._width + dx)
        return indices, self._flat[indices] == self._pixel_labels

    def sum(self, values: NDArray[Any]) -> Float64Array:
        return np.add.reduceat(values, self.starts, dtype=np.float64)

    def average(self, values: NDArray[Any], mask: NDArray[np.bool_] | None = None) -> Float64Array:
        if mask is None:
            return self.sum(values) / self.areas
        return self.sum(values * mask) / self.sum(mask).clip(min=1)

    def repeat(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(values, self.areas)


def measure_nuclei(labels: Labels, stain: Stain, mpp: float) -> NucleusMeasurements:
    """Measure each nucleus in ``labels``. ``stain`` is the haematoxylin density at ``mpp``."""
    step = max(1, round(WORKING_MPP / mpp))
    pixels = _NucleusPixels(labels, step)
    if not len(pixels.label_values):
        boxes, centres = np.zeros((0, 4), int), np.zeros((0, 2))
        return NucleusMeasurements(
            pixels.label_values, boxes, centres, np.zeros((0, len(MEASURES)))
        )
    corners = [
        reducer.reduceat(coordinates, pixels.starts) + offset
        for reducer, offset in ((np.minimum, 0), (np.maximum, 1))
        for coordinates in (pixels.x, pixels.y)
    ]
    x, y = pixels.average(pixels.x), pixels.average(pixels.y)
    by_name = _measure_shape(pixels, pixels.x - pixels.repeat(x), pixels.y - pixels.repeat(y), mpp)
    by_name |= _measure_texture(pixels, np.pad(stain, step).ravel(), step)
    values = np.column_stack([by_name[name] for name in MEASURES])
    boxes, centres = np.column_stack(corners), np.column_stack([x, y]) + 0.5
    return NucleusMeasurements(pixels.label_values, boxes, centres, values)


def _find_rim(pixels: _NucleusPixels, step: int) -> NDArray[np.bool_]:
    offsets = (step, 0), (-step, 0), (0, step), (0, -step)
    return ~np.logical_and.reduce([pixels.get_neighbours(*offset)[1] for offset in offsets])


def _measure_shape(
    pixels: _NucleusPixels, dx: Float64Array, dy: Float64Array, mpp: float
) -> dict[str, Float64Array]:
    xx, yy, xy = (pixels.average(dx * dx), pixels.average(dy * dy), pixels.average(dx * dy))
    # Adding a pixel's variance of 1/12 ensures that a thin nucleus still has a width.
    mean_eigenvalue, half_gap = (xx + yy) / 2 + 1 / 12, np.hypot((xx - yy) / 2, xy)
    # Crofton's formula: the perimeter is proportional to the boundary's crossings by grid lines.
    perimeter = sum(
        pixels.sum(~pixels.get_neighbours(*direction)[1]) * (math.pi / 4 / math.hypot(*direction))
        for direction in ((1, 0), (0, 1), (1, 1), (-1, 1))
    )
    rim = _find_rim(pixels, 1)
    radii = np.sqrt(dx * dx + dy * dy)
    radius = pixels.average(radii, rim)
    return {
        "area_um2": pixels.areas * mpp**2,
        "perimeter_um": np.multiply(perimeter, mpp),
        "major_axis_um": 4 * mpp * np.sqrt(mean_eigenvalue + half_gap),
        "minor_axis_um": 4 * mpp * np.sqrt(mean_eigenvalue - half_gap),
        "eccentricity": np.sqrt(2 * half_gap / (mean_eigenvalue + half_gap)),
        "circularity": (4 * np.pi * pixels.areas / perimeter**2).clip(max=1),
        "solidity": pixels.areas / _compute_hull_areas(pixels, rim),
        "irregularity": np.sqrt(pixels.average((radii - pixels.repeat(radius)) ** 2, rim))
        / radius.clip(min=1),
    }


def _compute_hull_areas(pixels: _NucleusPixels, rim: NDArray[np.bool_]) -> Float64Array:
    """Count the pixels in the convex hull of each nucleus's pixel centres, by Pick's theorem."""
    points = np.column_stack([pixels.x[rim], pixels.y[rim]]).astype(np.int32)
    stops = pixels.sum(rim).cumsum().astype(int).tolist()
    hulls = [cv2.convexHull(points[a:b]) for a, b in zip([0, *stops], stops, strict=False)]
    sizes = np.array([len(hull) for hull in hulls])
    starts = sizes.cumsum() - sizes
    x, y = np.concatenate(hulls).reshape(-1, 2).T.astype(np.int64)
    next_vertex = np.arange(1, len(x) + 1)
    next_vertex[starts + sizes - 1] = starts
    twice_area = np.abs(np.add.reduceat(x * y[next_vertex] - y * x[next_vertex], starts))
    boundary_count = np.add.reduceat(np.gcd(x[next_vertex] - x, y[next_vertex] - y), starts)
    return (twice_area + boundary_count) / 2 + 1


def _measure_texture(pixels: _NucleusPixels, stain: Stain, step: int) -> dict[str, Float64Array]:
    """Return stain statistics, and Haralick features of symmetric co-occurrence along x and y."""
    density = stain[pixels.indices]
    mean = pixels.average(density)
    centred = density - pixels.repeat(mean)
    squares = centred * centred
    deviation = np.sqrt(pixels.average(squares))
    grey = (stain * _LEVELS_PER_DENSITY).clip(0, _LEVEL_COUNT - 1).astype(np.int32)
    first, nucleus_count = grey[pixels.indices], len(mean)
    bins = pixels.repeat(np.arange(nucleus_count) * _LEVEL_COUNT) + first
    histograms = np.bincount(bins, minlength=nucleus_count * _LEVEL_COUNT)
    probabilities = histograms.reshape(nucleus_count, _LEVEL_COUNT) / pixels.areas[:, None]

    totals = np.zeros((5, nucleus_count))
    for direction in ((step, 0), (0, step)):
        indices, is_same_nucleus = pixels.get_neighbours(*direction)
        second = grey[indices]
        delta_squared = (first - second) ** 2
        terms = (
            1,
            delta_squared,
            1 / (1 + delta_squared),
            first + second,
            first * first + second * second,
        )
        totals += [pixels.sum(term * is_same_nucleus) for term in terms]
    contrast, homogeneity, twice_mean, twice_square = totals[1:] / totals[0].clip(min=1)
    variance = twice_square / 2 - (twice_mean / 2) ** 2
    return {
        "stain_mean": mean,
        "stain_deviation": deviation,
        "stain_skewness": pixels.average(squares * centred) / deviation.clip(min=1e-4) ** 3,
        "stain_entropy": -(
            probabilities * np.log2(np.where(probabilities > 0, probabilities, 1))
        ).sum(axis=1),
        "rim_difference": pixels.average(centred, _find_rim(pixels, step)),
        "contrast": contrast,
        "homogeneity": homogeneity,
        "correlation": 1 - contrast / 2 / variance.clip(min=1e-9),
    }
