"""Decoding the JPEG and JPEG 2000 tiles of a TIFF, at full or reduced scale."""

from io import BytesIO
from typing import Any

import imagecodecs
import numpy as np
import simplejpeg
from PIL import Image

from slidekin.core.types import Pixels

SCALES = (1, 2, 4, 8)
"""The downsamples that the decoders produce faster than a full decode."""

_START, _END = b"\xff\xd8", b"\xff\xd9"
_CODING_STYLE = b"\xff\x52\x00"
_CB_SUBSAMPLING_OFFSET = 46
"""The position of the second component's XRsiz, in the SIZ segment that starts a codestream."""
_ADOBE_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def build_preamble(tables: bytes | None, rgb: bool) -> bytes:
    """Return the bytes that must precede a tile's markers to make a complete JPEG stream.

    ``tables`` is the JPEGTables tag. Aperio's ``rgb`` tiles lack the Adobe marker, without which a
    decoder treats them as YCbCr.
    """
    table_segments = (tables or b"").removeprefix(_START).removesuffix(_END)
    return _START + (_ADOBE_RGB if rgb else b"") + table_segments


def decode_jpeg_tile(preamble: bytes, tile: bytes, scale: int, width: int, height: int) -> Pixels:
    """Decode a tile of at most ``width`` by ``height`` px. Damaged data raises ValueError."""
    if not tile.startswith(_START):
        raise ValueError("it is not JPEG data")
    stream = preamble + tile[2:]
    stated_height, stated_width, _, _ = simplejpeg.decode_jpeg_header(stream)
    _validate_size(stated_width, stated_height, width, height)
    return simplejpeg.decode_jpeg(
        stream, min_width=-(-stated_width // scale), min_height=-(-stated_height // scale)
    )


def decode_jpeg2000_tile(tile: bytes, scale: int, width: int, height: int) -> Pixels:
    """Decode an RGB codestream, leaving out the wavelet levels that ``scale`` does not need."""
    try:
        image: Any = Image.open(BytesIO(tile), formats=["JPEG2000"])
        _validate_size(image.width, image.height, width, height)
        if scale == 1:  # This decoder cannot reduce, but is faster and lets other threads run.
            return imagecodecs.jpeg2k_decode(tile)
        level_count = tile[tile.index(_CODING_STYLE) + 9]
        image.reduce = skipped_level_count = min(level_count, scale.bit_length() - 1)
        image.load()
        pixels = np.asarray(image)
    except (OSError, imagecodecs.Jpeg2kError) as error:
        raise ValueError("it is not valid JPEG 2000 data") from error
    remaining_scale = scale >> skipped_level_count
    return (
        np.asarray(Image.fromarray(pixels).reduce(remaining_scale))
        if remaining_scale > 1
        else pixels
    )


def decode_ycbcr_jpeg2000_tile(tile: bytes, width: int, height: int) -> Pixels:
    """Decode a codestream whose components are Y, Cb and Cr, as in Aperio's compression 33003."""
    pixels = decode_jpeg2000_tile(tile, 1, width, height)
    if tile[_CB_SUBSAMPLING_OFFSET] > 1:  # imagecodecs converts subsampled components itself.
        return pixels
    image = Image.frombytes("YCbCr", pixels.shape[1::-1], pixels.tobytes())
    return np.asarray(image.convert("RGB"))


def _validate_size(stated_width: int, stated_height: int, width: int, height: int) -> None:
    if stated_width > 2 * width + 16 or stated_height > 2 * height + 16:
        raise ValueError(f"its header states a size of {stated_width} x {stated_height} px")
