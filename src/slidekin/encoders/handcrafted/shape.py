"""Moment invariants (Hu, 1962)."""

import cv2
import numpy as np

from slidekin.core.types import Pixels
from slidekin.encoders.handcrafted.base import Array, HandcraftedEncoder, convert_to_grey

_DEGREES = np.array([2, 2, 2, 4, 3, 4])
"""The degrees of the second to seventh invariants as polynomials in the normalised moments."""
_INERTIA_POWERS = np.array([2, 3, 3, 6, 4, 6])


class ShapeMoments(HandcraftedEncoder):
    """Hu's moments of the silhouette, which are invariant to translation, scale and rotation.

    The raw invariants span many orders of magnitude. The first, the moment of inertia, is therefore
    stored as the logarithm of its ratio to a disc's. The others are divided by powers of the first,
    and reduced to first degree by a signed root.
    """

    recipe_name = "ShapeMoments"
    metric = "l1"

    def encode_tile(self, tile: Pixels) -> Array:
        inertia, *others = cv2.HuMoments(
            cv2.moments(segment_silhouette(convert_to_grey(tile)))
        ).ravel()
        if inertia <= 0:
            return np.zeros(7)
        relative = np.array(others) / inertia**_INERTIA_POWERS
        roots = np.sign(relative) * np.abs(relative) ** (1 / _DEGREES)
        return np.append(np.log(2 * np.pi * inertia), roots)


def segment_silhouette(image: Array) -> Array:
    """Return a mask of the Otsu class, dark or light, that covers less of the image's border."""
    is_light = cv2.threshold(image, 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)[1]
    border = np.concatenate([is_light[0], is_light[-1], is_light[:, 0], is_light[:, -1]])
    return 1 - is_light if 2 * np.count_nonzero(border) > len(border) else is_light
