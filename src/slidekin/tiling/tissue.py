"""The default tissue mask.

Tissue is what absorbs more light than the glass near it and has texture or a deep colour. Pen is
taken out, holes the size of fat cells are filled, and lines and specks are dropped, unless the
specks are the cells of a smear. Fluorescence is inverted first. Colours and contrasts below are in
8-bit grey levels.
"""

import math
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from slidekin.tiling.fragments import StainMasks, select_fragments
from slidekin.tiling.gradients import WINDOW_PX, Gradients, measure_gradients
from slidekin.tiling.masks import MAX_PIXELS
from slidekin.tiling.morphology import Mask, dilate_mask, erode_mask, filter_by_majority, open_mask
from slidekin.tiling.pen_marks import find_pen_marks
from slidekin.tiling.smears import find_deposits

Image = NDArray[Any]  # OpenCV's results do not say their type.
WHITE = np.full(3, 255, np.uint8)

# Finer overviews are reduced by a whole factor, but not below the smallest side.
MIN_SIDE_PX = 128
FINEST_MPP = 3.0

# Glass is no darker and no more coloured than this, and keeps close to one tint.
MIN_BACKGROUND_LEVEL = 110
MAX_BACKGROUND_CHROMA = 50
BACKGROUND_TINT_RANGE = 22
# A smooth pink area is pale collagen or colloid, unless it fills this fraction of the view.
PINK_BACKGROUND_FRACTION = 0.25
# The brightness of glass is followed on a grid of this step.
BACKGROUND_STEP_PX = 8
# Below this a pixel is dark enough to be the ground of a fluorescence image.
DARK = 50
MAX_GAIN = 6.0

# Absorption that shows a fat cell's wall, and absorption that needs no texture to count.
FAINT = 4
DEEP = 35
# Absorption this many times weaker than some beside it is a halo.
HALO_RATIO = 12
# Slopes, in grey levels per pixel, of an edge, of tissue, and of fat whose cells are unresolved.
EDGE_SLOPE = 2.0
TISSUE_SLOPE = 0.5
FAT_SLOPE = 0.42
# Such fat is this much pinker than glass, over more than the width that JPEG lets colour bleed.
FAT_PINKNESS = 0.7
FAT_WIDTH_PX = 11

# A pixel whose channels differ by more than this has a colour; smudges and scratches have none.
# Above the second figure the colour is plain to see.
COLOURLESS = 5
VIVID = 16


def compute_tissue_mask(overview: NDArray[np.uint8], mpp: float | None) -> Mask:
    """Mark the tissue in an (h, w, 3) sRGB view of a whole source.

    `mpp` is the view's microns per pixel, or None where unknown. The mask has shape (h, w).
    """
    height, width = overview.shape[:2]
    size_px = max(height, width)
    resolution_factor = min(int(FINEST_MPP / mpp), size_px // MIN_SIDE_PX) if mpp else 1
    factor = max(math.ceil(math.sqrt(height * width / MAX_PIXELS)), resolution_factor)
    image = _reduce_image(overview, factor)
    dark_field = _is_dark_field(image)
    stain = _find_stain(
        _convert_to_bright_field(image) if dark_field else image, detect_pen=not dark_field
    )
    if dark_field:  # As in bright field, a deep colour counts even where noise hides its texture.
        lowest, highest = _compute_channel_extremes(cv2.blur(image, (WINDOW_PX, WINDOW_PX)))
        stain = replace(stain, evidence=stain.evidence | (highest - lowest > DEEP))
    image_mpp = mpp * factor if mpp else None
    mask = select_fragments(stain, image_mpp)
    # Dust is grey. Fluorescence has been turned grey too, but dust does not fluoresce as brightly.
    cells = stain.stained & (stain.deep if dark_field else stain.vivid)
    mask |= find_deposits(cells, mask, image_mpp)
    return _resize_image(mask.view(np.uint8), height, width, cv2.INTER_NEAREST_EXACT).view(np.bool_)


def _resize_image(image: Image, height: int, width: int, interpolation: int) -> Image:
    return cv2.resize(image, (width, height), interpolation=interpolation)


def _reduce_image(image: Image, factor: int) -> Image:
    height, width = (-(-size_px // factor) for size_px in image.shape[:2])
    return _resize_image(image, height, width, cv2.INTER_AREA)


def _compute_channel_extremes(image: Image) -> tuple[Image, Image]:
    """Return the minimum and the maximum over channels, for each pixel."""
    red, green, blue = cv2.split(image)
    return np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)


def _is_dark_field(image: Image) -> bool:
    """Return whether much of ``image`` is dark and almost none of the rest could be glass."""
    lowest, highest = _compute_channel_extremes(image[::2, ::2])
    dark = highest < DARK
    if dark.mean() < 0.15:
        return False
    # Pure white may be padding, which both kinds of scan have.
    is_bright = ~dark & (lowest < 255)
    return bool(
        (filter_by_majority(is_bright & (lowest > 150), 5, 0.9)).sum() <= 0.05 * is_bright.sum()
    )


def _convert_to_bright_field(image: Image) -> Image:
    """Invert signal on black to grey stain on white, amplifying dim exposures."""
    lowest, signal = _compute_channel_extremes(image)
    signal[open_mask(lowest == 255, 2 * WINDOW_PX)] = 0
    gain = min(MAX_GAIN, 255 / max(1.0, float(np.percentile(signal[::2, ::2], 99))))
    return np.dstack([255 - cv2.convertScaleAbs(signal, alpha=gain)] * 3)


def _balance_background(image: Image, smooth: Image) -> tuple[Image, Gradients, Mask, Mask]:
    """Return ``smooth`` balanced to a white background, gradients, and textured and fat masks."""
    lowest, highest = _compute_channel_extremes(smooth)
    light = (lowest > MIN_BACKGROUND_LEVEL) & (highest - lowest < MAX_BACKGROUND_CHROMA)
    pink = _compute_pinkness(smooth, WHITE) > FAINT
    grey: Image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    gradients = measure_gradients(grey, light, pink)
    is_textured = filter_by_majority(gradients.exceeds(TISSUE_SLOPE, 1.5), 2 * WINDOW_PX - 1, 0.4)
    is_background = (
        light & ~is_textured & (gradients.max_slope < max(EDGE_SLOPE, 3 * gradients.noise))
    )
    if (is_background & pink).mean() < PINK_BACKGROUND_FRACTION:
        is_background &= ~pink
    tint = _estimate_background_tint(smooth, is_background, gradients)
    fat = _find_faint_fat(smooth, tint, gradients)
    background = _estimate_local_background(smooth, is_background & ~fat, tint)
    return cv2.divide(smooth, background, scale=255), gradients, is_textured, fat


def _find_stain(image: Image, detect_pen: bool) -> StainMasks:
    """Classify each pixel of a bright-field ``image`` relative to its local background."""
    smooth = cv2.blur(image, (3, 3))
    balanced, gradients, is_textured, fat = _balance_background(image, smooth)
    low, high = _compute_channel_extremes(balanced)
    absorbed, chroma = 255 - low, high - low
    visible = max(FAINT, int(5 * gradients.noise))
    faint, deep = absorbed > visible, absorbed > DEEP
    # The walls of fat cells are dark lines a pixel or two wide.
    lowest = _compute_channel_extremes(smooth)[0]
    walls = cv2.morphologyEx(lowest, cv2.MORPH_BLACKHAT, np.ones((7, 7), np.uint8)) >= visible
    # Blur and JPEG ringing put a halo round deep stain, which would join fragments.
    halo = absorbed < cv2.dilate(absorbed, np.ones((9, 9), np.uint8)) // HALO_RATIO
    stained = (((faint & (is_textured | walls)) | (is_textured & walls)) & ~halo) | deep | fat
    marks = find_pen_marks(balanced, deep, gradients) if detect_pen else np.zeros_like(stained)

    # On a slide in colour, faint grey texture is a smudge or dried mountant.
    textured = gradients.exceeds(TISSUE_SLOPE, 1.5)
    coloured = chroma > max(COLOURLESS, int(5 * gradients.noise))
    if 2 * np.count_nonzero(textured & coloured) > np.count_nonzero(textured & faint):
        textured &= coloured | deep
    evidence = textured | fat | (chroma > DEEP) | (_compute_pinkness(balanced, WHITE) >= visible)
    return StainMasks(stained & ~marks, evidence, chroma > VIVID, deep, marks)


def _compute_pinkness(image: Image, background: Image) -> NDArray[np.int16]:
    """Return the excess absorption of green over red and blue, which eosin has and dirt lacks."""
    red, green, blue = (
        channel.astype(np.int16) - np.int16(level)
        for channel, level in zip(cv2.split(image), background, strict=True)
    )
    return np.minimum(np.minimum(red, blue), 0) - green


def _estimate_background_tint(smooth: Image, is_background: Mask, gradients: Gradients) -> Image:
    """Return the median colour of the background, or white if there is none."""
    sparse = np.s_[:: 1 + is_background.shape[0] // 64, :: 1 + is_background.shape[1] // 64]
    samples, slopes = (
        smooth[sparse][is_background[sparse]],
        gradients.min_slope[sparse][is_background[sparse]],
    )
    if not len(samples):
        return WHITE
    scanned = samples.min(axis=1) < 255
    if scanned.mean() > 0.1:
        samples, slopes = samples[scanned], slopes[scanned]
    # The rougher samples may be fat.
    return np.median(samples[slopes <= np.percentile(slopes, 30)], axis=0).astype(np.uint8)


def _find_faint_fat(smooth: Image, tint: Image, gradients: Gradients) -> Mask:
    """Find fat that is unresolved at this scale: slightly pinker and more textured than glass."""
    window = (2 * WINDOW_PX - 1,) * 2
    pinkness = _compute_pinkness(smooth, tint)
    pink = cv2.blur(pinkness.clip(-FAINT, FAINT).astype(np.float32), window) > FAT_PINKNESS
    uneven = filter_by_majority(
        gradients.min_slope > max(FAT_SLOPE, 1.3 * gradients.noise), window[0], 0.55
    )
    haze = pink & uneven & (pinkness < VIVID)
    return haze & dilate_mask(erode_mask(haze, FAT_WIDTH_PX // 2), FAT_WIDTH_PX // 2 + 3)


def _estimate_local_background(smooth: Image, is_background: Mask, tint: Image) -> Image:
    """Return the background colour at each pixel, interpolated from ``is_background`` pixels."""
    shift = cv2.add(smooth, (*(128.0 - tint), 0.0))
    lowest, highest = _compute_channel_extremes(shift)
    is_background = is_background & (highest - lowest < BACKGROUND_TINT_RANGE)
    # White padding beside grey glass would make the glass look stained.
    if tint.min() < 255:
        is_background &= _compute_channel_extremes(smooth)[0] < 255
    weighted = cv2.cvtColor(smooth, cv2.COLOR_RGB2RGBA)
    weighted = cv2.bitwise_and(weighted, weighted, mask=is_background.view(np.uint8))
    height, width = is_background.shape
    levels: list[Image] = [
        _reduce_image(weighted.astype(np.uint16) * np.uint16(256), BACKGROUND_STEP_PX).astype(
            np.float32
        )
    ]
    while levels[-1].shape[:2] != (1, 1):
        levels.append(cv2.pyrDown(levels[-1]))
    background: Image = tint.astype(np.float32).reshape(1, 1, 3)
    for level in reversed(levels):
        coarser = cv2.resize(background, level.shape[1::-1])
        # The coarser estimate counts as a tenth of a cell, so it decides only where none is bare.
        background = (level[..., :3] / 256 + 0.1 * coarser) / (level[..., 3:] / (255 * 256) + 0.1)
    return _resize_image(cv2.convertScaleAbs(background), height, width, cv2.INTER_LINEAR)
