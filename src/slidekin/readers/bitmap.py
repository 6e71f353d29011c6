"""The decoded pixels of an untiled image, in memory or, if it is large, in a temporary file."""

import io
import mmap
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock
from typing import IO

import numpy as np
from PIL import Image, ImageFile, _imaging

MAX_MEMORY_PIXELS = 25_000_000
"""A larger image is decoded to a temporary file, because Pillow takes four bytes for each pixel."""
_STREAMING_FORMATS = ("PNG", "JPEG", "MPO", "BMP", "PPM")
"""Pillow decodes these into the image's buffer while it reads them."""
_LAYOUTS = {
    **dict.fromkeys(("L", "P"), (1, slice(None))),
    **dict.fromkeys(("RGB", "RGBA", "CMYK", "I", "F"), (4, slice(None))),
    "I;16": (2, slice(None)),
    "LA": (4, slice(None, None, 3)),
}
"""For each mode, the bytes that Pillow stores for a pixel, and those of them that it uses."""


class ObservedFile(io.BufferedReader):
    """A binary file that calls ``on_read`` before each read."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self.on_read: Callable[[], None] = lambda: None

    def read(self, size: int | None = -1) -> bytes:
        self.on_read()
        return super().read(size)


class Bitmap:
    """Decodes ``image``, and returns parts of it. It is thread-safe."""

    def __init__(self, image: ImageFile.ImageFile) -> None:
        self.mode, (self.width, self.height) = image.mode, image.size
        self._image: Image.Image = image
        self._file: IO[bytes] | None = None
        self._lock = Lock()
        is_large = self.width * self.height > MAX_MEMORY_PIXELS
        if not is_large or image.format not in _STREAMING_FORMATS or self.mode not in _LAYOUTS:
            image.load()
            return
        # The file has no name, so nothing is left after a crash.
        self._file = TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._image = _decode_to_file(image, self._file)

    def crop(self, box: tuple[int, int, int, int]) -> Image.Image:
        if self._file is None:
            return self._image if box == (0, 0, self.width, self.height) else self._image.crop(box)
        (left, top, right, bottom), (pixel_bytes, used_bytes) = box, _LAYOUTS[self.mode]
        rows = []
        with self._lock:
            for y in range(top, bottom):
                self._file.seek((y * self.width + left) * pixel_bytes)
                rows.append(self._file.read((right - left) * pixel_bytes))
        pixels = np.frombuffer(b"".join(rows), np.uint8).reshape(-1, pixel_bytes)
        crop = self._image.crop((0, 0, right - left, bottom - top))
        if self.mode == "RGB":  # Pillow skips the padding byte several times faster than NumPy.
            crop.frombytes(pixels.data.cast("B"), "raw", "RGBX")
        else:
            crop.frombytes(pixels[:, used_bytes].tobytes())
        return crop


def _decode_to_file(image: ImageFile.ImageFile, file: IO[bytes]) -> Image.Image:
    """Write Pillow's pixel buffer to ``file``. Return one pixel with the palette and metadata."""
    row_bytes = image.width * _LAYOUTS[image.mode][0]
    buffer = _map_file(file, row_bytes * image.height)
    # Image.frombuffer makes the same call, but not for the mode RGB.
    image.im = _imaging.map_buffer(buffer, image.size, "raw", 0, (image.mode, row_bytes, 1))
    if isinstance(image.fp, ObservedFile) and hasattr(mmap, "MADV_DONTNEED"):
        # This moves the rows decoded so far out of resident memory.
        image.fp.on_read = lambda: buffer.madvise(mmap.MADV_DONTNEED)
    template = image.crop((0, 0, 1, 1))
    image.close()
    buffer.close()
    return template


def _map_file(file: IO[bytes], byte_count: int) -> mmap.mmap:
    try:
        file.truncate(byte_count)
        if hasattr(os, "posix_fallocate"):  # A full disk would otherwise raise SIGBUS later.
            os.posix_fallocate(file.fileno(), 0, byte_count)
        return mmap.mmap(file.fileno(), byte_count)
    except OSError as error:
        need = f"decoding it needs {byte_count // 10**6:,} MB of virtual memory and of TMPDIR"
        raise OSError(error.errno, f"{need}: {error.strerror}") from error
