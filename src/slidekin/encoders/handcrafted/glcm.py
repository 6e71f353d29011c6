"""Statistics of grey-level co-occurrence (Haralick, Shanmugam and Dinstein, 1973)."""

import numpy as np

from slidekin.core.types import Pixels
from slidekin.encoders.handcrafted.base import Array, HandcraftedEncoder, convert_to_grey
from slidekin.kernels.topk import kernel

LEVELS, DISTANCES, ANGLES = 32, (1, 2, 4), np.arange(4) * np.pi / 4
_OFFSETS = np.array(
    [(round(d * np.sin(angle)), round(d * np.cos(angle))) for d in DISTANCES for angle in ANGLES]
)


class Cooccurrence(HandcraftedEncoder):
    """Six of the paper's 14 statistics at three distances: their mean and range over four angles.

    Each is scaled to a range of about one: contrast by a logarithm, and the angular second moment
    and the variance by square roots.
    """

    recipe_name = "Cooccurrence"
    metric = "l1"

    def encode_tile(self, tile: Pixels) -> Array:
        levels = convert_to_grey(tile) // (256 // LEVELS)
        statistics = compute_statistics(
            np.array([_compute_cooccurrence(levels, *offset) for offset in _OFFSETS])
        )
        by_angle = statistics.reshape(len(DISTANCES), len(ANGLES), -1)
        return np.array([by_angle.mean(1), np.ptp(by_angle, axis=1)])


@kernel
def compute_statistics(matrices: Array) -> Array:
    """Return contrast, homogeneity, energy, correlation, entropy and deviation per matrix."""
    statistics = np.empty((len(matrices), 6))
    for row, matrix in enumerate(matrices):
        mean = (matrix.sum(1) * np.arange(LEVELS)).sum()
        contrast = homogeneity = second_moment = entropy = variance = 0.0
        for i in range(LEVELS):
            for j in range(LEVELS):
                probability = matrix[i, j]
                if probability > 0:
                    contrast += probability * (i - j) ** 2
                    homogeneity += probability / (1 + (i - j) ** 2)
                    second_moment += probability**2
                    entropy -= probability * np.log(probability)
                    variance += probability * (i - mean) ** 2
        statistics[row] = (
            np.log1p(contrast) / np.log(LEVELS**2),
            homogeneity,
            np.sqrt(second_moment),
            1 - contrast / (2 * variance) if contrast else 1.0,  # The correlation.
            entropy / np.log(LEVELS**2),
            np.sqrt(variance) / (LEVELS / 2),
        )
    return statistics


@kernel
def _compute_cooccurrence(levels: Array, dy: int, dx: int) -> Array:
    """Return the symmetric, normalised co-occurrence matrix of ``levels`` at offset (dy, dx)."""
    height, width = levels.shape
    counts = np.zeros((LEVELS, LEVELS), np.int32)
    for y in range(height - dy):
        first, second = levels[y, max(0, -dx) :], levels[y + dy, max(0, dx) :]
        for x in range(width - abs(dx)):
            counts[first[x], second[x]] += 1
    return (counts + counts.T) / (2 * counts.sum())
