"""Validating a backend or precision against float32 features."""

import numpy as np
from PIL import Image
from skimage import data

from slidekin.core.types import Features, Pixels

MIN_COSINE = 0.999
"""The minimum cosine similarity with the reference, on every validation tile."""


def make_validation_tiles(size_px: int) -> Pixels:
    """Return uint8 (4, size_px, size_px, 3): real tissue at two scales and in two colourings."""
    tissue = data.immunohistochemistry()
    views = [tissue, tissue[:256, :256], tissue[256:, 256:], tissue[..., [0, 2, 1]]]
    return np.array([Image.fromarray(view).resize((size_px, size_px)) for view in views])


def matches_reference(
    features: Features, reference: Features, min_cosine: float = MIN_COSINE
) -> bool:
    """Return whether each row has a cosine of at least ``min_cosine`` with ``reference``."""
    norm_products = np.linalg.norm(features, axis=1) * np.linalg.norm(reference, axis=1)
    return bool(((features * reference).sum(axis=1) >= min_cosine * norm_products).all())
