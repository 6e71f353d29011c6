"""Regions of a volume, whose slices are stacked vertically in one image."""

import numpy as np

from slidekin.core.errors import SlidekinError
from slidekin.core.types import Boxes, Region
from slidekin.readers.slide import Slide
from slidekin.tiling import grid

BLANK_RANGE = 3
"""A tile whose channels each span at most this many grey levels is blank."""
_PREVIEW_PX = 512
_PREVIEW_TILE_PX = 32


def convert_to_volume_region(
    name: object, bounds: Region, slice_count: int, slice_index: int, region: Region | None
) -> Region:
    """Convert ``region`` (by default, the slice) from slice to volume coordinates."""
    if not isinstance(slice_index, int | np.integer) or not 0 <= slice_index < slice_count:
        valid_range = (
            f"its slices are 0 to {slice_count - 1}" if slice_count > 1 else "it is a single image"
        )
        raise SlidekinError(f"{name}: there is no slice {slice_index}; {valid_range}")
    slice_bounds = Region(0, 0, bounds.width, bounds.height // slice_count)
    clipped = slice_bounds.intersect(region or slice_bounds)
    if clipped is None:
        raise SlidekinError(
            f"{name}: the region {','.join(map(str, region or slice_bounds))} lies outside "
            f"the slice, which is {slice_bounds.width} x {slice_bounds.height} px"
        )
    return clipped._replace(y=clipped.y + int(slice_index) * slice_bounds.height)


def split_by_slice(slide: Slide, extent: Region) -> list[Region]:
    """Split ``extent`` at the slice boundaries."""
    last_index = (extent.y + extent.height - 1) // slide.slice_height
    indices = range(extent.y // slide.slice_height, last_index + 1)
    return [
        region for index in indices if (region := slide.get_slice_bounds(index).intersect(extent))
    ]


def compute_slice_tiles(
    slide: Slide, region: Region, tile_px: int, overlap: float, include_blank: bool
) -> Boxes:
    """Return a tile grid on ``region`` of one slice.

    Blank tiles, which would match those of every other volume, are left out unless
    ``include_blank`` is set.
    """
    xs = grid.compute_tile_starts(region.x, region.width, tile_px, overlap)
    ys = grid.compute_tile_starts(region.y, region.height, tile_px, overlap)
    size = min(tile_px, region.width), min(tile_px, region.height)
    boxes = grid.build_boxes(np.ones((len(ys), len(xs)), bool), xs, ys, size, by_row=True)
    if include_blank:
        return boxes
    preview = slide.read_thumbnail(
        region, max(_PREVIEW_PX, max(region[2:]) * _PREVIEW_TILE_PX // tile_px)
    )
    scale = np.divide(preview.shape[1::-1], region[2:])
    starts = np.floor((boxes[:, :2] - region[:2]) * scale).astype(int).tolist()
    width, height = np.ceil(scale * size).astype(int).tolist()
    windows = (preview[y : y + height, x : x + width] for x, y in starts)
    spans = [
        (window.max(axis=0).max(axis=0) - window.min(axis=0).min(axis=0)).max()
        for window in windows
    ]
    return boxes[np.greater(spans, BLANK_RANGE)]
