"""Distinguishing radiology that was saved as an ordinary image from an image of tissue."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Pixels

MAX_RADIOGRAPH_PX = 8192
"""No detector produces an image with a longer side."""
_SAMPLE_PX = 128
_BLACK, _WHITE = 16, 235
_MAX_TINT, _MAX_SATURATION = 20, 0.6
_BACKGROUND_LEVEL, _MAX_BACKGROUND_FRACTION = 200, 0.35
_MIN_BLACK_FRACTION = 0.1
_DARK, _MIN_DARK_BORDER_FRACTION = 48, 0.5
_MIN_VALUE_RANGE = 32
_MIN_RADIOGRAPH_PX = 200
"""A patch of tissue smaller than this has too few cells to measure its roughness."""
# Each pair is a lenient threshold and a strict one.
_MIN_LARGEST_FRACTION = 0.3, 0.8
_MAX_ROUGHNESS = 0.09, 0.04
_MIN_COARSE_FRACTION = 0.1, 0.4
_MAX_TISSUE_SCORE = 2.1, 0.0
_TEXTURE_PX = 256
_TEXTURE_WEIGHTS, _TEXTURE_BIAS = (5.93, -6.02, -0.81, -6.46), -19.86
"""A logistic regression on the logs of blob density, coherence and dark fraction, and on symmetry.

It was fitted on the first half of the images in ``benchmarks/radiographs.py``.
"""


def is_radiology_image(pixels: Pixels, dominant_kind: str | None = None) -> bool:
    """Return whether ``pixels`` is nearly grey and shows one smooth object.

    Tissue is coloured or, in grey, is rough, has a bright background, or is scattered spots.
    An ambiguous image gets ``dominant_kind``, the kind of most other images in its archive.
    """
    step = max(1, max(pixels.shape[:2]) // _SAMPLE_PX)
    red, green, blue = pixels[::step, ::step].transpose(2, 0, 1)
    max_channel = np.maximum(np.maximum(red, green), blue)
    min_channel = np.minimum(np.minimum(red, green), blue)
    if _is_coloured(max_channel, min_channel):
        return False
    if dominant_kind == "radiology":
        return bool(max_channel.min() <= _BACKGROUND_LEVEL)  # Otherwise it is bare glass.
    return _is_anatomy(pixels, max_channel, is_strict=dominant_kind == "slide")


def _is_anatomy(pixels: Pixels, max_channel: NDArray[Any], is_strict: bool) -> bool:
    """``max_channel`` is a subsampled grey copy of ``pixels``."""
    import cv2

    darkest, median, brightest = np.quantile(max_channel, [0.01, 0.5, 0.99])
    if (value_range := brightest - darkest) < _MIN_VALUE_RANGE:
        return False
    grey, foreground = max_channel.astype(np.float32), max_channel > darkest + 0.15 * value_range
    detail = np.abs(grey - cv2.blur(grey, (3, 3)))
    background_fraction = np.mean(((detail < 1.5) & (max_channel > _BACKGROUND_LEVEL))[foreground])
    roughness = np.median(detail[foreground]) / value_range
    statistics = cv2.connectedComponentsWithStats(foreground.view(np.uint8), connectivity=4)[2]
    largest_fraction = statistics[1:, cv2.CC_STAT_AREA].max() / foreground.sum()
    coarse_fraction = cv2.GaussianBlur(grey, (0, 0), max(grey.shape) / 24).var() / grey.var()
    border = np.concatenate(
        [max_channel[0], max_channel[-1], max_channel[:, 0], max_channel[:, -1]]
    )
    has_dark_border = median > _DARK and np.mean(border <= _DARK) >= _MIN_DARK_BORDER_FRACTION
    has_black_surround = has_dark_border or np.mean(max_channel <= _BLACK) >= _MIN_BLACK_FRACTION
    is_texture_strict = bool(is_strict or not has_black_surround)
    if is_texture_strict and max(pixels.shape[:2]) < _MIN_RADIOGRAPH_PX:
        return False
    return bool(
        background_fraction <= _MAX_BACKGROUND_FRACTION
        and largest_fraction >= _MIN_LARGEST_FRACTION[is_strict]
        and roughness <= _MAX_ROUGHNESS[is_texture_strict]
        and coarse_fraction >= _MIN_COARSE_FRACTION[is_texture_strict]
        and _compute_tissue_score(pixels) <= _MAX_TISSUE_SCORE[is_texture_strict]
    )


def _compute_tissue_score(pixels: Pixels) -> float:
    """Return the log odds that the texture inside the largest object is that of tissue.

    A black surround makes any object look smooth and compact, so it is excluded from every
    measure. Cells give many small blobs, and gradients in all directions. Anatomy has few blobs,
    long coherent edges and dark cavities, and is often symmetric.
    """
    import cv2

    step = max(1, max(pixels.shape[:2]) // (2 * _TEXTURE_PX))
    grey: NDArray[Any] = pixels[::step, ::step].max(axis=2)
    if (scale := _TEXTURE_PX / max(grey.shape)) < 1:
        size = [max(1, round(length * scale)) for length in grey.shape[::-1]]
        grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    values = grey.astype(np.float32)
    darkest, brightest = np.quantile(values, [0.01, 0.99])
    mask = _find_interior(values > darkest + 0.08 * (brightest - darkest))
    if not (interior := mask > 0).any():
        return -np.inf

    def blur_interior(sigma: float) -> NDArray[Any]:
        weights = np.maximum(cv2.GaussianBlur(mask, (0, 0), sigma), 1e-6)
        return cv2.GaussianBlur(values * mask, (0, 0), sigma) / weights

    smooth = blur_interior(3)
    band, kernel = blur_interior(1) - smooth, np.ones((5, 5))
    is_peak = np.where(band > 0, band == cv2.dilate(band, kernel), band == cv2.erode(band, kernel))
    is_blob = is_peak & (np.abs(band) > 0.2 * values[interior].std() + 1e-3)
    dx, dy = cv2.Sobel(values, -1, 1, 0), cv2.Sobel(values, -1, 0, 1)
    xx, yy, xy = (cv2.blur(t * mask, (9, 9))[interior] for t in (dx * dx, dy * dy, dx * dy))
    features = (
        1 + 1000 * is_blob[interior].mean(),
        0.001 + np.hypot(xx - yy, 2 * xy).sum() / max((xx + yy).sum(), 1),
        0.011 + np.mean(values[interior] < darkest + 0.25 * (brightest - darkest)),
    )
    symmetry = _measure_symmetry(smooth, interior)
    return float(np.append(np.log(features), symmetry) @ _TEXTURE_WEIGHTS + _TEXTURE_BIAS)


def _measure_symmetry(values: NDArray[Any], interior: NDArray[np.bool_]) -> float:
    """Return the correlation of ``values`` in ``interior`` with their left-right mirror image."""
    columns = np.flatnonzero(interior.any(axis=0))
    window = np.s_[:, columns[0] : columns[-1] + 1]
    is_paired = interior[window] & interior[window][:, ::-1]
    left, right = values[window][is_paired], values[window][:, ::-1][is_paired]
    return float(np.corrcoef(left, right)[0, 1]) if len(left) and np.ptp(left) > 0.01 else 0.0


def _find_interior(foreground: NDArray[np.bool_]) -> NDArray[Any]:
    """Return a float32 mask of the largest object, with its holes filled and its edge eroded."""
    import cv2

    contours = cv2.findContours(foreground.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    largest = sorted(contours[0], key=cv2.contourArea)[-1:]
    mask = cv2.drawContours(np.zeros(foreground.shape, np.float32), largest, -1, (1,), cv2.FILLED)
    return cv2.erode(mask, np.ones((9, 9)))


def _is_coloured(max_channel: NDArray[Any], min_channel: NDArray[Any]) -> bool:
    """Test both tint and saturation, since a dim dye has little tint but is saturated."""
    content = (max_channel > _BLACK) & (min_channel < _WHITE)
    tinted = (max_channel - min_channel) > np.minimum(_MAX_TINT, _MAX_SATURATION * max_channel)
    return bool(4 * np.count_nonzero(tinted & content) >= np.count_nonzero(content))
