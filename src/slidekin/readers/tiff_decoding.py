"""Decoding of one TIFF segment, a tile or a strip, to 8-bit RGB."""

from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from slidekin.core.types import Pixels
from slidekin.readers import colour, intensity, jpeg
from slidekin.readers.tiff_layout import Layout, Plane

_RAW_STRIP_ROWS = 16
_SAMPLED_SEGMENT_COUNT = 25
_ALPHA_MODES: dict[tuple[int, ...], str] = {
    (EXTRASAMPLE.ASSOCALPHA,): "RGBa",
    (EXTRASAMPLE.UNASSALPHA,): "RGBA",
}


def get_segment_size(plane: Plane) -> tuple[int, int]:
    tags = plane.tags
    if tags.is_tiled:
        return tags.tilewidth, tags.tilelength
    return tags.imagewidth, _RAW_STRIP_ROWS if _is_raw(plane) else tags.rowsperstrip


def get_grid_shape(plane: Plane) -> tuple[int, int]:
    """Return the numbers of rows and of columns of segments."""
    width, height = get_segment_size(plane)
    return -(-plane.tags.imagelength // height), -(-plane.tags.imagewidth // width)


def get_byte_counts(plane: Plane) -> NDArray[np.int64]:
    """Return each segment's stored size over all channels, shaped as the grid of segments."""
    shape = get_grid_shape(plane)
    if _is_raw(plane):
        return np.ones(shape, np.int64)
    count = shape[0] * shape[1]
    total = np.zeros(count, np.int64)
    for page, band in _list_bands(plane):
        start = _get_first_index(plane, band)
        counts = page.databytecounts[start : start + count]
        total[: len(counts)] += np.array(counts, np.int64)
        total[len(counts) :] += 1  # An unlisted segment is an error to report, not an empty one.
    return total.reshape(shape)


class SegmentDecoder:
    """Decodes the segments of one scene, by their row-major index. It is thread-safe."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._lock = Lock()
        tags = layout.planes[0].tags
        self._alpha_mode = _ALPHA_MODES.get(tuple(tags.extrasamples))
        if tags.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):
            self._channel_count, colours = 3, []
        else:
            sample_count = len(layout.planes[0].pages) * tags.samplesperpixel
            self._channel_count = sample_count - bool(self._alpha_mode)
            colours = layout.channel_colours
        self._weights = intensity.get_channel_weights(self._channel_count, colours)

    @property
    def is_composite(self) -> bool:
        """Whether the channels are blended, as opposed to being grey or RGB."""
        return self._weights is not None

    def decode(self, plane: Plane, scale: int, index: int) -> Pixels | None:
        """Return a segment at 1/``scale`` size, or None if the file stores no data for it."""
        tags = plane.tags
        if plane.is_jpeg or plane.is_ycbcr_jpeg_2000:
            return self._decode_jpeg(plane, scale, index)
        samples = self._read_samples(plane, index)
        if samples is None:
            return None
        pixels = self._mapping.apply(samples[..., : self._channel_count])
        if tags.photometric == PHOTOMETRIC.MINISWHITE:
            pixels = 255 - pixels
        if not self._alpha_mode:
            return pixels
        # Alpha does not depend on exposure, but it may use fewer bits than its type has.
        opaque = min(self._mapping.white, 1 if samples.dtype.kind == "f" else np.inf)
        rgba = np.dstack([pixels, colour.scale_to_uint8(samples[..., -1], opaque)])
        return colour.composite_on_white(
            Image.frombytes(self._alpha_mode, rgba.shape[1::-1], rgba.tobytes())
        )

    def _decode_jpeg(self, plane: Plane, scale: int, index: int) -> Pixels | None:
        page, size = plane.pages[0], get_segment_size(plane)
        if not (data := self._read_segment(page, _get_first_index(plane, 0) + index)):
            return None
        if plane.is_ycbcr_jpeg_2000:
            return jpeg.decode_ycbcr_jpeg2000_tile(data, *size)
        if plane.tags.compression != COMPRESSION.JPEG:
            return jpeg.decode_jpeg2000_tile(data, scale, *size)
        preamble = jpeg.build_preamble(page.jpegtables, plane.tags.photometric == PHOTOMETRIC.RGB)
        return jpeg.decode_jpeg_tile(preamble, data, scale, *size)

    @cached_property
    def _mapping(self) -> intensity.DisplayMapping:
        if self._weights is not None and intensity.can_saturate(self._weights):
            return intensity.fit_composite(self._sample_blocks(), self._weights)
        if self._layout.planes[0].tags.dtype == np.uint8:
            return intensity.DisplayMapping(255, self._weights)
        white = intensity.estimate_white_level(self._sample_blocks())
        return intensity.DisplayMapping(white, self._weights)

    def _sample_blocks(self) -> list[intensity.Samples]:
        """Sample the coarsest level that has data, at evenly spaced ranks of compressed size.

        Background compresses best, so the sample covers tissue even where there is little of it.
        """
        for plane in reversed(self._layout.planes):
            byte_counts = get_byte_counts(plane).ravel()
            ranked = np.argsort(byte_counts, kind="stable")[np.count_nonzero(byte_counts == 0) :]
            if len(ranked):
                ranks = np.unique(
                    np.linspace(0, len(ranked) - 1, _SAMPLED_SEGMENT_COUNT).astype(int)
                )
                return [self._sample_block(plane, index) for index in ranked[ranks].tolist()]
        return []

    def _sample_block(self, plane: Plane, index: int) -> intensity.Samples:
        row, column = divmod(index, get_grid_shape(plane)[1])
        (width, height), (segment_width, segment_height) = plane.size_px, get_segment_size(plane)
        samples: Any = self._read_samples(plane, index)
        unpadded = samples[: height - row * segment_height, : width - column * segment_width]
        return intensity.sample_block(unpadded[..., : self._channel_count])

    def _read_samples(self, plane: Plane, index: int) -> NDArray[Any] | None:
        """Return a segment as stored, shaped (height, width, channel_count)."""
        bands = [self._read_band(plane, page, band, index) for page, band in _list_bands(plane)]
        stored = next((band for band in bands if band is not None), None)
        if stored is None or len(bands) == 1:
            return stored
        return np.dstack([np.zeros_like(stored) if band is None else band for band in bands])

    def _read_band(self, plane: Plane, page: Any, band: int, index: int) -> NDArray[Any] | None:
        _, depth, height, width, sample_count = plane.tags.shaped
        if _is_raw(plane):
            dtype = page.keyframe.dtype.newbyteorder(page.parent.byteorder)
            top, row_bytes = index * _RAW_STRIP_ROWS, width * sample_count * dtype.itemsize
            offset = page.dataoffsets[0] + ((band * depth + depth // 2) * height + top) * row_bytes
            data = self._read_bytes(page, offset, min(_RAW_STRIP_ROWS, height - top) * row_bytes)
            return np.frombuffer(data, dtype).reshape(-1, width, sample_count)
        index += _get_first_index(plane, band)
        if not (data := self._read_segment(page, index)):
            return None
        segment: Any = page.keyframe.decode(data, index, jpegtables=page.jpegtables)[0]
        return segment[depth // 2 % plane.tags.tiledepth]

    def _read_segment(self, page: Any, index: int) -> bytes:
        if index >= len(page.dataoffsets):
            raise ValueError("the file does not list it")
        return self._read_bytes(page, page.dataoffsets[index], page.databytecounts[index])

    def _read_bytes(self, page: Any, offset: int, count: int) -> bytes:
        with self._lock:
            handle = page.parent.filehandle
            handle.open()  # The other files of a multi-file OME-TIFF are initially closed.
            handle.seek(offset)
            return handle.read(count)


def _list_bands(plane: Plane) -> list[tuple[Any, int]]:
    return [(page, band) for page in plane.pages for band in range(plane.tags.shaped[0])]


def _get_first_index(plane: Plane, band: int) -> int:
    """Return the index in a page of the first segment of ``band``, at the page's middle depth."""
    tags, (row_count, column_count) = plane.tags, get_grid_shape(plane)
    layer_count = -(-tags.imagedepth // tags.tiledepth)
    return (band * layer_count + tags.imagedepth // 2 // tags.tiledepth) * row_count * column_count


def _is_raw(plane: Plane) -> bool:
    """Uncompressed rows can be read a few at a time, even where the file is one huge strip."""
    return not plane.tags.is_tiled and plane.tags.is_final
