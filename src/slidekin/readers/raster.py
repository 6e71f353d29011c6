"""Raster images without tiles (PNG, JPEG and the like), which are decoded whole."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from threading import Lock

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, UnidentifiedImageError

from slidekin.core.errors import ReadError
from slidekin.core.protocols import Level, Reader
from slidekin.core.types import Pixels
from slidekin.readers import bitmap, colour, intensity, jpeg, limits

type Box = tuple[int, int, int, int]

# Naming the formats keeps Pillow from handing a file to an outside program, as it does for EPS.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000")
_ORIENTATIONS = {
    2: (False, -1, 1),
    3: (False, -1, -1),
    4: (False, 1, -1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
"""For each EXIF orientation: whether to transpose, after steps of dx and dy over stored pixels."""
_UPRIGHT = False, 1, 1
_BAND_PIXELS = 2**21
_DEEP_COLOUR_MODES = ("RGB;16B", "RGBA;16B")


class ArrayReader(Reader):
    """Pixels that are in memory already."""

    def __init__(self, pixels: Pixels) -> None:
        self._pixels = pixels
        self.levels = [Level(pixels.shape[1], pixels.shape[0], 1, 1, 1)]

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        return self._pixels[y : y + height, x : x + width]

    def close(self) -> None:
        pass


class RasterReader(Reader):
    """An image file, or its ``content``, in which case ``path`` is only the name used in errors."""

    def __init__(self, path: Path, content: bytes | None = None, page_index: int = 0) -> None:
        self._path, self._content, self._page_index = path, content, page_index
        self._decoded: dict[int, Pixels | _DecodedImage] = {}
        self._lock = Lock()
        with self._open_image() as image:
            width, height = image.size
            if width * height > limits.MAX_UNTILED_PIXELS:
                raise limits.build_size_error(path)
            dpi = [float(value) for value in image.info.get("dpi", (0, 0))]
            self.mpp, self.mpp_y = (25_400 / value if value > 0 else None for value in dpi)
            self._orientation = _UPRIGHT
            # Pillow rotates a TIFF itself. Asking a PNG for its EXIF could decode the whole image.
            if image.format != "TIFF" and "exif" in image.info:
                tag_value = image.getexif().get(ExifTags.Base.Orientation, 1)
                self._orientation = _ORIENTATIONS.get(tag_value, _UPRIGHT)
            if self._orientation[0]:
                width, height, self.mpp, self.mpp_y = height, width, self.mpp_y, self.mpp
            profile = image.info.get("icc_profile")
            if image.mode != "CMYK":
                self.icc_profile = profile
            elif profile and not _build_cmyk_transform(profile):
                self.warnings += (colour.UNUSABLE_PROFILE_WARNING,)
            scales = jpeg.SCALES if image.format == "JPEG" else (1,)
            if image.format in ("GIF", "PNG", "WEBP") and image.is_animated:  # type: ignore[attr-defined]
                self.warnings += ("only the first frame of its animation was read",)
        self.levels = [
            Level(-(-width // scale), -(-height // scale), scale, scale, 1)
            for scale in scales
            if scale <= min(width, height)
        ]

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        with self._lock:
            if level not in self._decoded:
                self._decoded[level] = self._decode_level(self.levels[level])
            decoded = self._decoded[level]
        if isinstance(decoded, np.ndarray):
            return decoded[y : y + height, x : x + width]
        return decoded.read(x, y, width, height)

    def close(self) -> None:
        self._decoded.clear()

    @contextmanager
    def _open_image(self) -> Iterator[ImageFile.ImageFile]:
        # Pillow's own limit is below ours, and it can be set only for the whole process.
        if Image.MAX_IMAGE_PIXELS is not None:
            Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.MAX_UNTILED_PIXELS)
        content = self._content
        with bitmap.ObservedFile(self._path) if content is None else BytesIO(content) as file:
            try:
                with warnings.catch_warnings(action="ignore"):
                    image = Image.open(file, formats=_FORMATS)
                    if self._page_index:
                        image.seek(self._page_index)
            except Image.DecompressionBombError:
                raise limits.build_size_error(self._path) from None
            except UnidentifiedImageError:
                cause = "it is damaged, or not in a known image format"
                raise ReadError(self._path, cause) from None
            yield image

    def _decode_level(self, level: Level) -> Pixels | _DecodedImage:
        """Return a small level as an array, and a large one to be converted window by window."""
        scale, low_bytes = int(level.downsample_x), None
        with self._open_image() as image:
            is_deep_colour = image.format == "PNG" and image.tile[0].args in _DEEP_COLOUR_MODES
            if scale > 1:
                image.draft(None, (image.width // scale, image.height // scale))
            main = bitmap.Bitmap(image)
        if is_deep_colour:
            # Pillow keeps each sample's high byte. Reading as little-endian gives the low one.
            with self._open_image() as image:
                image.tile = [image.tile[0]._replace(args=f"{image.mode};16L")]
                low_bytes = bitmap.Bitmap(image)
        decoded = _DecodedImage(main, low_bytes, self._orientation)
        if level.width * level.height > bitmap.MAX_MEMORY_PIXELS:
            return decoded
        return decoded.read(0, 0, level.width, level.height)


class _DecodedImage:
    """Converts windows of a bitmap in any mode and orientation to upright 8-bit RGB."""

    def __init__(
        self,
        main: bitmap.Bitmap,
        low_bytes: bitmap.Bitmap | None,
        orientation: tuple[bool, int, int],
    ) -> None:
        self._main, self._low_bytes, self._orientation = main, low_bytes, orientation
        self._mapping = None
        if low_bytes or _is_deep_grey(main.mode):
            bands = map(self._read_samples, _split_into_bands((0, 0, main.width, main.height)))
            blocks = [intensity.sample_block(band[..., :3]) for band in bands]
            self._mapping = intensity.DisplayMapping(intensity.estimate_white_level(blocks))

    def read(self, x: int, y: int, width: int, height: int) -> Pixels:
        is_transposed, dx, dy = self._orientation
        if is_transposed:
            x, y, width, height = y, x, height, width
        x = x if dx > 0 else self._main.width - x - width
        y = y if dy > 0 else self._main.height - y - height
        bands = list(map(self._convert_box, _split_into_bands((x, y, x + width, y + height))))
        pixels = (np.vstack(bands) if len(bands) > 1 else bands[0])[::dy, ::dx]
        return np.ascontiguousarray(pixels.swapaxes(0, 1) if is_transposed else pixels)

    def _convert_box(self, box: Box) -> Pixels:
        if self._mapping is None:
            return convert_to_rgb(self._main.crop(box))
        samples = self._read_samples(box)
        pixels = self._mapping.apply(samples[..., :3])
        if samples.shape[-1] < 4:
            return pixels
        alpha = colour.scale_to_uint8(samples[..., 3], 65_535)
        return colour.composite_on_white(Image.fromarray(np.dstack([pixels, alpha])))

    def _read_samples(self, box: Box) -> intensity.Samples:
        samples = np.atleast_3d(np.asarray(self._main.crop(box)))
        if self._low_bytes is None:
            return samples
        return samples.astype(np.uint16) << 8 | np.asarray(self._low_bytes.crop(box))


def _split_into_bands(box: Box) -> list[Box]:
    left, top, right, bottom = box
    row_count = max(1, _BAND_PIXELS // (right - left))
    return [(left, y, right, min(y + row_count, bottom)) for y in range(top, bottom, row_count)]


def _is_deep_grey(mode: str) -> bool:
    return mode.startswith(("I", "F"))


@lru_cache(maxsize=2)
def _build_cmyk_transform(profile: bytes | None) -> ImageCms.ImageCmsTransform | None:
    """Return None if there is no usable profile. The result is cached, as each band needs it."""
    try:
        return colour.build_srgb_transform(profile, "CMYK")
    except ImageCms.PyCMSError:
        return None


def convert_to_rgb(image: Image.Image) -> Pixels:
    """Convert a Pillow image of any mode to 8-bit RGB."""
    if _is_deep_grey(image.mode):
        samples = np.asarray(image)[..., None]
        white = intensity.estimate_white_level([intensity.sample_block(samples)])
        return intensity.DisplayMapping(white).apply(samples)
    if image.mode == "CMYK":
        transform = _build_cmyk_transform(image.info.get("icc_profile"))
        image = transform.apply(image) if transform else image
    return colour.composite_on_white(image)
