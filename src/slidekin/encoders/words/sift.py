"""The scale-invariant feature transform (Lowe, 2004)."""

import cv2
import numpy as np

from slidekin.core.types import Pixels
from slidekin.encoders.handcrafted.base import Array, convert_to_grey
from slidekin.encoders.words.local import LocalEncoder, compute_grid_points

_CELL_PX = 8


class Sift(LocalEncoder):
    """OpenCV's SIFT descriptors, at one scale on a grid in place of detected points.

    Values are L1-normalised and square-rooted, as in Arandjelović and Zisserman's RootSIFT (2012).
    """

    recipe_name = "Sift"
    width = 128

    def encode_tile(self, tile: Pixels) -> Array:
        image = convert_to_grey(tile)
        values = cv2.SIFT.create().compute(image, create_key_points(image))[1]
        normalised = values / values.sum(axis=1, keepdims=True).clip(min=1)
        return (512 * np.sqrt(normalised)).round().clip(max=255)


def create_key_points(image: Array) -> list[cv2.KeyPoint]:
    # OpenCV makes a descriptor's cells 1.5 times as wide as the point's size.
    points = (compute_grid_points(image) * [1, 1, 180 / np.pi]).tolist()
    return [cv2.KeyPoint(x, y, _CELL_PX / 1.5, angle) for x, y, angle in points]
