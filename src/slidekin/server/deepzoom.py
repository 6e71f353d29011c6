"""The Deep Zoom pyramid: level 0 is one pixel, and each level doubles the size."""

import numpy as np
import simplejpeg

from slidekin.core.errors import NotFoundError
from slidekin.core.types import Pixels, Region
from slidekin.readers.slide import Slide
from slidekin.tiling.slices import convert_to_volume_region

TILE_PX = 256


def encode_tile_jpeg(pixels: Pixels) -> bytes:
    """Encode ``pixels`` with simplejpeg, which unlike Pillow releases the GIL and does not copy."""
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), 85, colorsubsampling="420")


def read_tile(slide: Slide, level: int, column: int, row: int, slice_index: int = 0) -> Pixels:
    """Read a tile of the pyramid of one slice. Tiles do not overlap; edge tiles are cropped."""
    top_level = (max(slide.width, slide.slice_height) - 1).bit_length()
    downsample = 2 ** max(top_level - level, 0)
    extent_px = TILE_PX * downsample
    if (
        level > top_level
        or column * extent_px >= slide.width
        or row * extent_px >= slide.slice_height
    ):
        raise NotFoundError(f"the image has no tile at level {level}, column {column}, row {row}")
    tile_region = Region(column * extent_px, row * extent_px, extent_px, extent_px)
    region = convert_to_volume_region(
        slide.path, slide.bounds, slide.slices, slice_index, tile_region
    )
    return slide.read(region, -(-region.width // downsample), -(-region.height // downsample))
