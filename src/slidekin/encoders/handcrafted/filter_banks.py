"""Banks of oriented band-pass filters, applied in the frequency domain."""

import math
from collections.abc import Callable

import cv2
import numpy as np
from scipy import fft

from slidekin.encoders.handcrafted.base import SIZE_PX, Array

MARGIN_PX = 16
PADDED_PX = SIZE_PX + 2 * MARGIN_PX
_SIZE_MULTIPLE = PADDED_PX // MARGIN_PX
_WINDOW_DEVIATIONS = 5.5


def pad_by_reflection(image: Array) -> Array:
    """Return ``image`` with a reflected margin, so that the FFT does not join opposite edges."""
    margins = MARGIN_PX, MARGIN_PX, MARGIN_PX, MARGIN_PX
    return cv2.copyMakeBorder(image, *margins, cv2.BORDER_REFLECT).astype(np.float32)


class FilterBank:
    """The filters of one scale, at evenly spaced orientations.

    ``compute_gain(parallel, perpendicular)`` is the transfer function, in cycles per pixel parallel
    and perpendicular to a filter's direction. It peaks at ``frequency``, with a standard deviation
    of at most ``deviation``.

    Only a square window around the pass band is inverse-transformed. That gives the same magnitudes
    on a coarser grid, at a fraction of the cost.
    """

    def __init__(
        self,
        frequency: float,
        deviation: float,
        orientation_count: int,
        compute_gain: Callable[[Array, Array], Array],
    ) -> None:
        size = _SIZE_MULTIPLE * math.ceil(
            _WINDOW_DEVIATIONS * deviation * PADDED_PX / _SIZE_MULTIPLE
        )
        angles = (np.pi * np.arange(orientation_count) / orientation_count)[:, None, None]
        sine, cosine, offsets = np.sin(angles), np.cos(angles), np.arange(size) - size // 2
        rows = np.rint(frequency * PADDED_PX * sine).astype(np.intp) + offsets[:, None]
        columns = np.rint(frequency * PADDED_PX * cosine).astype(np.intp) + offsets
        v, u = rows / PADDED_PX, columns / PADDED_PX
        # Centres each sample on the pixels that it represents.
        shift = np.exp(1j * np.pi * (u + v) * (PADDED_PX / size - 1))
        gains = compute_gain(u * cosine + v * sine, v * cosine - u * sine) * shift
        self._gains = (gains * (size / PADDED_PX) ** 2).astype(np.complex64)
        self._indices = rows % PADDED_PX * PADDED_PX + columns % PADDED_PX
        self._unpadded = slice(size // _SIZE_MULTIPLE, -size // _SIZE_MULTIPLE)

    def compute_magnitudes(self, spectrum: Array) -> Array:
        """Return responses shaped (orientations, n, n), from the FFT of a padded image."""
        window = spectrum.take(self._indices)
        window *= self._gains
        return np.abs(fft.ifft2(window, overwrite_x=True))[:, self._unpadded, self._unpadded]
