"""The registry of tissue masks. Each takes an overview and its µm per pixel, or None."""

import numpy as np
from numpy.typing import NDArray

from slidekin.core.registry import Registry, RegistryEntry
from slidekin.core.types import Pixels

MAX_PIXELS = 3_200_000
"""A larger overview is reduced by an integer factor."""

MASKS = Registry(
    "mask",
    RegistryEntry(
        "tissue",
        "Keeps pale, fatty and specially stained tissue; drops glass, pen and dust",
        "slidekin.tiling.tissue:compute_tissue_mask",
    ),
    RegistryEntry(
        "kmeans",
        "Five K-means clusters of colour, as in Kimia Path24C; tends to lose fat",
        "slidekin.tiling.clusters:compute_kmeans_mask",
    ),
    RegistryEntry(
        "gmm",
        "Five Gaussian clusters of colour, as in Kimia Path24C",
        "slidekin.tiling.clusters:compute_gmm_mask",
    ),
    RegistryEntry("none", "Keeps everything", "slidekin.tiling.masks:compute_full_mask"),
)


def compute_full_mask(overview: Pixels, mpp: float | None) -> NDArray[np.bool_]:
    return np.ones(overview.shape[:2], bool)
