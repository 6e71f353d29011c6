"""Textural features that match human perception (Tamura, Mori and Yamawaki, 1978)."""

import cv2
import numpy as np

from slidekin.core.types import Pixels
from slidekin.encoders.handcrafted.base import Array, HandcraftedEncoder, convert_to_grey
from slidekin.encoders.handcrafted.hog import compute_orientation_histograms
from slidekin.kernels.topk import kernel

WINDOWS = (2, 4, 8, 16, 32)
DIRECTIONS, MIN_GRADIENT = 16, 12
_PREWITT = np.array([-1, 0, 1], np.float32), np.ones(3, np.float32)


class Tamura(HandcraftedEncoder):
    """Coarseness, contrast and directionality, each from 0 to 1, and coarseness's histogram.

    The paper's other three features agreed poorly with its observers, and are omitted. The
    histogram is the fraction of pixels at which each window size has the largest response.
    """

    recipe_name = "Tamura"
    metric = "l1"

    def encode_tile(self, tile: Pixels) -> Array:
        image = convert_to_grey(tile)
        margin = WINDOWS[-1]
        padded = cv2.copyMakeBorder(image, margin, margin, margin, margin, cv2.BORDER_REFLECT)
        fractions = _count_best_windows(cv2.integral(padded)) / image.size
        coarseness = np.log(fractions @ WINDOWS) / np.log(WINDOWS[-1])
        contrast, directionality = _compute_contrast(image) / 127.5, _compute_directionality(image)
        return np.array([coarseness, contrast, directionality, *fractions])


@kernel
def _count_best_windows(integral: Array) -> Array:
    """Count, per window size, the pixels where it maximises the difference of adjacent means."""
    margin = WINDOWS[-1]
    height, width = integral.shape[0] - 2 * margin - 1, integral.shape[1] - 2 * margin - 1
    flat, stride = integral.ravel(), integral.shape[1]
    length, start = (height - 1) * stride + width, margin * stride + margin
    max_response, best = np.full(length, -1, np.int32), np.zeros(length, np.uint8)
    for window_index, window_px in enumerate(WINDOWS):
        weight = np.int32((margin // window_px) ** 2)
        for step, shift in (
            (window_px, window_px // 2 * stride),
            (window_px * stride, window_px // 2),
        ):
            # Two boxes that meet at the pixel have six corners: three on each of two edges.
            first_edge, second_edge = start - shift, start + shift
            a, b, c = flat[first_edge - step :], flat[first_edge:], flat[first_edge + step :]
            d, e, f = flat[second_edge - step :], flat[second_edge:], flat[second_edge + step :]
            for i in range(length):
                difference = np.int32(weight * (a[i] - 2 * b[i] + c[i] - d[i] + 2 * e[i] - f[i]))
                response = max(difference, np.int32(-difference))
                best[i] = window_index if response >= max_response[i] else best[i]
                max_response[i] = max(max_response[i], response)
    counts = np.zeros(len(WINDOWS))
    for y in range(height):
        for window_index in best[y * stride : y * stride + width]:
            counts[window_index] += 1
    return counts


def _compute_contrast(image: Array) -> float:
    """Return the standard deviation divided by the fourth root of the kurtosis."""
    fractions = cv2.calcHist([image], [0], None, [256], [0, 256]).ravel() / image.size
    squares = (np.arange(256) - fractions @ np.arange(256)) ** 2
    variance = fractions @ squares
    return float(variance / (fractions @ squares**2) ** 0.25) if variance else 0.0


def _compute_directionality(image: Array) -> float:
    """Return 1 − (second moment of edge directions about their peak) / (that if uniform).

    Only the highest peak is used, where the paper allows two.
    """
    dx, dy = (cv2.sepFilter2D(image, cv2.CV_32F, *pair) for pair in (_PREWITT, _PREWITT[::-1]))
    edges = (np.abs(dx) + np.abs(dy) >= 2 * MIN_GRADIENT).astype(np.float32)
    counts = compute_orientation_histograms(dx, dy, edges, DIRECTIONS, len(image)).ravel()
    if not counts.any():
        return 0.0
    half = DIRECTIONS // 2
    squares = ((np.arange(DIRECTIONS) - counts.argmax() + half) % DIRECTIONS - half) ** 2
    return max(0.0, 1 - counts @ squares / counts.sum() / squares.mean())
