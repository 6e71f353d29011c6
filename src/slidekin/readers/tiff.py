"""TIFF, OME-TIFF and SVS, read one segment (a tile or a strip) at a time."""

import math
from collections import OrderedDict
from pathlib import Path
from threading import Lock

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION

from slidekin.core.errors import ReadError
from slidekin.core.protocols import Level, Reader
from slidekin.core.types import Pixels
from slidekin.readers import jpeg, limits
from slidekin.readers.pyramid import Downsample, infer_downsamples
from slidekin.readers.tiff_decoding import (
    SegmentDecoder,
    get_byte_counts,
    get_grid_shape,
    get_segment_size,
)
from slidekin.readers.tiff_layout import Layout, Plane

_CACHE_BYTES = 32 * 2**20
_LOCK_PERIOD = 8
"""A thread waits for a segment that another is decoding. Segments this far apart share a lock."""
_NO_PIXELS = np.empty((0, 0, 3), np.uint8)


class _StoredLevel:
    """A level of the file. ``finer`` is the previous one, which replaces its empty segments."""

    def __init__(self, plane: Plane, downsample: Downsample, finer: _StoredLevel | None) -> None:
        self.plane, self.downsample, self.finer = plane, downsample, finer
        self.index: int = finer.index + 1 if finer else 0
        self.segment_size = get_segment_size(plane)
        width, height = self.segment_size
        self.scales = [
            scale
            for scale in (jpeg.SCALES if plane.is_jpeg else (1,))
            if height % scale == 0 and (width % scale == 0 or width == plane.tags.imagewidth)
        ]
        self.locks = [[Lock() for _ in range(_LOCK_PERIOD)] for _ in range(_LOCK_PERIOD)]
        self._masks: tuple[NDArray[np.bool_], NDArray[np.bool_]] | None = None

    def get_masks(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return, for each segment, whether it is missing and whether any level has data for it.

        Aperio's scanners can corrupt a tile that covers a missing one, so it counts as missing too,
        as it does in OpenSlide.
        """
        if self._masks is None:
            has_data = get_byte_counts(self.plane) > 0
            is_missing = ~has_data
            if self.finer:
                finer_is_missing, finer_has_data = self.finer.get_masks()
                has_data |= self._project_mask(self.finer, finer_has_data)
                if self.plane.tags.parent.is_svs:
                    is_missing |= self._project_mask(self.finer, finer_is_missing)
            self._masks = is_missing, has_data
        return self._masks

    def _project_mask(self, finer: _StoredLevel, mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Mark the segments that contain the centre of a segment marked in ``finer``."""
        projected = np.zeros(get_grid_shape(self.plane), bool)
        ratio = np.multiply(finer.segment_size, finer.downsample) / np.multiply(
            self.segment_size, self.downsample
        )
        indices = ((np.argwhere(mask) + 0.5) * ratio[::-1]).astype(int)
        projected[*np.minimum(indices, np.subtract(projected.shape, 1)).T] = True
        return projected


class TiffReader(Reader):
    """Besides the file's levels, it offers each JPEG level at 1/2, 1/4 and 1/8 scale."""

    def __init__(self, path: Path, file: tifffile.TiffFile, layout: Layout) -> None:
        self._path, self._file = path, file
        tags = layout.planes[0].tags
        limits.validate_image_size(path, tags.imagewidth, tags.imagelength)
        self.icc_profile = tags.iccprofile
        self.is_striped = not tags.is_tiled
        self.levels: list[Level] = []
        self._origins: list[tuple[_StoredLevel, int]] = []
        sizes = [plane.size_px for plane in layout.planes]
        tile_sizes = [get_segment_size(p) if p.tags.is_tiled else (1, 1) for p in layout.planes]
        stored = None
        for plane, downsample in zip(
            layout.planes, infer_downsamples(sizes, tile_sizes), strict=True
        ):
            if downsample:
                stored = _StoredLevel(plane, downsample, stored)
                self._add_levels(stored)
        self._decoder = SegmentDecoder(layout)
        self.kind = "slide" if self._decoder.is_composite else None
        self._lock = Lock()
        self._cache: OrderedDict[tuple[int, int, int, int], Pixels] = OrderedDict()

    def _add_levels(self, stored: _StoredLevel) -> None:
        if math.prod(stored.segment_size) > limits.MAX_UNTILED_PIXELS:
            raise limits.build_size_error(self._path)
        (width, height), (dx, dy) = stored.plane.size_px, stored.downsample
        for scale in stored.scales:
            size = -(-width // scale), -(-height // scale)
            # A wavelet's samples sit on the first pixel of each block, not in its centre.
            # Dropping its levels leaves artefacts at the new scale, as a stored level has.
            is_wavelet = stored.plane.tags.compression != COMPRESSION.JPEG
            stored_downsample, shift = (dx * scale, (1 - 1 / scale) / 2) if is_wavelet else (dx, 0)
            self.levels.append(Level(*size, dx * scale, dy * scale, stored_downsample, shift))
            self._origins.append((stored, scale))

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        return self._read_window(*self._origins[level], x, y, width, height)

    def close(self) -> None:
        self._file.close()
        self._cache.clear()

    def _read_window(
        self, stored: _StoredLevel, scale: int, x: int, y: int, width: int, height: int
    ) -> Pixels:
        segment_width, segment_height = (-(-length // scale) for length in stored.segment_size)
        rows = range(y // segment_height, -(-(y + height) // segment_height))
        columns = range(x // segment_width, -(-(x + width) // segment_width))
        # Neighbouring windows share segments, so the cache holds at least one window's.
        capacity = max(
            _CACHE_BYTES // (3 * segment_width * segment_height), len(rows) * len(columns)
        )
        window = np.full((height, width, 3), 255, np.uint8)
        for row in rows:
            for column in columns:
                left, top = column * segment_width - x, row * segment_height - y
                with stored.locks[row % _LOCK_PERIOD][column % _LOCK_PERIOD]:
                    segment = self._get_segment(stored, scale, row, column, capacity)
                crop = segment[max(-top, 0) : height - top, max(-left, 0) : width - left]
                window[max(top, 0) :, max(left, 0) :][: len(crop), : crop.shape[1]] = crop
        return window

    def _get_segment(
        self, stored: _StoredLevel, scale: int, row: int, column: int, capacity: int
    ) -> Pixels:
        key = stored.index, scale, row, column
        with self._lock:
            segment = self._cache.pop(key, None)
        if segment is None:
            segment = self._decode_segment(stored, scale, row, column)
        with self._lock:
            self._cache[key] = segment
            while len(self._cache) > capacity:
                self._cache.popitem(last=False)
        return segment

    def _decode_segment(self, stored: _StoredLevel, scale: int, row: int, column: int) -> Pixels:
        """Return a segment in RGB. One that was never scanned has no pixels."""
        if stored.finer:
            is_missing, has_data = stored.get_masks()
            if is_missing[row, column] and has_data[row, column]:
                return self._redraw_segment(stored, stored.finer, scale, row, column)
        index = row * get_grid_shape(stored.plane)[1] + column
        try:
            segment = self._decoder.decode(stored.plane, scale, index)
        except (ValueError, RuntimeError) as error:  # What the codecs raise.
            width, height = stored.segment_size
            position = f"x={column * width}, y={row * height} of level {stored.index}"
            raise ReadError(self._path, f"the tile at {position} is corrupt: {error}") from error
        return _NO_PIXELS if segment is None else segment

    def _redraw_segment(
        self, stored: _StoredLevel, finer: _StoredLevel, scale: int, row: int, column: int
    ) -> Pixels:
        """Resample the area of a missing segment from the ``finer`` level."""
        start = np.multiply((column, row), stored.segment_size)
        stop = np.minimum(start + stored.segment_size, stored.plane.size_px)
        ratio = np.divide(stored.downsample, finer.downsample)
        finer_scale = max(s for s in finer.scales if s <= max(1, round(ratio.min()) * scale))
        limit = np.divide(finer.plane.size_px, finer_scale)
        low, high = (np.minimum(edge * ratio / finer_scale, limit) for edge in (start, stop))
        if (high <= low).any():
            return _NO_PIXELS
        origin = low.astype(int)
        window_size = np.ceil(high).astype(int) - origin
        window = self._read_window(finer, finer_scale, *origin.tolist(), *window_size.tolist())
        width, height = (-(-(stop - start) // scale)).tolist()
        box = tuple(np.concatenate([low - origin, high - origin]).tolist())
        return np.asarray(
            Image.fromarray(window).resize((width, height), Image.Resampling.BOX, box)
        )
