"""JPEG and PNG images for reports and thumbnails."""

from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, PngImagePlugin

from slidekin.core.errors import SlidekinError
from slidekin.core.outputs import write_atomically
from slidekin.core.types import Boxes, Pixels, Region, StrPath

_SOFTWARE_TAG = "Software", "slidekin"
_BACKGROUND_TINT = np.array([150, 165, 180])
_OUTLINE_COLOUR = (0, 130, 60)


def encode_jpeg(pixels: Pixels, max_size_px: int | None = None) -> bytes:
    """Encode ``pixels`` as JPEG, downscaled if needed so that no side exceeds ``max_size_px``."""
    image, buffer = Image.fromarray(pixels), BytesIO()
    if max_size_px:
        image.thumbnail((max_size_px, max_size_px))
    image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def draw_mask_overlay(
    overview: Pixels, mask: NDArray[np.bool_], boxes: Boxes, extent: Region
) -> Image.Image:
    """Tint ``overview``, an image of ``extent``, outside ``mask``, and outline ``boxes`` on it."""
    tinted = overview.copy()
    tinted[~mask] = (overview[~mask] + _BACKGROUND_TINT) // 2
    image = Image.fromarray(tinted)
    draw, scale = ImageDraw.Draw(image), image.width / extent.width
    for x, y, width, height in ((boxes - (extent.x, extent.y, 0, 0)) * scale).tolist():
        draw.rectangle((x, y, x + width, y + height), outline=_OUTLINE_COLOUR)
    return image


def save_png(path: StrPath, image: Image.Image) -> None:
    """Write ``image`` atomically. An existing file is replaced only if slidekin wrote it."""
    if Path(path).suffix.lower() != ".png":
        raise SlidekinError(f"{path}: the output image must be a .png file")
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text(*_SOFTWARE_TAG)
    with write_atomically(path, _has_software_tag) as temporary_path:
        image.save(temporary_path, "PNG", pnginfo=metadata, compress_level=1)


def _has_software_tag(path: Path) -> bool:
    with path.open("rb") as file:
        return "\0".join(_SOFTWARE_TAG).encode() in file.read(128)
