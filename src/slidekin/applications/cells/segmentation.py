"""Segmenting nuclei in a block of tissue: stain separation, a threshold and a watershed.

The constants were tuned on the training fields of MoNuSeg, except where a reason is given.
"""

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.color import hed_from_rgb
from skimage.segmentation import watershed

from slidekin.core.types import Pixels
from slidekin.tiling import morphology

type Labels = NDArray[np.int32]
"""An image in which each nucleus has a unique positive label, and the background 0."""
type Stain = NDArray[np.float32]
type Mask = NDArray[np.bool_]

WORKING_MPP = 0.5
"""Nuclei are segmented at this scale, so that scans at 20x and 40x are treated alike."""

_DENSITY = -np.log(np.maximum(np.arange(256), 8) / 255).astype(np.float32)
"""Optical density. The darkest levels are mostly noise, which the logarithm would magnify."""
_SMOOTHING_PX = 1.2
_THRESHOLD_REDUCTION = 0.05
"""Otsu's threshold excludes pale rims, so it is lowered by this fraction of the contrast."""
_MIN_CONTRAST = 0.12
"""The minimum haematoxylin density of a nucleus above the background, overriding Otsu's method."""
_BACKGROUND_LEVEL, _BLACK_LEVEL, _MIN_BLANK_PX = 220, 16, 25
_MAX_HOLE_AREA_PX = 150
_AREA_RANGE_PX = 16, 2400
_STAIN_ELEVATION_PX = 3.0
"""The height that the contrast of a typical nucleus adds to the watershed's elevation map."""
_MIN_NECK_DEPTH_UM = 0.6
_DILATION_RADIUS_UM = 8.0


def compute_haematoxylin(pixels: Pixels) -> Stain:
    """Return the haematoxylin density, by the deconvolution of Ruifrok and Johnston (2001)."""
    weights = hed_from_rgb[:, :1].T.astype(np.float32)
    return np.asarray(cv2.transform(cv2.LUT(pixels, _DENSITY), weights), np.float32)


def segment_nuclei(pixels: Pixels, stain: Stain) -> Labels:
    """Label the nuclei in ``pixels`` at ``WORKING_MPP``, with haematoxylin density ``stain``."""
    smoothed = np.asarray(cv2.GaussianBlur(stain, (0, 0), _SMOOTHING_PX), np.float32)
    # With glass or a black border in the histogram, the threshold would select all the tissue.
    red, green, blue = pixels.transpose(2, 0, 1)
    blank = (green > _BACKGROUND_LEVEL) | (np.maximum(red, blue) < _BLACK_LEVEL)
    kernel = np.ones((_MIN_BLANK_PX, _MIN_BLANK_PX), np.uint8)
    tissue = cv2.morphologyEx(blank.view(np.uint8), cv2.MORPH_OPEN, kernel) == 0
    values = smoothed[::2, ::2][tissue[::2, ::2]]
    if not len(values):
        return np.zeros(stain.shape, np.int32)
    threshold, contrast = _compute_threshold(values)
    mask = morphology.open_mask(_fill_holes((smoothed > threshold) & tissue), 3)
    elevation_offset = smoothed * np.float32(_STAIN_ELEVATION_PX / contrast)
    labels = split_touching_nuclei(mask, WORKING_MPP, elevation_offset)
    areas = np.bincount(labels[mask], minlength=1)
    return labels * ((areas >= _AREA_RANGE_PX[0]) & (areas <= _AREA_RANGE_PX[1]))[labels]


def split_touching_nuclei(mask: Mask, mpp: float, elevation_offset: Stain | float = 0) -> Labels:
    """Split touching nuclei at their necks, by a watershed on the distance to the background."""
    distance = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    smoothed = cv2.GaussianBlur(distance.clip(max=max(mask.shape)), (0, 0), 0.5 / mpp)
    # A very low background stops the dilation from crossing to a separate nucleus.
    elevation = np.where(mask, smoothed + elevation_offset, np.float32(-1e6))
    # Geodesic dilation suppresses the maxima that no neck separates from a higher one.
    neck_px = _MIN_NECK_DEPTH_UM / mpp
    reconstructed, kernel = elevation - np.float32(2 * neck_px), np.ones((3, 3), np.uint8)
    for _ in range(round(_DILATION_RADIUS_UM / mpp)):
        np.minimum(cv2.dilate(reconstructed, kernel), elevation, out=reconstructed)
    is_maximum = mask & (elevation - reconstructed > neck_px)
    markers = cv2.connectedComponents(is_maximum.view(np.uint8))[1]
    return watershed(-elevation, markers, connectivity=2, mask=mask).astype(np.int32, copy=False)


def _compute_threshold(values: Stain) -> tuple[float, float]:
    """Return the density threshold, and the mean contrast of nuclei with the background."""
    low, step = float(values.min()), max(float(np.ptp(values)), _MIN_CONTRAST) / 255
    levels = ((values - low) / step).astype(np.uint8)
    level = cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[0]
    is_foreground = levels > level
    background = float(values[~is_foreground].mean())
    foreground = float(values[is_foreground].mean()) if is_foreground.any() else background
    contrast = max(foreground - background, _MIN_CONTRAST)
    threshold = low + (level + 1) * step - _THRESHOLD_REDUCTION * contrast
    return max(threshold, background + _MIN_CONTRAST, _MIN_CONTRAST), contrast


def _fill_holes(mask: Mask) -> Mask:
    """Fill small holes, since vesicular nuclei are stained only at the rim."""
    _, holes, stats, _ = cv2.connectedComponentsWithStats((~mask).view(np.uint8), connectivity=4)
    return mask | (stats[:, cv2.CC_STAT_AREA] < _MAX_HOLE_AREA_PX)[np.asarray(holes, np.int32)]
