"""Regions of interest, and the square crops that represent them."""

import math
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import ReadError, SlidekinError
from slidekin.core.types import Region, StrPath
from slidekin.readers.slide import Slide

type Grey = NDArray[np.uint8]
type Mask = NDArray[np.bool_]

CROP_PX = 224
CONTEXT_RATIO = 1.5
"""A crop is this many times as wide as its region, so that it shows a mass's margin."""
_MIN_REGION_PX = 4


def circle(x: float, y: float, radius: float) -> Region:
    """Return the bounding box of a circle."""
    if not (math.isfinite(x + y + radius) and radius > 0):
        raise SlidekinError("a circle is three numbers: x, y and a radius above 0")
    return Region.from_values((x - radius, y - radius, 2 * radius, 2 * radius))


def open_mammogram(path: StrPath) -> Slide:
    mammogram = Slide.open(Path(path).expanduser().resolve())
    if (image_count := mammogram.slices * mammogram.scene_count) > 1:
        mammogram.close()
        raise ReadError(path, f"it is a volume of {image_count} images, not one mammogram")
    return mammogram


def check_storable(image: Slide) -> None:
    """Raise ``ReadError`` if no pixels of ``image`` may be stored in an archive."""
    if image.has_burned_in_annotation:
        raise ReadError(
            image.path,
            "it may have patient details burned in, so no crop of it can be stored; once its "
            "pixels are free of them, set BurnedInAnnotation=NO",
        )


def compute_crop_region(region: Region) -> Region:
    """Return the square that the crop of ``region`` shows. It may extend past the image."""
    size_px = round(max(region[2:]) * CONTEXT_RATIO)
    x, y = region.x + (region.width - size_px) // 2, region.y + (region.height - size_px) // 2
    return Region(x, y, size_px, size_px)


def extract_crop(mammogram: Slide, region: Region) -> Grey:
    """Return ``region`` and its context at ``CROP_PX``, with its contrast stretched."""
    centre = Region(region.x + region.width // 2, region.y + region.height // 2, 1, 1)
    if not mammogram.bounds.intersect(centre) or max(region[2:]) > max(mammogram.bounds):
        raise ReadError(
            mammogram.path,
            f"the region {','.join(map(str, region))} does not lie on the image, "
            f"which is {mammogram.width} x {mammogram.height} px",
        )
    if max(region[2:]) < _MIN_REGION_PX:
        raise ReadError(mammogram.path, f"a region must be at least {_MIN_REGION_PX} px wide")
    return np.rint(
        stretch_contrast(_read_square(mammogram, compute_crop_region(region), "symmetric"))
    ).astype(np.uint8)


def stretch_contrast(values: NDArray[Any]) -> NDArray[np.float64]:
    """Map the range of the region and its margin to 0-255, ignoring the corners of the crop."""
    low, high = np.quantile(values[compute_radii(len(values)) <= 1.25], [0.01, 0.995])
    return np.interp(values, (low, max(high, low + 1)), (0, 255))


def compute_radii(size_px: int) -> NDArray[np.float64]:
    """Return each crop pixel's distance from the centre, in radii of the region."""
    axis = (np.arange(size_px) - (size_px - 1) / 2) * 2 * CONTEXT_RATIO / size_px
    return np.hypot(axis, axis[:, None])


def create_ellipse_mask(region: Region) -> Mask:
    """Return the ellipse inscribed in ``region``, on its crop. It substitutes for an outline."""
    axis = (
        (np.arange(CROP_PX) - (CROP_PX - 1) / 2) * 2 * compute_crop_region(region).width / CROP_PX
    )
    return np.hypot(axis / region.width, axis[:, None] / region.height) <= 1


def read_mask(path: Path, mammogram: Slide, region: Region | None) -> tuple[Region, Mask]:
    """Return ``region`` (by default, the mask's bounding box) and the mask on its crop."""
    with Slide.open(path) as image:
        check_storable(image)
        if image.bounds != mammogram.bounds:
            raise ReadError(
                path,
                f"the mask is {image.width} x {image.height} px, and its mammogram is "
                f"{mammogram.width} x {mammogram.height}",
            )
        values = cv2.cvtColor(image.read(image.bounds, *image.bounds[2:]), cv2.COLOR_RGB2GRAY)
    inside = (values > values.max() // 2).astype(np.uint8)
    if not inside.any():
        raise ReadError(path, "the mask is empty")
    region = region or Region(*cv2.boundingRect(inside))
    return region, _read_square(
        Slide.from_pixels(inside * 255), compute_crop_region(region), "constant"
    ) > 127


def _read_square(
    image: Slide, window: Region, pad_mode: Literal["constant", "symmetric"]
) -> NDArray[np.float32]:
    """Resampling is in floating point, since stretching would amplify 8-bit quantisation."""
    inside, scale = image.clip_region(window), min(1, CROP_PX / window.width)
    size_px = round(window.width * scale)
    left, top = round((inside.x - window.x) * scale), round((inside.y - window.y) * scale)
    width = max(1, min(size_px - left, round(inside.width * scale)))
    height = max(1, min(size_px - top, round(inside.height * scale)))
    values = cv2.cvtColor(image.read(inside, width, height), cv2.COLOR_RGB2GRAY).astype(np.float32)
    values = np.pad(
        values, ((top, size_px - top - height), (left, size_px - left - width)), pad_mode
    )
    return np.asarray(cv2.resize(values, (CROP_PX, CROP_PX), interpolation=cv2.INTER_CUBIC))
