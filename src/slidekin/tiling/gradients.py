"""Fine texture of an overview, which tells tissue from glass and ink whatever their colours.

Tissue varies in every direction. Strokes, stripes, rims and borders vary across themselves
only, and glass varies no more than the scanner's noise.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from slidekin.tiling.morphology import Mask, filter_by_majority

WINDOW_PX = 5
# A curved or jagged edge leaks about this fraction of its contrast into the direction along it.
EDGE_LEAK = 0.2
# Noise is judged in blocks of CELL_PX x CELL_PX cells, each of CELL_PX x CELL_PX pixels.
CELL_PX = 4
# Averaging a cell leaves a quarter of the spread of pure noise, and mostly more of tissue's.
RESIDUAL_NOISE_FRACTION = 1 / 3
# Grey levels of spread that uneven lighting and JPEG may add within a block.
DRIFT = 0.6
# No scanner's noise has a standard deviation above this many grey levels; nuclei do.
MAX_NOISE = 13
# The most slope that is put down to noise in a pink area.
PINK_NOISE_SLOPE = 0.6
# Scattered blocks of any tissue look like noise. Glass gives runs of them, over this fraction.
MIN_NOISE_FRACTION = 0.05


@dataclass(frozen=True)
class Gradients:
    """Local slopes of an image, in grey levels per pixel."""

    min_slope: NDArray[np.float32]
    """In the direction in which the neighbourhood varies least."""
    max_slope: NDArray[np.float32]
    """In the direction in which it varies most."""
    noise: float
    """The typical ``min_slope`` of the background; 0 if the image has none."""

    def exceeds(self, slope: float, noise_multiple: float) -> Mask:
        """Return where non-edge texture exceeds ``slope`` and ``noise_multiple`` times noise."""
        return self.min_slope - EDGE_LEAK * self.max_slope > max(slope, noise_multiple * self.noise)


def measure_gradients(grey: NDArray[np.uint8], light: Mask, pink: Mask) -> Gradients:
    """Take slopes from the structure tensor of `grey`, and noise from its `light` parts.

    Pale tissue can be as even as noise, so `pink` parts count only where they are very quiet.
    """
    window = (WINDOW_PX, WINDOW_PX)
    dx = cv2.Sobel(grey, cv2.CV_32F, 1, 0, scale=1 / 8)
    dy = cv2.Sobel(grey, cv2.CV_32F, 0, 1, scale=1 / 8)
    xy = cv2.blur(dx * dy, window)
    xx = cv2.blur(np.square(dx, out=dx), window, dst=dx)
    yy = cv2.blur(np.square(dy, out=dy), window, dst=dy)
    eigenvalue_gap = np.sqrt(np.square((xx - yy) / 2) + np.square(xy, out=xy), out=xy)
    mean = cv2.addWeighted(xx, 0.5, yy, 0.5, 0, dst=xx)
    min_slope = np.sqrt(np.abs(mean - eigenvalue_gap), dtype=np.float32)
    max_slope = np.sqrt(np.abs(mean + eigenvalue_gap), dtype=np.float32)
    return Gradients(
        min_slope,
        max_slope,
        _estimate_noise(grey, light & ~(pink & (min_slope > PINK_NOISE_SLOPE)), min_slope),
    )


def _estimate_noise(grey: NDArray[np.uint8], light: Mask, slope: NDArray[np.float32]) -> float:
    """Return the typical ``slope`` of ``light`` blocks whose variation averages out like noise."""
    block = CELL_PX**2
    rows, columns = grey.shape[0] // block, grey.shape[1] // block
    if not rows or not columns:
        return 0.0

    def compute_means(image: cv2.typing.MatLike, per_block: int = 1) -> cv2.typing.MatLike:
        size_px = image.shape[0] // rows // per_block
        cropped = image[: rows * per_block * size_px, : columns * per_block * size_px]
        size = (columns * per_block, rows * per_block)
        return cv2.resize(cropped, size, interpolation=cv2.INTER_AREA)

    crop = np.s_[: rows * block, : columns * block]
    # Centred near the level of glass, so that float32 keeps the small variances.
    pixels = grey[crop] - np.float32(224)
    cells = compute_means(pixels, CELL_PX)
    mean = compute_means(cells)
    deviation = np.sqrt(np.abs(compute_means(pixels**2) - mean**2))
    cell_deviation = np.sqrt(np.abs(compute_means(cells**2) - mean**2))
    # Padding is one exact value, and says nothing of the scanner.
    scanned = deviation > 0.1
    centres = light[crop][block // 2 :: block, block // 2 :: block]
    noisy = (cell_deviation < RESIDUAL_NOISE_FRACTION * deviation + DRIFT) & (deviation < MAX_NOISE)
    is_background = filter_by_majority(scanned & centres & noisy, 3, 0.85)
    if is_background.sum() <= MIN_NOISE_FRACTION * scanned.sum():
        return 0.0
    return float(np.percentile(compute_means(slope[crop])[is_background], 40))
