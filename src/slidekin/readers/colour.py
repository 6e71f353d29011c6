"""Conversion to 8-bit sRGB: scaling, alpha compositing and ICC profiles."""

from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from slidekin.core.types import Pixels

_COLOUR_SPACE_FIELD = slice(16, 20)
UNUSABLE_PROFILE_WARNING = "its ICC profile is damaged or for another colour space, and was ignored"


def scale_to_uint8(samples: NDArray[Any], white: float) -> NDArray[np.uint8]:
    """Scale ``samples`` linearly so that ``white`` is 255, and clip. NaN becomes 0."""
    if samples.dtype == np.uint8 and white == 255:
        return samples
    scaled = np.nan_to_num(samples * np.float32(255 / white))
    return np.rint(scaled).clip(0, 255).astype(np.uint8)


def composite_on_white(image: Image.Image) -> Pixels:
    """Return ``image`` as an RGB array, alpha-composited on white."""
    if not image.has_transparency_data:
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    rgba = image if image.mode == "RGBA" else image.convert("RGBA")
    if rgba.getchannel("A").getextrema()[0] == 255:  # Most regions; thrice as fast as blending.
        return np.frombuffer(rgba.tobytes("raw", "RGB"), np.uint8).reshape(*rgba.size[::-1], 3)
    composite = Image.new("RGB", image.size, "white")
    composite.paste(rgba, mask=rgba)
    return np.asarray(composite)


def build_srgb_transform(
    profile: bytes | None, mode: str = "RGB"
) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from an ICC profile to sRGB, or None if it would change no colour.

    Raises ``PyCMSError`` if the profile is damaged or is not for ``mode``.
    """
    if not profile or profile[_COLOUR_SPACE_FIELD] == b"GRAY":
        return None
    embedded = ImageCms.getOpenProfile(BytesIO(profile))
    intent = ImageCms.Intent(ImageCms.getDefaultIntent(embedded))
    srgb = ImageCms.createProfile("sRGB")
    # Without its one-pixel cache, a transform can be shared between threads.
    transform = ImageCms.buildTransform(embedded, srgb, mode, "RGB", intent, ImageCms.Flags.NOCACHE)
    if mode == "RGB":
        cube = np.mgrid[0:256:51, 0:256:51, 0:256:51].reshape(3, 1, -1).T
        transformed = np.asarray(transform.apply(Image.fromarray(cube.astype(np.uint8))))
        if np.abs(transformed - cube).max() <= 1:
            return None
    return transform
