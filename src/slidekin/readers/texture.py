"""The area of an image that has a dense texture, as tissue does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MIN_CONTRAST = 8
"""In 8-bit grey levels, after smoothing. A camera's noise stays below it."""
_WINDOW_PX = 9


def count_textured_pixels(channel: NDArray[Any]) -> int:
    """Return how many pixels of a 2-D ``channel`` lie where most of their neighbours vary.

    Print and the edges of a glass slide are lines between flat areas, so they count for little.
    """
    import cv2

    values = np.nan_to_num(channel.astype(np.float32))
    grey = cv2.blur(cv2.normalize(values, values, 0, 255, cv2.NORM_MINMAX).astype(np.uint8), (2, 2))
    contrast = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    return int(np.count_nonzero(cv2.medianBlur(contrast, _WINDOW_PX) >= _MIN_CONTRAST))
