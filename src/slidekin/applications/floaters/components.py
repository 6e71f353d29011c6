"""The connected components of a slide's tissue, each with a sample of interior tiles."""

from dataclasses import dataclass

import cv2
import numpy as np

from slidekin.core.types import BoolArray, Boxes, Float64Array, Region
from slidekin.readers.slide import Slide
from slidekin.tiling.tile_selection import read_overview
from slidekin.tiling.tissue import compute_tissue_mask

MAX_COMPONENTS = 500
"""Beyond this many, the smallest components are ignored."""
_MAX_TILES = 1024
_TILE_COUNT_RANGE = 2, 256
_SIZE_FRACTIONS = 1, 0.75, 0.5, 0.35, 0.25
"""The box sizes that are tried on a component, as fractions of the tile size."""
_MIN_COVERAGE = 0.9
_MIN_SPACING = 0.4
"""The minimum distance between boxes, as a fraction of their size."""


@dataclass(frozen=True, slots=True)
class Component:
    """A connected component of tissue. ``area`` is in tiles."""

    region: Region
    area: float
    boxes: Boxes


def find_components(slide: Slide, mpp: float | None, tile_px: int) -> list[Component]:
    """Return the components of the tissue mask of ``slide``, largest first."""
    mask = compute_tissue_mask(*read_overview(slide, slide.bounds, mpp))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    scale = np.array([slide.width / mask.shape[1], slide.height / mask.shape[0]])
    areas = stats[:, cv2.CC_STAT_AREA]
    largest = 1 + np.argsort(-areas[1:], kind="stable")[:MAX_COMPONENTS]
    components = []
    for label in largest:
        x, y, width, height = stats[label, :4]
        component_mask = labels[y : y + height, x : x + width] == label
        count = np.clip(_MAX_TILES * areas[label] // areas[largest].sum(), *_TILE_COUNT_RANGE)
        centres, fraction = _find_interior_squares(component_mask, tile_px / scale[0], count)
        size_px = max(1, round(fraction * tile_px))
        corners = np.rint((centres + np.array([x, y])) * scale - size_px / 2)
        boxes = [
            slide.clip_region(Region.from_values([*corner, size_px, size_px])) for corner in corners
        ]
        region = slide.clip_region(Region.from_values(stats[label, :4] * np.tile(scale, 2)))
        area = float(areas[label] * scale.prod() / tile_px**2)
        components.append(Component(region, area, np.array(boxes, np.int32)))
    return components


def _find_interior_squares(
    mask: BoolArray, tile_size: float, max_count: int
) -> tuple[Float64Array, float]:
    """Return the centres of squares inside ``mask``, and their size divided by ``tile_size``.

    Background and cut edges make all components similar, so a narrow one gets smaller squares.
    """
    for fraction in _SIZE_FRACTIONS:
        size = max(1, round(fraction * tile_size))
        coverage = cv2.blur(mask.astype(np.float32), (size, size), borderType=cv2.BORDER_CONSTANT)
        if coverage.max() >= _MIN_COVERAGE:
            break
    step = max(1, size // 8)
    rows, columns = np.nonzero(coverage >= _MIN_COVERAGE * coverage.max())
    best = coverage[rows, columns].argmax()
    is_on_grid = ((rows - rows[best]) % step == 0) & ((columns - columns[best]) % step == 0)
    order = np.argsort(-coverage[rows, columns][is_on_grid], kind="stable")
    points = np.column_stack([columns, rows])[is_on_grid][order] + size % 2 / 2
    return _sample_farthest_points(points, max_count, _MIN_SPACING * size), fraction


def _sample_farthest_points(
    points: Float64Array, max_count: int, min_distance: float
) -> Float64Array:
    """Return a farthest-point sample of ``points`` that starts with the first."""
    selected, distances = [0], np.full(len(points), np.inf)
    while len(selected) < max_count:
        distances = np.minimum(distances, np.hypot(*(points - points[selected[-1]]).T))
        if distances.max() < min_distance:
            break
        selected.append(int(distances.argmax()))
    return points[selected]
