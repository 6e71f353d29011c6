"""Gabor texture features (Manjunath and Ma, 1996)."""

import numpy as np
from scipy import fft

from slidekin.core.types import Pixels
from slidekin.encoders.handcrafted.base import Array, HandcraftedEncoder, convert_to_grey
from slidekin.encoders.handcrafted.filter_banks import FilterBank, pad_by_reflection

FREQUENCIES, ORIENTATIONS = (0.4, 0.2, 0.1, 0.05), 6
_HALF_PEAK = np.sqrt(2 * np.log(2))
# A filter's deviations as fractions of its frequency, such that adjacent filters meet at half peak.
PARALLEL_SIGMA = 1 / (3 * _HALF_PEAK)
PERPENDICULAR_SIGMA = np.tan(np.pi / (2 * ORIENTATIONS)) * np.sqrt(1 - 1 / 9) / _HALF_PEAK


class Gabor(HandcraftedEncoder):
    """The mean and deviation of the response's magnitude, at four scales and six orientations.

    Tissue has no canonical orientation, so the orientations are rotated to start at the strongest.
    Logarithms equalise the values' scales; the paper divides by their standard deviation over the
    collection.
    """

    recipe_name = "Gabor"
    metric = "l1"

    def __init__(self) -> None:
        self._bands = [_create_band(frequency) for frequency in FREQUENCIES]

    def encode_tile(self, tile: Pixels) -> Array:
        image = pad_by_reflection(convert_to_grey(tile))
        spectrum = fft.fft2(image - image.mean())
        responses = (
            band.compute_magnitudes(spectrum).reshape(ORIENTATIONS, -1) for band in self._bands
        )
        values = np.array([(rows.mean(1), rows.std(1)) for rows in responses])
        strongest = values[:, 0].sum(0).argmax()
        return np.log1p(np.roll(values, -strongest, axis=-1))


def _create_band(frequency: float) -> FilterBank:
    def compute_gain(parallel: Array, perpendicular: Array) -> Array:
        offsets = (parallel - frequency) / PARALLEL_SIGMA, perpendicular / PERPENDICULAR_SIGMA
        return np.exp(-((np.hypot(*offsets) / frequency) ** 2) / 2)

    return FilterBank(frequency, PARALLEL_SIGMA * frequency, ORIENTATIONS, compute_gain)
