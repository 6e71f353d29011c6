"""Region reads at any scale from any format: level selection, resampling and colour."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageCms

from slidekin.core.errors import ReadError, SlidekinError
from slidekin.core.protocols import Level, Reader
from slidekin.core.types import MICROSCOPE_MPP_RANGE, Pixels, Region, StrPath
from slidekin.readers import colour, limits, radiograph
from slidekin.readers.formats import open_content, open_reader
from slidekin.readers.raster import ArrayReader, RasterReader, convert_to_rgb

_DOWNSAMPLE_TOLERANCE = 1.02
"""A level may be this much too coarse, so that a downsample of 4.0001 serves for 4."""
_MAX_SQUARE_ASPECT = 1.02
"""Scanners calibrate each axis separately, so the stated sides of square pixels differ a little."""
_WINDOW_PIXELS = 2**22
_KIND_PREVIEW_PX = 512
"""The size of the smallest overview, so that inferring the kind decodes no other level."""


class Slide:
    """An open slide or raster image. Several threads may read from it at once.

    ``on_read`` is called after each block, as a heartbeat. ``whitened_regions`` read as white;
    they are filled before resampling, so that their content cannot leak into nearby pixels.
    A volume is one tall image of ``slices`` slices, each ``slice_height`` px high.
    Non-square pixels are resampled: ``stretch`` is a stored pixel's width and height in our pixels.
    """

    def __init__(self, reader: Reader, path: Path, scene: int = 0) -> None:
        self.reader, self.path = reader, path
        self.scene, self.scene_count = scene, reader.scene_count
        self.has_burned_in_annotation = reader.has_burned_in_annotation
        self.stated_kind = reader.kind
        min_mpp, max_mpp = (0, math.inf) if reader.kind == "radiology" else MICROSCOPE_MPP_RANGE
        mpp, mpp_y = (
            value if value and min_mpp <= value <= max_mpp else None
            for value in (reader.mpp, reader.mpp_y)
        )
        self.stretch = _compute_stretch(mpp, mpp_y)
        self.mpp = mpp and mpp / self.stretch[0]
        self.width = round(reader.levels[0].width * self.stretch[0])
        self.height = round(reader.levels[0].height * self.stretch[1])
        self.slices = reader.slices
        self.slice_height = self.height // self.slices
        limits.validate_image_size(path, self.width, self.slice_height)
        self.is_striped = reader.is_striped
        self.is_fully_decoded = isinstance(reader, RasterReader | ArrayReader)
        self.on_read: Callable[[], None] = lambda: None
        self.whitened_regions: Sequence[Region] = ()

    @classmethod
    def open(cls, path: StrPath, scene: int = 0) -> Self:
        """Open one scene of a file: a separately scanned region, or one volume of a 4-D file."""
        with wrap_decoder_errors(Path(path)), ExitStack() as cleanup:
            reader = cleanup.enter_context(closing(open_reader(Path(path), scene)))
            limits.validate_scene(Path(path), scene, reader.scene_count)
            slide = cls(reader, Path(path), scene)
            cleanup.pop_all()
            return slide

    @classmethod
    def from_bytes(cls, content: bytes, name: str) -> Self:
        """Open a raster or DICOM image from its file ``content``. ``name`` is used in errors."""
        with wrap_decoder_errors(Path(name)):
            return cls(open_content(Path(name), content), Path(name))

    @classmethod
    def from_pixels(cls, pixels: Pixels | Image.Image) -> Self:
        """Wrap a Pillow image or a uint8 array of shape (height, width[, 3 or 4])."""
        if isinstance(pixels, np.ndarray):
            is_valid_shape = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))
            if pixels.dtype != np.uint8 or not is_valid_shape or not pixels.size:
                raise SlidekinError(
                    "an image must be uint8, shaped (height, width) or (height, width, 3 or 4), "
                    f"not {pixels.dtype} {pixels.shape}"
                )
            pixels = Image.fromarray(pixels)
        reader = ArrayReader(convert_to_rgb(pixels))
        reader.icc_profile = pixels.info.get("icc_profile")
        return cls(reader, Path("image"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.reader.close()

    @property
    def warnings(self) -> tuple[str, ...]:
        """Messages on what the reader skipped or assumed. They do not include the path."""
        warnings = self.reader.warnings + self._colour_transform[1]
        if self.stretch == (1, 1):
            return warnings
        resampled = (
            f"its pixels are {self.reader.mpp:g} x {self.reader.mpp_y:g} µm, so it is resampled to "
            f"square pixels; coordinates refer to an image of {self.width} x {self.height} px"
        )
        return *warnings, resampled

    @property
    def bounds(self) -> Region:
        return Region(0, 0, self.width, self.height)

    @cached_property
    def kind(self) -> str:
        """The kind of image that the format implies, or else that is inferred from the pixels."""
        return self.stated_kind or self._infer_kind(None)

    def resolve_kind(self, requested: str | None, dominant_kind: str | None = None) -> str:
        """Return the stated kind, else ``requested``, else one inferred given ``dominant_kind``."""
        return (
            self.stated_kind
            or requested
            or (self._infer_kind(dominant_kind) if dominant_kind else self.kind)
        )

    def _infer_kind(self, dominant_kind: str | None) -> str:
        length_px = max(self.width, self.height)
        if (
            self.mpp
            or length_px > radiograph.MAX_RADIOGRAPH_PX
            or not (self.is_fully_decoded or self.is_striped)
        ):
            return "slide"
        index = self._select_level(length_px / _KIND_PREVIEW_PX, length_px / _KIND_PREVIEW_PX)
        with wrap_decoder_errors(self.path):
            pixels = self.reader.read(index, 0, 0, *self.reader.levels[index][:2])
        return "radiology" if radiograph.is_radiology_image(pixels, dominant_kind) else "slide"

    @property
    def file_slice_index(self) -> int | None:
        """The index of the opened file's slice, where each slice of a volume has a file."""
        return self.reader.file_slice_index

    @property
    def key_slice_index(self) -> int:
        """The index of the slice that represents the opened file: its own, or the middle one."""
        return self.slices // 2 if self.file_slice_index is None else self.file_slice_index

    def get_slice_bounds(self, index: int) -> Region:
        return Region(0, index * self.slice_height, self.width, self.slice_height)

    def resolve_region(self, region: Region | None) -> Region:
        """Convert ``region`` of the opened file to the tall image; None is the whole key slice."""
        if region is None:
            return self.get_slice_bounds(self.key_slice_index)
        return self.clip_region(
            region._replace(y=region.y + (self.file_slice_index or 0) * self.slice_height)
        )

    @property
    def scan_offset(self) -> tuple[int, int]:
        """The origin of the scanned area in stored pixels, which is also QuPath's origin."""
        return self.reader.scan_offset

    def clip_region(self, region: Region) -> Region:
        """Return the part of ``region`` inside the image. Raises SlidekinError if it is empty."""
        x, y, width, height = region
        clipped = self.bounds.intersect(Region(x, y, width, height))
        if clipped is None:
            raise SlidekinError(
                f"{self.path}: the region {x},{y},{width},{height} lies outside the image, "
                f"which is {self.width} x {self.height} px"
            )
        return clipped

    def read_thumbnail(self, region: Region, long_side_px: int, enlarge: bool = False) -> Pixels:
        """Return ``region`` scaled so that its longer side is ``long_side_px``.

        A smaller region keeps its size unless ``enlarge`` is set.
        """
        scale = long_side_px / max(region.width, region.height)
        scale = scale if enlarge else min(scale, 1)
        width, height = (max(1, round(length_px * scale)) for length_px in region[2:])
        return self.read(region, width, height)

    def read_tile(self, region: Region, tile_px: int, size_px: int) -> Pixels:
        """Return ``region`` scaled by ``size_px / tile_px``, shaped (size_px, size_px, 3).

        A region smaller than a tile is padded by reflection, which keeps both scale and texture.
        """
        width, height = (
            min(size_px, max(1, round(length * size_px / tile_px))) for length in region[2:]
        )
        pixels = self.read(region, width, height, faithful=True)
        if width == height == size_px:
            return pixels
        return np.pad(pixels, ((0, size_px - height), (0, size_px - width), (0, 0)), "symmetric")

    def read(self, region: Region, width: int, height: int, faithful: bool = False) -> Pixels:
        """Return ``region``, which must be inside the image, shaped (height, width, 3).

        A stored pyramid level has compression artefacts at its own pixel scale, which alter network
        features. With ``faithful``, one is used only if resampling reduces it by 2 or more.
        """
        stretch_x, stretch_y = self.stretch
        reduction = min(region.width / stretch_x / width, region.height / stretch_y / height)
        index = self._select_level(reduction, reduction / 2 if faithful else reduction)
        level = self._get_level(index)
        x, y = (
            region.x / level.downsample_x + level.shift,
            region.y / level.downsample_y + level.shift,
        )
        step_x = region.width / level.downsample_x / width
        step_y = region.height / level.downsample_y / height
        # A window too large for memory is read in blocks, with a filter that leaves no seams.
        max_block_pixels = max(1, int(_WINDOW_PIXELS / max(step_x * step_y, 1)))
        block_width = (
            width
            if self.is_striped or max_block_pixels >= width * height
            else min(width, math.isqrt(max_block_pixels))
        )
        block_height = min(height, max(1, max_block_pixels // block_width))
        if (block_width, block_height) != (width, height):
            resample = Image.Resampling.BOX
        elif faithful and index and step_x < 2:
            resample = Image.Resampling.LANCZOS  # Compensates for the softness of a reduced decode.
        else:
            resample = Image.Resampling.BICUBIC
        pixels = np.empty((height, width, 3), np.uint8)
        with wrap_decoder_errors(self.path):
            for top in range(0, height, block_height):
                for left in range(0, width, block_width):
                    block = pixels[top : top + block_height, left : left + block_width]
                    rows, columns = block.shape[:2]
                    box = x + left * step_x, y + top * step_y, columns * step_x, rows * step_y
                    block[:] = self._read_resampled(index, box, (columns, rows), resample)
                    self.on_read()
        return pixels

    def _get_level(self, index: int) -> Level:
        """Return a reader's level, with downsamples relative to our square pixels."""
        level = self.reader.levels[index]
        return level._replace(
            downsample_x=level.downsample_x * self.stretch[0],
            downsample_y=level.downsample_y * self.stretch[1],
        )

    def _select_level(self, reduction: float, stored_reduction: float) -> int:
        """Return the index of the cheapest level that is fine enough."""
        return max(
            (level.stored_downsample, level.downsample_x, index)
            for index, level in enumerate(self.reader.levels)
            if level.downsample_x <= max(1, reduction * _DOWNSAMPLE_TOLERANCE)
            and level.stored_downsample <= max(1, stored_reduction * _DOWNSAMPLE_TOLERANCE)
        )[2]

    def _read_resampled(
        self,
        index: int,
        box: tuple[float, float, float, float],
        size: tuple[int, int],
        resample: Image.Resampling,
    ) -> Pixels:
        level, (x, y, width, height) = self._get_level(index), box
        left, top = min(int(x), level.width - 1), min(int(y), level.height - 1)
        right, bottom = min(x + width, level.width), min(y + height, level.height)
        pixels = self.reader.read(
            index, left, top, math.ceil(right) - left, math.ceil(bottom) - top
        )
        if self.whitened_regions:
            pixels = self._whiten_regions(pixels, level, left, top)
        clipped = (
            min(x - left, right - left),
            min(y - top, bottom - top),
            right - left,
            bottom - top,
        )
        to_srgb = self._colour_transform[0]
        if clipped == (0, 0, *size) and to_srgb is None:
            return pixels
        image = Image.fromarray(pixels).resize(size, resample, clipped)
        return np.asarray(to_srgb.apply(image) if to_srgb else image)

    def _whiten_regions(self, window: Pixels, level: Level, left: int, top: int) -> Pixels:
        window = window.copy()
        for x, y, width, height in self.whitened_regions:
            rows = _compute_pixel_span(y, height, level.downsample_y, top)
            window[rows, _compute_pixel_span(x, width, level.downsample_x, left)] = 255
        return window

    @cached_property
    def _colour_transform(self) -> tuple[ImageCms.ImageCmsTransform | None, tuple[str, ...]]:
        """The transform to sRGB, if one is needed, and warnings."""
        try:
            return colour.build_srgb_transform(self.reader.icc_profile), ()
        except ImageCms.PyCMSError:
            return None, (colour.UNUSABLE_PROFILE_WARNING,)


def _compute_stretch(mpp_x: float | None, mpp_y: float | None) -> tuple[float, float]:
    """Return the factors that make pixels square, by enlarging the axis with the coarser pixels."""
    if not mpp_x or not mpp_y or max(mpp_x / mpp_y, mpp_y / mpp_x) <= _MAX_SQUARE_ASPECT:
        return 1, 1
    return max(1, mpp_x / mpp_y), max(1, mpp_y / mpp_x)


def _compute_pixel_span(start: int, length: int, downsample: float, origin: int) -> slice:
    """Return the slice of a window at ``origin`` that a full-resolution span overlaps."""
    first, stop = math.floor(start / downsample), math.ceil((start + length) / downsample)
    return slice(max(first - origin, 0), max(stop - origin, 0))


@contextmanager
def wrap_decoder_errors(path: Path) -> Iterator[None]:
    """Convert any exception that a decoder raises to a ReadError that names ``path``."""
    try:
        yield
    except SlidekinError:
        raise
    except MemoryError as error:
        raise ReadError(path, "there is not enough memory to decode it") from error
    except Exception as error:
        cause = (
            getattr(error, "strerror", None)
            or f"it cannot be decoded: {str(error) or type(error).__name__}"
        )
        raise ReadError(path, cause) from error
