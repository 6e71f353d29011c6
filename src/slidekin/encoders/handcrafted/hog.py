"""Histograms of oriented gradients (Dalal and Triggs, 2005)."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from slidekin.core.types import Pixels
from slidekin.encoders.handcrafted.base import Array, HandcraftedEncoder, convert_to_grey
from slidekin.kernels.topk import kernel

BINS, CELL_PX = 9, 32
_CLIP = 0.2


class OrientedGradients(HandcraftedEncoder):
    """Nine orientations in 4 x 4 cells, normalised by L2-Hys in overlapping blocks of 2 x 2.

    These are scikit-image's values, so a pixel votes for one bin only. The cells are coarser than
    the paper's, since tiles are not aligned as its pedestrians are.
    """

    recipe_name = "OrientedGradients"
    metric = "l2"

    def encode_tile(self, tile: Pixels) -> Array:
        image = convert_to_grey(tile)
        dx, dy = (cv2.Sobel(image, cv2.CV_32F, x, 1 - x, ksize=1) for x in (1, 0))
        cells = compute_orientation_histograms(dx, dy, np.sqrt(dx * dx + dy * dy), BINS, CELL_PX)
        blocks = sliding_window_view(cells, (2, 2), (0, 1)).transpose(0, 1, 3, 4, 2)
        rows = blocks.reshape(-1, 4 * BINS)
        return _normalize_blocks(_normalize_blocks(rows).clip(max=_CLIP)) / len(rows) ** 0.5


def _normalize_blocks(rows: Array) -> Array:
    return rows / np.sqrt(np.vecdot(rows, rows) + 1e-10)[:, None]


@kernel
def compute_orientation_histograms(
    dx: Array, dy: Array, votes: Array, bin_count: int, cell_px: int
) -> Array:
    """Return each square cell's histogram of ``votes`` by gradient angle, from 0 to 180°."""
    height, width = dx.shape
    flat_dx = dx.ravel().copy()
    flat_dy = dy.ravel().copy()
    bin_indices = np.zeros(dx.size, np.uint8)
    for i in range(dx.size):
        sign = np.float32(-1 if (flat_dy[i] < 0) | ((flat_dy[i] == 0) & (flat_dx[i] < 0)) else 1)
        flat_dx[i] *= sign
        flat_dy[i] *= sign
    # Counting the bin edges below a gradient's angle is much faster than an arctangent.
    for edge in range(1, bin_count):
        angle = np.pi * edge / bin_count - 1e-6
        cosine, sine = np.float32(np.cos(angle)), np.float32(np.sin(angle))
        for i in range(dx.size):
            bin_indices[i] += flat_dy[i] * cosine > flat_dx[i] * sine
    cells = np.zeros((height // cell_px, width // cell_px, bin_count))
    for y in range(height):
        for column in range(width // cell_px):
            cell = cells[y // cell_px, column]
            for x in range(column * cell_px, (column + 1) * cell_px):
                cell[bin_indices[y * width + x]] += votes[y, x]
    return cells
