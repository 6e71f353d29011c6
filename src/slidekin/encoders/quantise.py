"""Quantising an OpenVINO model's convolutions and matrix products to int8."""

from typing import Any

import numpy as np
from PIL import Image
from skimage import color, data

from slidekin.core.types import Pixels

MIN_COSINE = 0.98
"""Lower than for other precisions, so int8 features form a separate feature set."""
_TISSUE_TILE_COUNT = 24


def quantise_model(model: Any, size_px: int) -> Any:
    """Return ``model`` in int8. It is calibrated on fixed images, so it is reproducible."""
    import nncf

    tiles = [tile[None] for tile in _make_calibration_tiles(size_px)]
    return nncf.quantize(model, nncf.Dataset(tiles), subset_size=len(tiles))


def _make_calibration_tiles(size_px: int) -> list[Pixels]:
    """Return tissue at many scales and in many stains, some with background, and other images."""
    rng, stains = np.random.default_rng(0), color.rgb2hed(data.immunohistochemistry())
    images = [data.retina(), data.cell(), data.gravel(), data.camera()]
    for index in range(_TISSUE_TILE_COUNT):
        crop_px, eosin = rng.integers(100, 512), rng.uniform()
        haematoxylin, _, dab = np.moveaxis(np.rot90(stains, index)[:crop_px, :crop_px], 2, 0)
        restained = np.dstack([haematoxylin * rng.uniform(1, 2), dab * eosin, dab * (1 - eosin)])
        image = (255 * color.hed2rgb(restained * rng.uniform(0.5, 2.5))).astype(np.uint8)
        image[: crop_px // 2 * (index % 4 == 0)] = 242
        images.append(np.tile(image, (1 + index % 3, 1 + index % 3, 1)))
    size = size_px, size_px
    return [np.array(Image.fromarray(image).convert("RGB").resize(size)) for image in images]
