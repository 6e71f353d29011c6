"""The scanners' own formats, through OpenSlide."""

import math
from collections.abc import Mapping
from pathlib import Path

import openslide

from slidekin.core.protocols import Level, Reader
from slidekin.core.types import Pixels
from slidekin.readers import colour
from slidekin.readers.pyramid import Size, infer_downsamples

_TILE_PADDED_VENDORS = ("dicom", "generic-tiff")


class OpenSlideReader(Reader):
    """Reads the pyramid only: the label and macro images are never accessed.

    OpenSlide derives each downsample from a level's size, which is wrong for a padded level.
    ``stated_downsamples`` has the true ones, by level size, where the file states them.
    """

    def __init__(self, path: Path, stated_downsamples: Mapping[Size, float] | None = None) -> None:
        self._slide = openslide.OpenSlide(path)
        properties = dict(self._slide.properties)
        sizes, self._size_ratios = self._slide.level_dimensions, self._slide.level_downsamples
        tile_sizes = [_get_tile_size(properties, index) for index in range(len(sizes))]
        self.levels: list[Level] = []
        self._level_indices: list[int] = []
        (width, height), stated = sizes[0], stated_downsamples or {}
        for index, inferred in enumerate(infer_downsamples(sizes, tile_sizes)):
            size = sizes[index]
            if size not in stated and inferred == (width / size[0], height / size[1]):
                downsample = self._size_ratios[index]
            elif padded := stated.get(size) or (inferred[0] if inferred else None):
                size, downsample = (math.ceil(width / padded), math.ceil(height / padded)), padded
            else:
                continue
            self.levels.append(Level(*size, downsample, downsample, downsample))
            self._level_indices.append(index)
        self.mpp = float(properties.get(openslide.PROPERTY_NAME_MPP_X) or 0) or None
        self.mpp_y = float(properties.get(openslide.PROPERTY_NAME_MPP_Y) or 0) or None
        self.scan_offset = (
            int(properties.get(openslide.PROPERTY_NAME_BOUNDS_X, 0)),
            int(properties.get(openslide.PROPERTY_NAME_BOUNDS_Y, 0)),
        )
        profile = self._slide.color_profile
        self.icc_profile = profile.tobytes() if profile else None

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        index = self._level_indices[level]
        corner = round(x * self._size_ratios[index]), round(y * self._size_ratios[index])
        return colour.composite_on_white(self._slide.read_region(corner, index, (width, height)))

    def close(self) -> None:
        self._slide.close()


def _get_tile_size(properties: Mapping[str, str], level: int) -> Size:
    """Return the size to whose multiples a level may be padded."""
    if properties[openslide.PROPERTY_NAME_VENDOR] not in _TILE_PADDED_VENDORS:
        return 1, 1
    prefix = f"openslide.level[{level}].tile"
    return int(properties.get(f"{prefix}-width", 1)), int(properties.get(f"{prefix}-height", 1))
