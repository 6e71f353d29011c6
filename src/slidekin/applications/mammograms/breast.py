"""Sampling regions of normal tissue from inside the breast."""

import cv2
import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Region
from slidekin.readers.slide import Slide

_OVERVIEW_PX = 256
_SKIN_THRESHOLD_RATIO = 0.5
"""Otsu's threshold falls inside the fatty rim, so the skin line is taken at this fraction of it."""


def compute_breast_depth(mammogram: Slide) -> NDArray[np.float32]:
    """Return each overview pixel's distance to the breast's edge, in full-resolution pixels.

    The breast is the largest bright component, which leaves out labels and markers.
    """
    grey = cv2.cvtColor(
        mammogram.read_thumbnail(mammogram.bounds, _OVERVIEW_PX), cv2.COLOR_RGB2GRAY
    )
    threshold = cv2.threshold(grey, 0, 1, cv2.THRESH_OTSU)[0] * _SKIN_THRESHOLD_RATIO
    bright = cv2.morphologyEx((grey > threshold).astype(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5)))
    count, components, statistics, _ = cv2.connectedComponentsWithStats(bright)
    largest = 1 + statistics[1:, cv2.CC_STAT_AREA].argmax() if count > 1 else -1
    breast = np.pad(components == largest, 1).astype(np.uint8)
    depth = cv2.distanceTransform(breast, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[1:-1, 1:-1]
    return depth * np.float32(mammogram.width / grey.shape[1])


def sample_breast_region(mammogram: Slide, size_px: int, rng: np.random.Generator) -> Region | None:
    """Return a uniformly random square whose incircle is in the breast, or None if none fits."""
    depth = compute_breast_depth(mammogram)
    candidates = np.argwhere(depth >= size_px / 2)
    if not len(candidates):
        return None
    y, x = (rng.choice(candidates) + 0.5) * mammogram.width / depth.shape[1] - size_px / 2
    return Region(round(x), round(y), size_px, size_px)
