"""Haralick's statistics of grey-level co-occurrence, over pairs of voxels."""

from itertools import product

import numpy as np

from slidekin.encoders.handcrafted.base import Array
from slidekin.encoders.handcrafted.glcm import DISTANCES, LEVELS, compute_statistics
from slidekin.encoders.volumes.voxels import VolumeEncoder
from slidekin.kernels.topk import kernel

DIRECTIONS = np.array([step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)])
"""One of each opposite pair of a voxel's 26 neighbours, as (z, y, x)."""


class Cooccurrence3d(VolumeEncoder):
    """The statistics of ``glcm`` at three distances: their mean and range over 13 directions."""

    recipe_name = "Cooccurrence3d"

    def encode_tile(self, tile: Array) -> Array:
        levels = tile // (256 // LEVELS)
        matrices = [
            compute_cooccurrence(levels, *(d * step)) for d in DISTANCES for step in DIRECTIONS
        ]
        shape = len(DISTANCES), len(DIRECTIONS), -1
        statistics = compute_statistics(np.array(matrices)).reshape(shape)
        return np.array([statistics.mean(1), np.ptp(statistics, axis=1)])


@kernel
def compute_cooccurrence(levels: Array, dz: int, dy: int, dx: int) -> Array:
    """Return the symmetric, normalised co-occurrence matrix of ``levels`` at (dz, dy, dx)."""
    depth, height, width = levels.shape
    counts = np.zeros((LEVELS, LEVELS), np.int32)
    for z in range(depth - dz):
        for y in range(max(0, -dy), height - max(0, dy)):
            first = levels[z, y, max(0, -dx) :]
            second = levels[z + dz, y + dy, max(0, dx) :]
            for x in range(width - abs(dx)):
                counts[first[x], second[x]] += 1
    return (counts + counts.T) / (2 * counts.sum())
