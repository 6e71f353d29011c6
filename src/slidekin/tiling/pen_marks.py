"""Detection of pen strokes and other opaque marks on a bright-field slide.

Colour only gives candidates, since Giemsa is as blue and silver as black as any pen. A candidate is
a mark if it also lacks the texture of tissue.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from slidekin.tiling.gradients import WINDOW_PX, Gradients
from slidekin.tiling.morphology import (
    Components,
    Mask,
    dilate_mask,
    erode_mask,
    filter_by_majority,
    open_mask,
)

# Slopes are in grey levels per pixel. Along a stroke the slope is under a third of that across
# it, edges included; in tissue it is over half.
STROKE_ISOTROPY = 1 / 3
# A deep colour flatter than this is ink, because stain that deep shows cells.
FLAT_SLOPE = 0.5
# Texture stronger than this is more than tissue shows through ink.
STAIN_SLOPE = 2.0
# It must cover half of the inside of a component, and this fraction of the whole.
MIN_STAIN_FRACTION = 0.1
# Components under this many pixels are too small to judge, and may be nuclei or vessels.
MIN_MARK_PX = 100
# A colour that makes up this fraction of all that is dark, in components this wide, is the slide's
# stain even if it is out of focus.
NATIVE_STAIN_FRACTION = 0.6
NATIVE_STAIN_RADIUS_PX = 16
# Ink is on the coverslip, out of focus, so it fades out over a margin.
FRINGE_PX = 2
# Where strokes cross or end, blots within this distance of them are ink too.
BLOT_PX = 8


def find_pen_marks(balanced: NDArray[np.uint8], dark: Mask, gradients: Gradients) -> Mask:
    """Find ink, black borders and rims among the `dark` pixels of an image whose glass is white."""
    marks = np.zeros(balanced.shape[:2], bool)
    uncertain = marks.copy()
    flat_slope = max(FLAT_SLOPE, 1.5 * gradients.noise)
    flat = gradients.min_slope < flat_slope
    textured = gradients.exceeds(STAIN_SLOPE, 1.5)
    for colour in _find_pen_colours(balanced):
        candidate = open_mask(colour, 3)
        if not candidate.any():
            continue
        # Ink that touches a stain of its colour forms one component with it, so test locally too.
        core = filter_by_majority(candidate & flat, WINDOW_PX + 2, 0.9)
        marks |= candidate & dilate_mask(core, WINDOW_PX + FRINGE_PX)
        components = Components(candidate)
        min_slope, max_slope = (
            components.compute_means(gradients.min_slope),
            components.compute_means(gradients.max_slope),
        )
        is_anisotropic = min_slope < STROKE_ISOTROPY * max_slope + flat_slope
        stroke = is_anisotropic & (components.areas > MIN_MARK_PX)
        # Its outline makes a small fragment or a needle core look like a stroke; its inside won't.
        inside = erode_mask(candidate & ~marks, WINDOW_PX - 1)
        stain = components.compute_means(inside & textured) > np.maximum(
            0.5 * components.compute_means(inside), MIN_STAIN_FRACTION
        )
        if np.count_nonzero(candidate) > NATIVE_STAIN_FRACTION * np.count_nonzero(dark):
            stain |= (
                components.compute_means(erode_mask(candidate & ~marks, NATIVE_STAIN_RADIUS_PX))
                > MIN_STAIN_FRACTION
            )
        marks |= components.select_mask(stroke & ~stain)
        uncertain |= components.select_mask(~stain)
    if not marks.any():
        return marks
    return dilate_mask(marks | (uncertain & dilate_mask(marks, BLOT_PX)), FRINGE_PX)


def _find_pen_colours(balanced: NDArray[np.uint8]) -> list[Mask]:
    """Return masks of three ink colours: black or grey, blue or green, and red unlike eosin."""
    red, green, blue = (channel.astype(np.int16) for channel in cv2.split(balanced))
    max_channel = np.maximum(np.maximum(red, green), blue)
    chroma = max_channel - np.minimum(np.minimum(red, green), blue)
    return [
        ((max_channel < 120) & (chroma < 55)) | ((max_channel < 225) & (chroma < 14)),
        (max_channel - red > 30) & (green - red > -12),
        (red - green > 85) & (3 * np.abs(blue - green) < red - green - 10),
    ]
