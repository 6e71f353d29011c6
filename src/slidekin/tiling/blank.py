"""Detection of a patch that shows only glass and sensor noise."""

import numpy as np
from PIL import Image

from slidekin.core.types import Pixels

_FLAT_RANGE = 3
"""An image whose channels each span at most this many grey levels shows nothing."""
_MAX_NOISE_RANGE = 40
_MAX_NEUTRAL_CHROMA = 20
_MAX_NEUTRAL_NOISE, _MAX_COLOURED_NOISE = 5, 1.2
"""Standard deviations. A coloured patch that varies more may be a uniform stain, like colloid."""
_BLOCK_PX = 8
_MIN_BLOCK_COUNT = 16
_MAX_BLOCK_RANGE_IN_SIGMAS = 2
"""Block means of white noise span about 1.2 of the pixels' standard deviations, more after JPEG.
Those of an image with structure span 4 or more."""
_JPEG_CHROMA_RANGE = 6
"""JPEG quantises chroma in whole blocks, which adds this much to a channel but not to luminance."""


def is_blank(pixels: Pixels) -> bool:
    """Return whether the image's variation is no more than noise, which averages out in blocks."""
    pixel_range = _measure_range(pixels)
    if pixel_range <= _FLAT_RANGE:
        return True
    height, width = (length // _BLOCK_PX * _BLOCK_PX for length in pixels.shape[:2])
    if pixel_range > _MAX_NOISE_RANGE or height * width < _MIN_BLOCK_COUNT * _BLOCK_PX**2:
        return False
    blocks = Image.fromarray(pixels[:height, :width]).reduce(_BLOCK_PX)
    block_means = np.asarray(blocks)
    noise = float(pixels.std(axis=(0, 1)).max())
    is_neutral = np.ptp(block_means.mean(axis=(0, 1))) <= _MAX_NEUTRAL_CHROMA
    if noise > (_MAX_NEUTRAL_NOISE if is_neutral else _MAX_COLOURED_NOISE):
        return False
    max_range = max(_FLAT_RANGE, _MAX_BLOCK_RANGE_IN_SIGMAS * noise)
    block_range = _measure_range(block_means)
    return block_range <= max_range or bool(
        is_neutral
        and block_range <= max_range + _JPEG_CHROMA_RANGE
        and np.ptp(np.asarray(blocks.convert("L"))) <= max_range
    )


def _measure_range(pixels: Pixels) -> int:
    """Return the widest span of a channel. Reducing one axis at a time is several times faster."""
    return int((pixels.max(axis=0).max(axis=0) - pixels.min(axis=0).min(axis=0)).max())
