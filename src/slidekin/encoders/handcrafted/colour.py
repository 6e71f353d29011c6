"""Colour histograms and colour moments."""

import cv2
import numpy as np

from slidekin.core.types import Pixels
from slidekin.encoders.handcrafted.base import Array, HandcraftedEncoder, compute_sqrt_histogram

BINS = 8
_LAB_LEVELS = np.array([np.arange(256) * 100 / 255, *[np.arange(-128, 128)] * 2]) / 100
"""The L*, a* and b* of each of OpenCV's uint8 levels, in CIELAB units divided by 100."""


class ColourHistogram(HandcraftedEncoder):
    """The fraction of pixels in each of 8 x 8 x 8 RGB bins, compared by Hellinger distance."""

    recipe_name = "Histogram"
    metric = "l2"

    def encode_tile(self, tile: Pixels) -> Array:
        return compute_sqrt_histogram(
            cv2.calcHist([tile], [0, 1, 2], None, [BINS] * 3, [0, 256] * 3)
        )


class ColourMoments(HandcraftedEncoder):
    """Each channel's mean, deviation and cube root of third moment (Stricker and Orengo, 1995).

    The channels are CIELAB's and have equal weights. The paper uses weighted HSV channels, but a
    mean hue is meaningless where hue wraps around, as it does at eosin's red.
    """

    recipe_name = "Moments"
    metric = "l1"

    def encode_tile(self, tile: Pixels) -> Array:
        lab = cv2.cvtColor(tile, cv2.COLOR_RGB2Lab)
        counts = [cv2.calcHist([lab], [channel], None, [256], [0, 256]) for channel in range(3)]
        fractions = np.array(counts, np.float64).reshape(3, 256) / lab[..., 0].size
        mean = np.vecdot(fractions, _LAB_LEVELS)
        deviations = _LAB_LEVELS - mean[:, None]
        squares = fractions * deviations * deviations
        return np.array([mean, np.sqrt(squares.sum(1)), np.cbrt(np.vecdot(squares, deviations))])
