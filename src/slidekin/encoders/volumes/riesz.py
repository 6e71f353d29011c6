"""3D Riesz wavelets (Chenouard and Unser, 2011)."""

from functools import cache
from itertools import combinations_with_replacement

import numpy as np
from scipy.fft import dctn

from slidekin.encoders.handcrafted.base import Array
from slidekin.encoders.volumes.voxels import BLOCK_DEPTH, BLOCK_WIDTH, VolumeEncoder

SCALES = 4
AXES = tuple(combinations_with_replacement(range(3), 2))
"""The six components of the second-order transform, as pairs of (z, y, x)."""


class Riesz3d(VolumeEncoder):
    """The root mean square of each second-order component in four octaves, and the mean grey.

    The isotropic bands are Simoncelli's, undecimated. Filters are not steered to the local
    structure: they keep the patient's axes. By Parseval's theorem, each energy is a weighted sum
    over the cosine transform, which also mirrors the block at its faces.
    """

    recipe_name = "Riesz3d"

    def encode_tile(self, tile: Array) -> Array:
        spectrum = dctn(tile.astype(np.float32), norm="ortho").ravel()
        energies = _build_gains() @ spectrum**2 / tile.size
        # The logarithm keeps the strong coarse bands from dominating the fine ones.
        return np.append(np.log1p(np.sqrt(energies)), tile.mean() / 64)


@cache
def _build_gains() -> Array:
    """Return each filter's squared response at each frequency. They form a tight frame."""
    axes = (
        np.pi * np.arange(length) / length for length in (BLOCK_DEPTH, BLOCK_WIDTH, BLOCK_WIDTH)
    )
    squares = np.array(np.meshgrid(*axes, indexing="ij")).reshape(3, -1) ** 2
    radius_squared = np.maximum(squares.sum(axis=0), 1e-12)
    octaves = np.log2(np.pi / np.sqrt(radius_squared))
    bands = [
        np.cos(np.pi / 2 * np.clip(np.maximum(octaves, 0) - scale, -1, 1)) ** 2
        for scale in range(SCALES)
    ]
    components = [
        (1 if a == b else 2) * squares[a] * squares[b] / radius_squared**2 for a, b in AXES
    ]
    return np.array([band * component for band in bands for component in components], np.float32)
