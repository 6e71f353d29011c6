"""Radiology as one tall image: upright, windowed slices with square pixels, top to bottom."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from slidekin.core.errors import ReadError
from slidekin.core.protocols import Level, Reader
from slidekin.core.types import Pixels
from slidekin.readers import limits, windowing

MAX_SLICES = 100_000
_MAX_HEIGHT_PX = 2**30
_CACHE_BYTES = 128 * 2**20
_WINDOW_SAMPLE_SLICES = 7

type Vectors = NDArray[np.float64]
"""Positions or directions in LPS coordinates: towards the patient's left, back and head."""

_DISPLAY_AXES = np.array(
    [
        [[0, 1, 0], [0, 0, -1]],
        [[1, 0, 0], [0, 0, -1]],
        [[1, 0, 0], [0, 1, 0]],
    ]
)
"""The screen's x and y axes in LPS coordinates, for sagittal, coronal and axial views."""


class Frame(NamedTuple):
    """One stored slice: grey values, of which higher is brighter, or uint8 RGB.

    ``window`` is the values that the file shows as black and white. NaN is padding.
    ``is_inverted`` is set if the file's values have been negated, as for MONOCHROME1.
    """

    values: NDArray[Any]
    window: windowing.Window | None = None
    is_inverted: bool = False


@dataclass(frozen=True, slots=True)
class Geometry:
    """The layout of stored slices. Pairs are (x, y), and unknown values are None.

    ``origins_mm`` is the position of each slice's first pixel, in display order.
    ``aspect`` is a pixel's height over its width.
    """

    slice_count: int
    size_px: tuple[int, int]
    pixel_width_mm: float | None = None
    aspect: float = 1
    directions: Vectors | None = None
    origins_mm: Vectors | None = None


class Stack(Protocol):
    """The slices of one radiology format."""

    geometry: Geometry
    warnings: tuple[str, ...]

    def read_frame(self, index: int) -> Frame: ...

    def close(self) -> None: ...


def compute_slice_normal(directions: Vectors) -> Vectors:
    """Return the direction of increasing slice index: towards the head, the back or the left."""
    normal = np.cross(*directions)
    return normal * np.sign(normal[np.abs(normal).argmax()])


class VolumeReader(Reader):
    """A stack as a ``Reader``. Slices are decoded on demand, into an LRU cache.

    ``file_slice_index`` is the index of the opened file's slice, where each slice has a file.
    ``warnings`` gains any assumption about the window when the first slice is read.
    """

    kind = "radiology"
    is_striped = True

    def __init__(self, path: Path, stack: Stack, file_slice_index: int | None = None) -> None:
        self._stack, self.file_slice_index = stack, file_slice_index
        geometry, self.warnings = stack.geometry, stack.warnings
        self._axes, self._transposed, self._flips = _compute_orientation(geometry.directions)
        scale = min(1, geometry.aspect)
        size = geometry.size_px[0] / scale, geometry.size_px[1] * geometry.aspect / scale
        width, self.slice_height = map(round, size[::-1] if self._transposed else size)
        self.slices = geometry.slice_count
        _check_size(path, width, self.slice_height, self.slices)
        self.mpp = geometry.pixel_width_mm and 1000 * geometry.pixel_width_mm * scale
        self.levels = [Level(width, self.slice_height * self.slices, 1, 1, 1)]
        cache_size = max(2, _CACHE_BYTES // (width * self.slice_height))
        self._get_grey_slice = lru_cache(cache_size)(self._render_grey_slice)
        self._get_display_slice = lru_cache(max(2, cache_size // 3))(self._render_display_slice)
        self._read_frame = lru_cache(1)(stack.read_frame)

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        pixels = np.empty((height, width, 3), np.uint8)
        for index in range(y // self.slice_height, -(-(y + height) // self.slice_height)):
            top = index * self.slice_height - y
            crop = self._get_display_slice(index)[max(-top, 0) : height - top, x : x + width]
            rows = pixels[max(top, 0) :][: len(crop)]
            for channel in range(3):  # Several times as fast as broadcasting the last axis.
                rows[..., channel] = crop if crop.ndim == 2 else crop[..., channel]
        return pixels

    def read_grey_slice(self, index: int) -> NDArray[np.uint8]:
        """Return a slice in grey, under a window that is the same for all slices."""
        return self._get_grey_slice(index)

    @cached_property
    def origins_px(self) -> Vectors:
        """Each slice's origin in pixels, along the display's x and y axes and the slice normal.

        Where the file gives no distances, voxels are assumed to be cubes.
        """
        origins = self._stack.geometry.origins_mm
        if origins is not None and (self.mpp or not np.ptp(origins, axis=0).any()):
            axes = np.vstack([self._axes, compute_slice_normal(self._axes)])
            return origins @ axes.T * 1000 / (self.mpp or 1)
        return np.outer(np.arange(self.slices), [0.0, 0, 1])

    def close(self) -> None:
        for cache in (self._get_grey_slice, self._get_display_slice, self._read_frame):
            cache.cache_clear()
        self._stack.close()

    def _render_display_slice(self, index: int) -> NDArray[np.uint8]:
        values, window, _ = self._read_frame(index)
        if values.ndim == 2:
            values = windowing.apply_window(values, window or self._window)
        return self._orient_slice(values)

    def _render_grey_slice(self, index: int) -> NDArray[np.uint8]:
        values = self._read_frame(index).values
        if values.ndim == 3:
            return self._orient_slice(np.asarray(Image.fromarray(values).convert("L")))
        return self._orient_slice(windowing.apply_window(values, self._window))

    def _orient_slice(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        pixels = pixels.swapaxes(0, 1) if self._transposed else pixels
        pixels = np.ascontiguousarray(pixels[:: self._flips[1], :: self._flips[0]])
        size = self.levels[0].width, self.slice_height
        if pixels.shape[1::-1] == size:
            return pixels
        return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))

    @cached_property
    def _window(self) -> windowing.Window:
        """The middle slice's window, or else the percentile range of a sample of slices."""
        centre_frame = self._read_frame(self.slices // 2)
        if centre_frame.window:
            return centre_frame.window
        centres = (np.arange(_WINDOW_SAMPLE_SLICES) + 0.5) * self.slices / _WINDOW_SAMPLE_SLICES
        frames = map(self._read_frame, sorted(set(map(int, centres))))
        sample = np.concatenate([windowing.sample_values(frame.values) for frame in frames])
        if not centre_frame.is_inverted and (fill := windowing.find_fill_value(sample)) is not None:
            sample = windowing.replace_fill(sample)
            self.warnings += (f"the value {fill:g} is assumed to be padding, and shown as air",)
        return windowing.estimate_window(sample)


def _compute_orientation(directions: Vectors | None) -> tuple[Vectors, bool, list[int]]:
    """Return the display axes, and the transposition and flips that give them."""
    if directions is None:
        return np.eye(3)[:2], False, [1, 1]
    expected = _DISPLAY_AXES[np.abs(compute_slice_normal(directions)).argmax()]
    alignment = expected @ directions.T
    transposed = bool(np.abs(alignment[::-1]).trace() > np.abs(alignment).trace())
    axes = directions[::-1] if transposed else directions
    steps = np.where((expected * axes).sum(axis=1) < 0, -1, 1)
    return axes * steps[:, None], transposed, steps.tolist()


def _check_size(path: Path, width: int, height: int, slice_count: int) -> None:
    limits.validate_image_size(path, width, height)
    if width * height > limits.MAX_UNTILED_PIXELS:
        raise ReadError(
            path,
            f"{width} x {height} px is past the limit of {limits.MAX_UNTILED_PIXELS:,} a slice",
        )
    max_count = min(MAX_SLICES, (_MAX_HEIGHT_PX - 1) // height)
    if not 0 < slice_count <= max_count:
        raise ReadError(
            path, f"{slice_count:,} slices is past the limit of {max_count:,} of this size"
        )
