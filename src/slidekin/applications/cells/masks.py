"""User-supplied masks of nuclei, binary or labelled."""

import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from slidekin.applications.cells.segmentation import Labels, split_touching_nuclei
from slidekin.core.errors import ReadError, SlidekinError
from slidekin.core.types import Region, StrPath
from slidekin.readers.table import normalize_text

_SUFFIXES = ".png", ".tif", ".tiff", ".bmp", ".npy"
MAX_MASK_PIXELS = 2**27


@dataclass(frozen=True, slots=True)
class UserMask:
    """``values`` is 0 on the background. Its origin is at (``x``, ``y``) in the image."""

    values: NDArray[Any]
    x: int
    y: int
    is_binary: bool

    def label_window(self, window: Region, mpp: float) -> Labels:
        """Label the connected areas of equal value in ``window``, or split a binary mask."""
        from skimage.measure import label

        left, top = window.x - self.x, window.y - self.y
        values = self.values[top : top + window.height, left : left + window.width]
        return (
            split_touching_nuclei(values != 0, mpp)
            if self.is_binary
            else label(values).astype(np.int32)
        )


class MaskLookup:
    """The mask of a.svs is a.png or a_mask.png, or the same in another lossless format."""

    def __init__(self, directory: Path) -> None:
        if not directory.is_dir():
            raise SlidekinError(f"{directory}: the directory of masks does not exist")
        self._directory, self._paths_by_stem = directory.resolve(), defaultdict(list)
        for path in sorted(self._directory.iterdir()):
            if path.suffix.lower() in _SUFFIXES:
                self._paths_by_stem[normalize_text(path.stem).removesuffix("_mask")].append(path)

    def is_mask(self, path: Path) -> bool:
        """Return whether ``path`` is a mask. Beside its image, a mask's stem ends in _mask."""
        stems = [
            normalize_text(file.stem)
            for file in self._paths_by_stem.get(normalize_text(path.stem), [])
        ]
        is_image = (
            f"{normalize_text(path.stem)}_mask" in stems or path.suffix.lower() not in _SUFFIXES
        )
        return path.parent == self._directory and not is_image

    def find_mask(self, image: Path) -> Path:
        matches = [
            path
            for path in self._paths_by_stem.get(normalize_text(image.stem), [])
            if path != image
        ]
        if len(matches) != 1:
            names = " and ".join(path.name for path in matches) or "no mask"
            raise ReadError(image, f"{self._directory} has {names} for it; one mask is needed")
        return matches[0]


def read_mask(mask: StrPath | NDArray[Any], image: Region, extent: Region) -> UserMask:
    """Load and validate ``mask``, which must have the size of ``extent`` or of ``image``."""
    name, values = (
        ("the mask", mask) if isinstance(mask, np.ndarray) else (mask, _load_mask(Path(mask)))
    )
    if values.ndim == 3 and values.shape[2] in (3, 4) and values.dtype == np.uint8:
        is_opaque = values[..., 3] != 0 if values.shape[2] == 4 else True
        values = (values[..., :3] @ np.array([1, 2**8, 2**16], np.int32)) * is_opaque
    matching_areas = [area for area in (extent, image) if values.shape == (area.height, area.width)]
    if not matching_areas:
        size = " x ".join(map(str, values.shape[::-1]))
        raise ReadError(name, f"it is {size}, but the image is {image.width} x {image.height} px")
    if values.dtype.kind not in "biuf" or not 0 <= values.min() <= values.max() < 2**53:
        raise ReadError(name, "a mask must be 0 on the background and positive numbers on nuclei")
    if values.dtype.kind == "f":
        if (values % 1).any():
            raise ReadError(name, "it holds fractions; threshold it into a mask of integers")
        values = values.astype(np.int64)
    is_binary = np.count_nonzero(values) == np.count_nonzero(values == values.max())
    return UserMask(values, matching_areas[0].x, matching_areas[0].y, is_binary)


def _load_mask(path: Path) -> NDArray[Any]:
    import tifffile

    path, suffix = path.expanduser(), path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise ReadError(path, f"a mask must be in a lossless format: {', '.join(_SUFFIXES)}")
    if not path.is_file():
        raise ReadError(path, "there is no such file")
    try:
        if suffix == ".npy":
            values = np.load(path, mmap_mode="r")
            _validate_size(path, values.shape)
            return np.squeeze(values)
        if suffix in (".tif", ".tiff"):
            with tifffile.TiffFile(path) as file:
                _validate_size(path, file.pages[0].shape)
                return np.squeeze(file.pages[0].asarray())
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(path, formats=("PNG", "BMP")) as image,
        ):
            _validate_size(path, image.size)
            return np.asarray(image.convert("RGBA") if image.mode == "LA" else image)
    except SlidekinError:
        raise
    except Exception as error:  # Decoders raise arbitrary exceptions on a damaged file.
        raise ReadError(path, f"it cannot be decoded: {error}") from error


def _validate_size(path: Path, shape: tuple[int, ...]) -> None:
    if np.prod([length for length in shape if length > 4], dtype=float) > MAX_MASK_PIXELS:
        raise ReadError(
            path, f"it exceeds the limit of {MAX_MASK_PIXELS:,} pixels; mask a region instead"
        )
