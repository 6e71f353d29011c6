"""Local binary patterns, counted patch by patch."""

import numpy as np

from slidekin.core.types import Pixels
from slidekin.encoders.handcrafted.base import Array, convert_to_grey
from slidekin.encoders.handcrafted.lbp import compute_patterns
from slidekin.encoders.words.local import LocalEncoder

POINTS, RADII, CELL_PX = 8, (1, 2, 4), 12
_BINS = POINTS + 2


class LocalPatterns(LocalEncoder):
    """The square roots of each ring's uniform pattern frequencies, per patch of 2 x 2 cells."""

    recipe_name = "LocalPatterns"
    width = len(RADII) * _BINS

    def encode_tile(self, tile: Pixels) -> Array:
        image = convert_to_grey(tile)
        cell_count = (len(image) - 2 * max(RADII)) // CELL_PX
        size_px, rings = cell_count * CELL_PX, []
        cell_index = np.arange(size_px) // CELL_PX
        first_bins = (cell_index[:, None] * cell_count + cell_index) * _BINS
        for radius in RADII:
            crop = slice(max(RADII) - radius, max(RADII) - radius + size_px)
            bins = first_bins + compute_patterns(image, POINTS, radius)[crop, crop]
            rings.append(np.bincount(bins.ravel(), minlength=cell_count**2 * _BINS))
        counts = np.dstack([ring.reshape(cell_count, cell_count, _BINS) for ring in rings])
        patches = counts[:-1, :-1] + counts[:-1, 1:] + counts[1:, :-1] + counts[1:, 1:]
        return (255 * np.sqrt(patches) / (2 * CELL_PX)).round()
