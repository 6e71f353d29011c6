"""Speeded-up robust features (Bay, Ess, Tuytelaars and Van Gool, 2008)."""

import cv2
import numpy as np

from slidekin.core.types import Pixels
from slidekin.encoders.handcrafted.base import Array, convert_to_grey
from slidekin.encoders.words.local import LocalEncoder, compute_grid_points
from slidekin.kernels.topk import kernel

SCALE_PX = 2
_SAMPLES, _CELLS = 20, 4
_STEPS = np.arange(_SAMPLES) - (_SAMPLES - 1) / 2
_GAUSSIAN = np.exp(-(_STEPS**2) / (2 * 3.3**2))


class Surf(LocalEncoder):
    """SURF's 64 sums of Haar responses, at one scale on a grid in place of detected points.

    A descriptor is aligned with the smoothed gradient, not to the paper's strongest sector of
    responses. Values are signed square roots of the L1-normalised sums, with 128 for zero.
    """

    recipe_name = "Surf"
    width = 64

    def encode_tile(self, tile: Pixels) -> Array:
        image = convert_to_grey(tile)
        sums = compute_haar_sums(image, compute_grid_points(image))
        magnitudes = np.abs(sums)
        totals = magnitudes.sum(axis=1, keepdims=True)
        values = 128 + 256 * np.sign(sums) * np.sqrt(magnitudes / totals.clip(min=1e-30))
        return values.round().clip(1, 255) * (totals > 0)


def compute_haar_sums(image: Array, points: Array) -> Array:
    """Return Σdx, Σdy, Σ|dx| and Σ|dy| for 4 x 4 cells, in each point's rotated frame."""
    box = np.ones(2 * SCALE_PX, np.float32)
    step = np.repeat(np.array([-1, 1], np.float32), SCALE_PX)
    dx, dy = (cv2.sepFilter2D(image, cv2.CV_32F, *pair) for pair in ((step, box), (box, step)))
    return _accumulate_responses(dx, dy, points).reshape(len(points), -1)


@kernel
def _accumulate_responses(dx: Array, dy: Array, points: Array) -> Array:
    sums, cell_size = np.zeros((len(points), _CELLS, _CELLS, 4)), _SAMPLES // _CELLS
    for point in range(len(points)):
        cos, sin = np.cos(points[point, 2]), np.sin(points[point, 2])
        for v in range(_SAMPLES):
            for u in range(_SAMPLES):
                # An even-sized wavelet is centred half a pixel before its output pixel.
                x = points[point, 0] + SCALE_PX * (_STEPS[u] * cos - _STEPS[v] * sin) + 1
                y = points[point, 1] + SCALE_PX * (_STEPS[u] * sin + _STEPS[v] * cos) + 1
                if 1 <= x < dx.shape[1] and 1 <= y < dx.shape[0]:
                    gx, gy = dx[int(y), int(x)], dy[int(y), int(x)]
                    weight = _GAUSSIAN[u] * _GAUSSIAN[v]
                    row = v // cell_size
                    column = u // cell_size
                    parallel = weight * (gx * cos + gy * sin)
                    perpendicular = weight * (gy * cos - gx * sin)
                    sums[point, row, column, 0] += parallel
                    sums[point, row, column, 1] += perpendicular
                    sums[point, row, column, 2] += abs(parallel)
                    sums[point, row, column, 3] += abs(perpendicular)
    return sums
