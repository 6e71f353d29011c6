"""The base class of the local descriptor encoders, and their key point grid."""

from typing import ClassVar

import cv2
import numpy as np

from slidekin.core.types import Features, Pixels
from slidekin.encoders.handcrafted.base import Array, HandcraftedEncoder

_GRID_POINTS = 11
_MARGIN_PX = 13
_DIRECTION_SIGMA_PX = 5


class LocalEncoder(HandcraftedEncoder):
    """Encodes a tile as a fixed number of ``width``-byte descriptors; all zeros means missing."""

    metric = "local"
    width: ClassVar[int]

    @property
    def recipe(self) -> dict[str, object]:
        return super().recipe | {"hints": {"descriptor_width": self.width}}

    def encode(self, tiles: Pixels) -> Features:
        return super().encode(tiles).astype(np.uint8)


def compute_grid_points(image: Array) -> Array:
    """Return evenly spaced key points on a square ``image``, as (x, y, gradient angle in radians).

    A detector finds few or no points on smooth tissue and in mammograms, whereas a grid always has
    them. Aligning each descriptor with the smoothed gradient makes it invariant to rotation.
    """
    coords = np.linspace(_MARGIN_PX, len(image) - 1 - _MARGIN_PX, _GRID_POINTS).round().astype(int)
    x, y = (axis.ravel() for axis in np.meshgrid(coords, coords))
    smoothed = cv2.GaussianBlur(image.astype(np.float32), (0, 0), _DIRECTION_SIGMA_PX)
    angles = np.arctan2(
        smoothed[y + 1, x] - smoothed[y - 1, x], smoothed[y, x + 1] - smoothed[y, x - 1]
    )
    return np.column_stack([x, y, angles % (2 * np.pi)])
