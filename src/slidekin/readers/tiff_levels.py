"""Whether a smaller page of a plain TIFF is a pyramid level of another page or a separate image."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import TiffPage

from slidekin.readers.tiff_metadata import read_pixel_size

_MIN_CORRELATION = 0.5
_MAX_COMPARED_FACTOR = 4
"""Past it, a tile shrinks too far to be compared, and a second scan of that size is unlikely."""
_MIN_WINDOW_PX = 8


def is_reduced_copy(page: TiffPage, larger: TiffPage) -> bool:
    """Decide from flags and sizes, and from pixels if the two pages state the same pixel size.

    Some writers leave levels unflagged and repeat the first level's resolution tags.
    """
    if page.imagewidth >= larger.imagewidth:
        return False
    if page.is_reduced or page.is_subifd:
        return True
    factor = round(larger.imagewidth / page.imagewidth)
    sizes = zip(page.shaped[2:4], larger.shaped[2:4], strict=True)
    if factor < 2 or any(abs(full / factor - reduced) > 1 for reduced, full in sizes):
        return False
    mpp, larger_mpp = read_pixel_size(page, None)[0], read_pixel_size(larger, None)[0]
    is_ambiguous = mpp and larger_mpp and math.isclose(mpp, larger_mpp, rel_tol=0.1)
    is_comparable = page.is_tiled and larger.is_tiled and factor <= _MAX_COMPARED_FACTOR
    return not (is_ambiguous and is_comparable and _detect_mismatch(page, larger, factor))


def _detect_mismatch(page: TiffPage, larger: TiffPage, factor: int) -> bool:
    """Compare the most detailed tile of ``larger`` with the same area of ``page``."""
    row, column = divmod(int(np.argmax(larger.databytecounts)), _count_columns(larger))
    if row * larger.tilelength >= larger.imagelength:  # The tile is of another band or depth.
        return False
    expected = np.asarray(Image.fromarray(_decode_tile(larger, row, column)).reduce(factor))
    row, top = divmod(row * larger.tilelength // factor, page.tilelength)
    column, left = divmod(column * larger.tilewidth // factor, page.tilewidth)
    actual = _decode_tile(page, row, column)[top:, left:][: len(expected), : expected.shape[1]]
    expected = expected[: len(actual), : actual.shape[1]]
    if min(actual.shape) < _MIN_WINDOW_PX or not expected.std():
        return False
    return (
        not actual.std() or np.corrcoef(actual.ravel(), expected.ravel())[0, 1] < _MIN_CORRELATION
    )


def _decode_tile(page: TiffPage, row: int, column: int) -> NDArray[np.float32]:
    """Return a tile in grey, without padding. One that has no data has no pixels."""
    index, handle = row * _count_columns(page) + column, page.parent.filehandle
    handle.seek(page.dataoffsets[index])
    if not (data := handle.read(page.databytecounts[index])):
        return np.zeros((0, 0), np.float32)
    tile: Any = page.decode(data, index, jpegtables=page.jpegtables)[0]
    height, width = (
        page.imagelength - row * page.tilelength,
        page.imagewidth - column * page.tilewidth,
    )
    return tile[0, :height, :width].mean(axis=-1, dtype=np.float32)


def _count_columns(page: TiffPage) -> int:
    return -(-page.imagewidth // page.tilewidth)
