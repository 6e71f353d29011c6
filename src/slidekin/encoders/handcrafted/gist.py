"""The GIST descriptor (Oliva and Torralba, 2001)."""

import numpy as np
from scipy import fft

from slidekin.core.types import Pixels
from slidekin.encoders.handcrafted.base import SIZE_PX, Array, HandcraftedEncoder, convert_to_grey
from slidekin.encoders.handcrafted.filter_banks import PADDED_PX, FilterBank, pad_by_reflection

FREQUENCIES = tuple(0.3 / 1.85**scale for scale in range(4))
ORIENTATIONS, GRID = 8, 4
_RADIAL_SHARPNESS, _ANGULAR_SHARPNESS = 3.5, 2 * np.pi
_CYCLES = np.hypot(fft.fftfreq(PADDED_PX)[:, None], fft.rfftfreq(PADDED_PX)) * SIZE_PX
_LOW_PASS = (0.5 ** (_CYCLES / 4) ** 2).astype(np.float32)
"""A Gaussian filter with a gain of 0.5 at four cycles per tile."""
_MIN_CONTRAST = 0.2


class Gist(HandcraftedEncoder):
    """The mean response in 4 x 4 cells to filters of four scales and eight orientations.

    Illumination and local contrast are first normalised. The values are not
    projected on to the paper's perceptual axes.
    """

    recipe_name = "Gist"
    metric = "l2"

    def __init__(self) -> None:
        self._bands = [_create_band(frequency) for frequency in FREQUENCIES]

    def encode_tile(self, tile: Pixels) -> Array:
        detail = np.log1p(pad_by_reflection(convert_to_grey(tile)))
        detail -= _apply_low_pass(detail)
        spectrum = fft.fft2(detail / (_MIN_CONTRAST + np.sqrt(np.abs(_apply_low_pass(detail**2)))))
        return np.array(
            [_compute_cell_means(band.compute_magnitudes(spectrum)) for band in self._bands]
        )


def _apply_low_pass(image: Array) -> Array:
    return fft.irfft2(fft.rfft2(image) * _LOW_PASS)


def _compute_cell_means(responses: Array) -> Array:
    cell_size = responses.shape[-1] // GRID
    rows = responses.reshape(ORIENTATIONS, GRID, cell_size, -1).mean(2)
    return rows.reshape(ORIENTATIONS, GRID, GRID, cell_size).mean(3)


def _create_band(frequency: float) -> FilterBank:
    def compute_gain(parallel: Array, perpendicular: Array) -> Array:
        radial = np.hypot(parallel, perpendicular) / frequency - 1
        angular = np.arctan2(perpendicular, parallel)
        return np.exp(-_RADIAL_SHARPNESS * radial**2 - _ANGULAR_SHARPNESS * angular**2)

    return FilterBank(
        frequency, frequency / np.sqrt(2 * _RADIAL_SHARPNESS), ORIENTATIONS, compute_gain
    )
