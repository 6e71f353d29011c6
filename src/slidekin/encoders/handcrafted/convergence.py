"""Gradient convergence on a tile's centre, which is high around a mass."""

from functools import cache

import cv2
import numpy as np

from slidekin.core.types import Pixels
from slidekin.encoders.handcrafted.base import SIZE_PX, Array, HandcraftedEncoder, convert_to_grey

RINGS = 6
_SIGMAS_PX = 2, 6


class Convergence(HandcraftedEncoder):
    """The means of cos θ and cos 2θ in six rings and at two scales.

    θ is the angle between the gradient and the direction to the tile's centre. The mean of cos θ is
    the convergence index of Kobatake and Hashimoto (1999), evaluated only at the centre: it is 1
    around a bright blob. The mean of cos 2θ is -1 among radiating spicules. Both are invariant to
    rotation, brightness and contrast.
    """

    recipe_name = "Convergence"
    metric = "l2"

    def encode_tile(self, tile: Pixels) -> Array:
        image, (inward, rings) = convert_to_grey(tile).astype(np.float32), _build_polar_grid()
        values = []
        for sigma in _SIGMAS_PX:
            dy, dx = np.gradient(cv2.GaussianBlur(image, (0, 0), sigma))
            rotated = (dx + 1j * dy).ravel() * inward.conj()
            directions = rotated / np.maximum(np.abs(rotated), 1e-4)
            values += [rings @ directions.real, rings @ (directions**2).real]
        return np.array(values)


@cache
def _build_polar_grid() -> tuple[Array, Array]:
    """Return each pixel's direction to the centre, as a complex number, and its ring weights."""
    y, x = np.mgrid[:SIZE_PX, :SIZE_PX].reshape(2, -1) - (SIZE_PX - 1) / 2
    radius = np.hypot(x, y)
    rings = (2 * RINGS * radius // SIZE_PX) == np.arange(RINGS)[:, None]
    weights = rings / rings.sum(axis=1, keepdims=True)
    return (-(x + 1j * y) / radius).astype(np.complex64), weights.astype(np.float32)
