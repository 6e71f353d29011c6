"""Local binary patterns (Ojala, Pietikäinen and Mäenpää, 2002)."""

from functools import cache

import numpy as np

from slidekin.core.types import Pixels
from slidekin.encoders.handcrafted.base import (
    Array,
    HandcraftedEncoder,
    compute_sqrt_histogram,
    convert_to_grey,
)
from slidekin.kernels.topk import kernel

RINGS = ((8, 1), (16, 2), (24, 3))
"""The paper's (points, radius) pairs."""
_FIXED_POINT_SCALE = 2**20


class LocalBinaryPatterns(HandcraftedEncoder):
    """A histogram of rotation-invariant uniform patterns for each ring.

    They are compared by Hellinger's distance, where the paper uses a log-likelihood.
    """

    recipe_name = "LocalBinaryPatterns"
    metric = "l2"

    def encode_tile(self, tile: Pixels) -> Array:
        image = convert_to_grey(tile)
        histograms = [_count_codes(compute_patterns(image, *ring), ring[0] + 2) for ring in RINGS]
        values = np.concatenate([compute_sqrt_histogram(counts) for counts in histograms])
        return values / len(RINGS) ** 0.5


def compute_patterns(image: Array, point_count: int, radius: int) -> Array:
    """Return the pattern of each pixel at least ``radius`` from the edge of a uint8 ``image``.

    The pattern is the number of ring points that are at least as bright as the pixel, if they form
    one arc, and otherwise ``point_count + 1``.
    """
    return _compute_patterns(image.astype(np.int32), radius, *_build_ring(point_count, radius))


@cache
def _build_ring(point_count: int, radius: int) -> tuple[Array, Array, Array]:
    """Return the two rows and two columns around each ring point, and their bilinear weights.

    Integer weights resolve ties exactly, so that rounding adds no texture to a uniform background.
    """
    angles = 2 * np.pi * np.arange(point_count) / point_count
    positions = (radius * (1 + np.array([np.sin(angles), np.cos(angles)]))).round(9)
    rows, columns = np.stack([np.floor(positions), np.ceil(positions)], -1).astype(np.int64)
    y_weights, x_weights = np.stack([1 - positions % 1, positions % 1], -1)
    weights = _FIXED_POINT_SCALE * y_weights[:, :, None] * x_weights[:, None]
    return rows, columns, weights.round().astype(np.int32).reshape(point_count, 4)


@kernel
def _compute_patterns(
    image: Array, radius: int, rows: Array, columns: Array, weights: Array
) -> Array:
    # The image is flattened, which vectorises well. The columns that wrap around are cropped.
    height, width = image.shape
    flat, point_count = image.ravel(), len(weights)
    length = (height - 2 * radius) * width - 2 * radius
    centre = flat[radius * width + radius :]
    ones = np.zeros(length + 2 * radius, np.uint8)
    changes, previous_bits = np.zeros_like(ones), np.zeros_like(ones)
    for point in range(point_count):
        (top, bottom), (left, right) = rows[point] * width, columns[point]
        a, b = flat[top + left :], flat[top + right :]
        c, d = flat[bottom + left :], flat[bottom + right :]
        wa, wb, wc, wd = weights[point]
        total, has_previous = np.int32(wa + wb + wc + wd), np.uint8(point > 0)
        for i in range(length):
            difference = np.int32(wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i] - total * centre[i])
            bit = np.uint8(difference >= 0)
            ones[i] += bit
            changes[i] += (bit ^ previous_bits[i]) & has_previous
            previous_bits[i] = bit
    for i in range(length):
        ones[i] = point_count + 1 if changes[i] > 2 else ones[i]
    return ones.reshape(-1, width)[:, : width - 2 * radius]


@kernel
def _count_codes(codes: Array, bin_count: int) -> Array:
    counts = np.zeros(bin_count, np.int64)
    for row in codes:
        for code in row:
            counts[code] += 1
    return counts
