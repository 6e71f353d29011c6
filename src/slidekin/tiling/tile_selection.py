"""Selection of the tiles of a slide that contain tissue."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import ReadError
from slidekin.core.types import DEFAULT_TILE_UM, Boxes, Pixels, Region, Tiling
from slidekin.readers.slide import Slide
from slidekin.tiling import grid, slices
from slidekin.tiling.blank import is_blank
from slidekin.tiling.masks import MASKS, MAX_PIXELS

_MIN_COVERAGE = 0.25
_OVERVIEW_MPP = 8.0
_OVERVIEW_REDUCTION = 16
_OVERVIEW_PX = 512, 4096


@dataclass(frozen=True, slots=True)
class TileSelection:
    """The overview of ``extent``, the tissue mask on it, and the boxes of the tiles to encode.

    For a volume, ``overview`` and ``extent`` are those of the middle slice.
    """

    extent: Region
    tile_px: int
    overview: Pixels
    mask: NDArray[np.bool_]
    boxes: Boxes


def has_grid(tiling: Tiling, kind: str) -> bool:
    """Return whether to tile an image of ``kind``. On an X-ray, the default tile would be 1 px."""
    return kind == "slide" or (kind == "radiology" and tiling.tile_um != DEFAULT_TILE_UM)


def compute_tile_size(tiling: Tiling, width: int, height: int, mpp: float | None, kind: str) -> int:
    """Return the tile size in pixels. For a volume, ``height`` is that of one slice.

    A small patch of unknown scale is a single tile. So is any image that is not a slide, except
    radiology for which ``tiling`` sets a tile size.
    """
    size_px = tiling.compute_tile_px(mpp)
    if kind != "slide":
        return min(size_px, max(width, height)) if has_grid(tiling, kind) else max(width, height)
    return min(size_px, max(width, height)) if mpp is None or tiling.tile_um is None else size_px


def read_overview(slide: Slide, extent: Region, mpp: float | None) -> tuple[Pixels, float | None]:
    """Return ``extent`` at the scale used for tissue detection, and that scale in µm per pixel."""
    long_side_px = max(extent.width, extent.height)
    target_px = long_side_px * mpp / _OVERVIEW_MPP if mpp else long_side_px / _OVERVIEW_REDUCTION
    size_px = int(np.clip(target_px, *_OVERVIEW_PX))
    pixel_count = size_px * size_px * min(extent.width, extent.height) / long_side_px
    overview = slide.read_thumbnail(
        extent, size_px // math.ceil(math.sqrt(pixel_count / MAX_PIXELS))
    )
    return overview, mpp * extent.width / overview.shape[1] if mpp else None


def select_tiles(
    slide: Slide, tiling: Tiling, mpp: float | None, tile_px: int, region: Region | None = None
) -> TileSelection:
    """Select the tiles of ``slide``, or of ``region``, that are at least a quarter tissue.

    If there is tissue but no tile has that much, the tile with the most is selected. Radiology has
    no tissue mask: only its blank tiles are skipped.
    """
    extent = region or slide.bounds
    xs = grid.compute_tile_starts(extent.x, extent.width, tile_px, tiling.overlap)
    ys = grid.compute_tile_starts(extent.y, extent.height, tile_px, tiling.overlap)
    if len(xs) * len(ys) > grid.MAX_TILES:
        raise ReadError(
            slide.path,
            f"tiles of {tile_px} px would number {len(xs) * len(ys):,}, past the limit of "
            f"{grid.MAX_TILES:,} on one source; choose larger tiles or check the pixel size",
        )
    if slide.resolve_kind(tiling.infer_kind(mpp)) == "radiology":
        return _select_slice_tiles(slide, tiling, tile_px, extent)
    overview, overview_mpp = read_overview(slide, extent, mpp)
    if len(xs) == len(ys) == 1:
        # The content of a patch was chosen by the user, so only a blank one is skipped.
        has_content = tiling.mask == "none" or not is_blank(overview)
        mask, keep = np.full(overview.shape[:2], has_content), np.full((1, 1), has_content)
    else:
        mask = MASKS.load(tiling.mask)(overview, overview_mpp)
        # The noise of an unlit sensor can pass for dim fluorescence from edge to edge.
        if tiling.mask != "none" and mask.mean() > 0.9 and is_blank(overview):
            mask = np.zeros_like(mask)
        fractions = grid.compute_coverage(mask, extent, xs, ys, tile_px)
        min_coverage = min(_MIN_COVERAGE, fractions.max())
        if mpp is None and tiling.mask == "tissue":
            from slidekin.tiling.smears import lower_coverage_for_cells

            min_coverage = lower_coverage_for_cells(min_coverage, fractions, mask)
        keep = (fractions >= min_coverage) & (fractions > 0)
    size = min(tile_px, extent.width), min(tile_px, extent.height)
    return TileSelection(
        extent, tile_px, overview, mask, grid.build_boxes(keep, xs, ys, size, slide.is_striped)
    )


def _select_slice_tiles(
    slide: Slide, tiling: Tiling, tile_px: int, extent: Region
) -> TileSelection:
    slice_regions, keep_blank = slices.split_by_slice(slide, extent), tiling.mask == "none"
    boxes = [
        slices.compute_slice_tiles(slide, slice_region, tile_px, tiling.overlap, keep_blank)
        for slice_region in slice_regions
    ]
    middle_slice = slice_regions[len(slice_regions) // 2]
    overview = slide.read_thumbnail(middle_slice, _OVERVIEW_PX[0])
    return TileSelection(
        middle_slice, tile_px, overview, np.ones(overview.shape[:2], bool), np.vstack(boxes)
    )
