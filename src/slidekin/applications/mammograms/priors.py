"""Shape and appearance priors learned from retrieved masses, and the cut that uses them.

After Jiang, Zhang, Zheng and Metaxas, "Mammographic mass segmentation with online learned shape and
appearance priors" (2016), as the review outlines it. The details are ours: masses are aligned by
normalised cross-correlation, and appearance is a histogram of grey.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_fill_holes, gaussian_filter1d, label
from scipy.special import logit

from slidekin.applications.mammograms.graph_cut import compute_min_cut
from slidekin.applications.mammograms.regions import (
    CONTEXT_RATIO,
    Grey,
    Mask,
    compute_radii,
    stretch_contrast,
)
from slidekin.core.types import FloatArray

GRID_PX = 96
SMOOTHNESS = 2.0
_BINS = 32
_SCALES = 0.8, 0.9, 1.0, 1.1, 1.25
_MAX_SHIFT = 0.3
"""In radii of the region."""
_TEMPLATE_RADIUS = 1.25
"""The part of a retrieved crop that is matched, in radii: the mass and its margin."""
_MIN_PROBABILITY = 0.02
_HARD_CONSTRAINT = 1000.0


@dataclass(frozen=True, slots=True)
class Priors:
    """``shape`` is each pixel's probability of mass; ``appearance`` is each bin's log odds."""

    shape: NDArray[Any]
    appearance: FloatArray


def learn_priors(crop: Grey, masses: Sequence[tuple[Grey, Mask]]) -> Priors:
    """Weight each of ``masses`` by its squared correlation with ``crop`` after alignment."""
    image = _subtract_background(crop)
    examples = [
        (_subtract_background(example_image), _resize_to_grid(mask.astype(np.uint8)))
        for example_image, mask in masses
    ]
    correlations, shapes = zip(*(_align_mass(image, *example) for example in examples), strict=True)
    weights = np.maximum(correlations, 0.01) ** 2
    odds = [
        _compute_log_odds(example_image, mask > 0.5, mask <= 0.5)
        for example_image, mask in examples
    ]
    shape = cv2.GaussianBlur(np.average(shapes, axis=0, weights=weights), (0, 0), GRID_PX / 48)
    return Priors(shape, np.average(odds, axis=0, weights=weights))


def compute_outline(crop: Grey, priors: Priors | None) -> Mask:
    """Return the mask of the mass at the centre of ``crop``, at ``GRID_PX``.

    If ``priors`` is None, appearance is estimated from the centre and margin of ``crop`` alone.
    """
    image, radius = _subtract_background(crop), compute_radii(GRID_PX)
    odds = _compute_log_odds(image, radius < 0.5, radius > 1.25)
    evidence = (odds if priors is None else (odds + priors.appearance) / 2)[_quantise(image)]
    if priors:
        evidence += logit(priors.shape.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
    evidence[radius < 0.1], evidence[radius > CONTEXT_RATIO] = _HARD_CONSTRAINT, -_HARD_CONSTRAINT
    components = label(compute_min_cut(evidence, image, SMOOTHNESS))[0]
    return binary_fill_holes(components == components[GRID_PX // 2, GRID_PX // 2])


def _resize_to_grid(crop: Grey) -> FloatArray:
    small = cv2.resize(crop.astype(np.float32), (GRID_PX, GRID_PX), interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.GaussianBlur(small, (0, 0), 1), np.float32)


def _subtract_background(crop: Grey) -> FloatArray:
    """Subtract the plane fitted to the margin, since a breast brightens towards the chest wall."""
    image, radius = _resize_to_grid(crop), compute_radii(GRID_PX)
    terms = np.dstack([np.ones(image.shape), *np.indices(image.shape)])
    margin = (radius > 1.1) & (radius < CONTEXT_RATIO)
    return stretch_contrast(
        image - terms @ np.linalg.lstsq(terms[margin], image[margin])[0]
    ).astype(np.float32)


def _quantise(image: FloatArray) -> Grey:
    return (image * (_BINS / 256)).astype(np.uint8)


def _compute_log_odds(image: FloatArray, mass: Mask, background: Mask) -> FloatArray:
    def estimate_log_density(selection: Mask) -> FloatArray:
        counts = np.bincount(_quantise(image[selection]), minlength=_BINS) / max(
            1, int(selection.sum())
        )
        return np.log(gaussian_filter1d(counts, 1.5) + _MIN_PROBABILITY / _BINS)

    return estimate_log_density(mass) - estimate_log_density(background)


def _align_mass(
    image: FloatArray, example_image: FloatArray, mask: FloatArray
) -> tuple[float, FloatArray]:
    """Return the best correlation over shifts, scales, rotations and flips, and ``mask`` there."""
    radius_px = GRID_PX / 2 / CONTEXT_RATIO
    shift, padded = round(_MAX_SHIFT * radius_px), np.pad(image, GRID_PX // 2, "symmetric")
    pair, best = np.dstack([example_image, mask]), (-np.inf, mask)
    for scale, flipped, rotation_count in product(_SCALES, (False, True), range(4)):
        size_px, half_size_px = (
            2 * round(GRID_PX / 2 * scale),
            round(_TEMPLATE_RADIUS * radius_px * scale),
        )
        transformed = cv2.resize(
            np.rot90(pair.swapaxes(0, 1) if flipped else pair, rotation_count), (size_px, size_px)
        )
        scores = cv2.matchTemplate(
            _crop_centre(padded, half_size_px + shift),
            _crop_centre(transformed[..., 0], half_size_px),
            cv2.TM_CCOEFF_NORMED,
        )
        _, correlation, _, (x, y) = cv2.minMaxLoc(scores)
        if correlation > best[0]:
            shifted = np.roll(
                np.pad(transformed[..., 1], GRID_PX // 2), (y - shift, x - shift), (0, 1)
            )
            best = correlation, _crop_centre(shifted, GRID_PX // 2)
    return best


def _crop_centre(square: NDArray[Any], half_size_px: int) -> FloatArray:
    span = slice(len(square) // 2 - half_size_px, len(square) // 2 + half_size_px)
    return square[span, span]
