"""Mapping of deep or multi-channel samples to 8-bit RGB, with one mapping for a whole image.

The estimators take ``blocks``: arrays of shape (pixel_count, channel_count), each sampled from one
part of the image, so that a small bright part is not lost in a large background.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Pixels
from slidekin.readers.colour import scale_to_uint8

type Samples = NDArray[Any]

_DEFAULT_COLOURS = ((1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 1, 1), (1, 0, 1), (1, 1, 0))
_BLOCK_PIXELS = 2**14
_LOW_QUANTILE, _HIGH_QUANTILE = 0.01, 0.999
_PEAK_FRACTION = 0.96
"""The brightest samples map to this fraction of white, which is typical of scanned glass."""
_FULL_SCALES = (1, 255, 1020, 1023, 4080, 4095, 16_320, 16_383, 65_280, 65_535)
"""White in unit floats and in 8 to 16 bits, where 8-bit values are either shifted or scaled up."""
_MIN_EXPOSED_FRACTION, _MIN_CONVERTED_FRACTION = 0.92, 0.7
_MAX_CHANNEL_GAIN = 16
"""The limit on amplifying a channel relative to the brightest; an empty one holds only noise."""


def sample_block(samples: Samples) -> NDArray[np.float32]:
    """Return a regular subset of (height, width, channel_count) ``samples``, as a block."""
    step = max(1, math.isqrt(samples.shape[0] * samples.shape[1] // _BLOCK_PIXELS))
    return _zero_non_finite(samples[::step, ::step]).reshape(-1, samples.shape[2])


def estimate_white_level(blocks: Sequence[Samples]) -> float:
    """Return the sample value to display as white.

    It is proportional to the brightest samples, ignoring hot pixels, so that exposure does not
    change the image. An image that nearly fills a usual bit depth, or that was converted from
    8 bits, keeps that scale.
    """
    peak = max((float(np.quantile(block, _HIGH_QUANTILE)) for block in blocks), default=0)
    values = np.concatenate([block.ravel() for block in blocks]) if blocks else np.zeros(1)
    if peak <= 0 or (peak <= 255 and np.array_equal(values, np.rint(values))):
        return 255
    scales = [scale for scale in _FULL_SCALES if _MIN_CONVERTED_FRACTION * scale <= peak <= scale]
    for scale in scales:
        levels = values * np.float32(255 / scale)
        if np.abs(levels - np.rint(levels)).max() < 0.04:
            return scale
    if scales and peak >= _MIN_EXPOSED_FRACTION * scales[-1]:
        return scales[-1]
    return peak / _PEAK_FRACTION


@dataclass(frozen=True, slots=True)
class DisplayMapping:
    """RGB is ``(samples @ weights - black) / white``. Grey and RGB samples need no ``weights``."""

    white: float
    weights: NDArray[np.float32] | None = None
    black: NDArray[np.float32] | float = 0

    def apply(self, samples: Samples) -> Pixels:
        if self.weights is not None:
            samples = _zero_non_finite(samples) @ self.weights - self.black
        pixels = scale_to_uint8(samples, self.white)
        return pixels.repeat(3, axis=-1) if pixels.shape[-1] == 1 else pixels


def get_channel_weights(
    channel_count: int, colours: Sequence[Sequence[float] | None]
) -> NDArray[np.float32] | None:
    """Return each channel's RGB colour, or None if the channels are grey or RGB already.

    Stated ``colours`` that are all equal are a writer's default, and are ignored.
    """
    if len(colours) != channel_count or all(colour == colours[0] for colour in colours):
        colours = [None] * channel_count
    defaults = np.resize(_DEFAULT_COLOURS, (channel_count, 3)).tolist()
    weights = np.array([a or b for a, b in zip(colours, defaults, strict=True)], np.float32)
    return None if channel_count == 1 or np.array_equal(weights, np.eye(3)) else weights


def can_saturate(weights: NDArray[np.float32] | None) -> bool:
    """Return whether channels with these ``weights`` can add up to more than white."""
    return weights is not None and bool(weights.sum(axis=0).max() > 1)


def fit_composite(blocks: Sequence[Samples], weights: NDArray[np.float32]) -> DisplayMapping:
    """Give each channel equal contrast, add their colours, and fit the sum to the 8-bit range."""
    if not blocks:
        return DisplayMapping(255, weights)
    low, high = _estimate_range(blocks)
    spans = np.maximum(high - low, (high - low).max() / _MAX_CHANNEL_GAIN or 1)
    weights = weights / spans[:, None]
    black, peak = _estimate_range([block @ weights for block in blocks])
    return DisplayMapping(float((peak - black).max()) / _PEAK_FRACTION or 1, weights, black)


def _estimate_range(blocks: Sequence[Samples]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    low = np.quantile(np.concatenate(blocks), _LOW_QUANTILE, axis=0)
    high = np.max([np.quantile(block, _HIGH_QUANTILE, axis=0) for block in blocks], axis=0)
    return low.astype(np.float32), high.astype(np.float32)


def _zero_non_finite(samples: Samples) -> NDArray[np.float32]:
    floats = samples.astype(np.float32)
    return np.nan_to_num(floats, False, 0, 0, 0) if samples.dtype.kind == "f" else floats
