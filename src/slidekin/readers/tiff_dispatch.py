"""Selection of the reader for one scene of a TIFF: our own, OpenSlide or Pillow."""

from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import tifffile

from slidekin.core.errors import ReadError
from slidekin.core.protocols import Reader
from slidekin.readers.ome import read_file_set
from slidekin.readers.openslide_reader import OpenSlideReader
from slidekin.readers.raster import RasterReader
from slidekin.readers.tiff import TiffReader
from slidekin.readers.tiff_decoding import get_byte_counts
from slidekin.readers.tiff_layout import Layout, Plane, read_layout

_COMPARISON_PX = 128
_COMPARISON_TOLERANCE = 3
"""Mean difference in grey levels. Decoders differ by about one, and colour spaces by tens."""


def open_tiff(path: Path, scene: int, vendor: str | None) -> Reader:
    """Open a scene. ``vendor`` is the format that OpenSlide detects, if any."""
    with ExitStack() as cleanup:
        file = cleanup.enter_context(tifffile.TiffFile(path))
        file_set = read_file_set(file)
        if file_set and file_set.xml:
            file.close()
            file = cleanup.enter_context(tifffile.TiffFile(path, omexml=file_set.xml))
        layout = read_layout(file, path, file_set, scene)
        # OpenSlide reads only the first page's pyramid, which may be a label or a blurred plane.
        # It also misreads the colours of the JPEG tiles that Bio-Formats writes to OME-TIFF.
        vendor = vendor if layout.is_first_image else None
        reader = _select_reader(path, file, layout, vendor)
        reader.scene_count = layout.scene_count
        reader.warnings += layout.warnings
        if layout.mpp:
            reader.mpp, reader.mpp_y = layout.mpp, layout.mpp_y
        is_openslide_in_qupath = vendor == "generic-tiff" and not file.is_ome
        reader.scan_offset = (
            _find_bounds_origin(layout.planes[0]) if is_openslide_in_qupath else (0, 0)
        )
        if isinstance(reader, TiffReader):
            cleanup.pop_all()
        return reader


def _select_reader(
    path: Path, file: tifffile.TiffFile, layout: Layout, vendor: str | None
) -> Reader:
    plane = layout.planes[0]
    if vendor and (not plane.is_plain_samples or (vendor == "aperio" and not plane.is_jpeg)):
        return OpenSlideReader(path)
    if not plane.is_plain_samples:
        page = plane.pages[0]
        if page.is_subifd or page.parent is not file:
            raise ReadError(path, "its colour encoding is not supported; export it as RGB")
        return RasterReader(path, page_index=page.index)
    reader = TiffReader(path, file, layout)
    if vendor and plane.is_jpeg and not file.is_ome:
        with closing(OpenSlideReader(path)) as reference:
            if not _compare_pixels(reader, reference, plane):
                return OpenSlideReader(path)
            reader.mpp, reader.mpp_y = reference.mpp, reference.mpp_y
    return reader


def _compare_pixels(reader: Reader, reference: Reader, plane: Plane) -> bool:
    """Return whether the readers agree on the tile with the most detail."""
    tags = plane.tags
    row, column = divmod(int(np.argmax(tags.databytecounts)), tags.chunked[1])
    x, y = column * tags.tilewidth, row * tags.tilelength
    size = min(_COMPARISON_PX, tags.imagewidth - x), min(_COMPARISON_PX, tags.imagelength - y)
    difference = reader.read(0, x, y, *size).astype(int) - reference.read(0, x, y, *size)
    return bool(np.abs(difference).mean() <= _COMPARISON_TOLERANCE)


def _find_bounds_origin(plane: Plane) -> tuple[int, int]:
    """Return the origin of OpenSlide's bounds, which enclose the tiles that have data.

    QuPath crops to them if it opens the file with OpenSlide, which it does for 8-bit RGB only.
    """
    tags = plane.tags
    if tags.bitspersample != 8 or tags.samplesperpixel < 3 or 0 not in tags.databytecounts:
        return 0, 0
    has_data = get_byte_counts(plane) > 0
    column, row = (int(has_data.any(axis=axis).argmax()) for axis in (0, 1))
    return column * tags.tilewidth, row * tags.tilelength
