"""Spatial features of nuclei: the Voronoi diagram, Delaunay triangulation and spanning tree.

These are the architectural features of Doyle, Agner, Madabhushi, Feldman and Tomaszewski (2008).
Unlike that paper, this measures the polygons' edges rather than their chords, and excludes polygons
that extend past the outermost nuclei, whose size depends on the field's boundary.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import Delaunay, QhullError

from slidekin.core.types import Float64Array

MAX_POINTS = 100_000
"""A larger point set is bisected recursively, which bounds Qhull's memory."""

_QUANTITIES = (
    "voronoi_area",
    "voronoi_perimeter",
    "voronoi_side",
    "delaunay_area",
    "delaunay_side",
    "tree_edge",
)
_STATISTICS = "mean", "deviation", "min_max_ratio", "disorder"


def compute_graph_features(centres_um: Float64Array) -> dict[str, float | None]:
    """Return four statistics of each quantity in microns, or None if there are too few nuclei."""
    pooled = defaultdict(list)
    for points in _split_points(centres_um):
        for name, values in _compute_quantities(points).items():
            pooled[name].append(values)
    return {
        f"{name}_{statistic}": value
        for name in _QUANTITIES
        for statistic, value in zip(
            _STATISTICS, _compute_statistics(np.concatenate([[], *pooled[name]])), strict=True
        )
    }


def _compute_statistics(values: Float64Array) -> list[float | None]:
    if not values.any():
        return [None] * len(_STATISTICS)
    mean, deviation = float(values.mean()), float(values.std())
    return [mean, deviation, float(values.min() / values.max()), deviation / (mean + deviation)]


def _split_points(points: Float64Array) -> Iterator[Float64Array]:
    if len(points) > MAX_POINTS:
        order = np.argsort(points[:, np.ptp(points, axis=0).argmax()])
        for half in np.array_split(order, 2):
            yield from _split_points(points[half])
    elif len(points) >= 3:
        yield points - points.min(axis=0)


def _compute_quantities(points: Float64Array) -> dict[str, Float64Array]:
    try:
        mesh = Delaunay(points)
    except QhullError:  # The points are collinear.
        return {}
    corners = points[mesh.simplices]
    u, v = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    twice_areas = u[:, 0] * v[:, 1] - u[:, 1] * v[:, 0]
    # The vertices of the Voronoi diagram are the triangles' circumcentres.
    numerator = (u * u).sum(axis=1)[:, None] * v - (v * v).sum(axis=1)[:, None] * u
    divisor = 2 * np.where(twice_areas == 0, np.nan, twice_areas)
    vertices = corners[:, 0] + numerator[:, ::-1] * (1, -1) / divisor[:, None]
    is_inside = ((vertices >= 0) & (vertices <= points.max(axis=0))).all(axis=1)

    # Select each edge once. It joins two triangles, or is on the hull, with the neighbour -1.
    triangle, opposite = np.nonzero(mesh.neighbors < np.arange(len(corners))[:, None])
    neighbour = mesh.neighbors[triangle, opposite]
    endpoints = np.stack([mesh.simplices[triangle, (opposite + offset) % 3] for offset in (1, 2)])
    delaunay_lengths = np.hypot(*(points[endpoints[0]] - points[endpoints[1]]).T)
    voronoi_lengths = np.hypot(*(vertices[triangle] - vertices[neighbour]).T)
    is_bounded = np.zeros(len(points), bool)
    is_bounded[endpoints] = True
    is_bounded[endpoints[:, (neighbour < 0) | ~is_inside[triangle] | ~is_inside[neighbour]]] = False

    def sum_per_polygon(values: Float64Array) -> Float64Array:
        sums = np.bincount(endpoints.ravel(), np.tile(values, 2), len(points))
        return sums[is_bounded].astype(float)

    is_voronoi_edge = is_bounded[endpoints].any(axis=0) & (voronoi_lengths > 1e-9)
    graph = coo_array((delaunay_lengths, endpoints), (len(points),) * 2)
    return {
        "voronoi_area": sum_per_polygon(voronoi_lengths * delaunay_lengths / 4),
        "voronoi_perimeter": sum_per_polygon(voronoi_lengths),
        "voronoi_side": voronoi_lengths[is_voronoi_edge],
        "delaunay_area": np.abs(twice_areas) / 2,
        "delaunay_side": delaunay_lengths,
        "tree_edge": minimum_spanning_tree(graph).data,
    }
