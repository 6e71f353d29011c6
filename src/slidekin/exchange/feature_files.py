"""Reading the HDF5 files of tile features that CLAM, TRIDENT and STAMP write.

CLAM and TRIDENT store ``features``, and in ``coords`` each tile's top left in full-resolution
pixels. STAMP stores ``feats``, and ``coords`` in microns.
"""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import ReadError
from slidekin.core.types import Failure, Features, StrPath

MAX_VALUES = 2**30
"""The limit for one file: about 400,000 tiles of the widest foundation models."""
_SUFFIXES = ".h5", ".hdf5"


class NoTilesError(ReadError):
    """A valid file with no tile features, such as a toolkit's intermediate coordinates."""


@dataclass(frozen=True, slots=True)
class FeatureFile:
    """The metadata of a feature file. ``dataset`` is the name of its HDF5 dataset of features.

    ``corners`` (tile_count, 2) and ``tile_size`` are in microns if ``in_microns``, and otherwise
    in pixels. ``scale`` holds any recorded "tile_um", "input_px" and "magnification".
    ``slide_size`` is the slide's width and height in pixels, if recorded.
    """

    path: Path
    dataset: str
    corners: NDArray[np.float64]
    tile_size: float | None
    in_microns: bool
    extractor: str | None
    scale: Mapping[str, float]
    slide_size: tuple[int, int] | None = None

    def read_features(self) -> Features:
        with _open_hdf5(self.path) as file:
            return file[self.dataset].astype(np.float32)[()].reshape(len(self.corners), -1)

    def compute_boxes(self, mpp: float | None, tile_px: int | None = None) -> NDArray[np.float64]:
        """Return x, y, width and height in pixels. ``tile_px`` applies if no size is recorded."""
        if self.in_microns and mpp is None:
            raise ReadError(
                self.path,
                "its coordinates are in microns, and its slide's pixel size is unknown; "
                "pass --slides or --mpp",
            )
        tile_size = self.tile_size or tile_px or _estimate_stride(self.corners)
        if not tile_size:
            raise ReadError(self.path, "it records no tile size; pass --tile-px")
        boxes = np.column_stack([self.corners, np.full_like(self.corners, tile_size)])
        return np.rint(boxes / mpp if self.in_microns and mpp else boxes)


def find_files(paths: Iterable[StrPath]) -> tuple[list[Path], list[Failure]]:
    """Return the files in ``paths`` and the HDF5 files under its directories, deduplicated."""
    files: dict[Path, Path] = {}
    failures: list[Failure] = []

    def record_failure(error: OSError) -> None:
        failures.append(Failure(error.filename, f"{error.filename}: {error.strerror}"))

    for argument in paths:
        path = Path(argument).expanduser().absolute()
        if not path.is_dir():
            files.setdefault(Path(os.path.realpath(path)), path)
            continue
        visited = set()
        for directory, subdirectories, names in os.walk(
            path, onerror=record_failure, followlinks=True
        ):
            visited.add(os.path.realpath(directory))
            subdirectories[:] = sorted(
                name
                for name in subdirectories
                if name[0] != "." and os.path.realpath(Path(directory, name)) not in visited
            )
            for file in (Path(directory, name) for name in sorted(names) if name[0] != "."):
                if file.suffix.lower() in _SUFFIXES:
                    files.setdefault(Path(os.path.realpath(file)), file)
    return list(files.values()), failures


def read_feature_file(path: Path) -> FeatureFile:
    """Read and validate everything in ``path`` but the feature values."""
    if str(path) != str(path).encode(errors="replace").decode():
        raise ReadError(ascii(str(path)), "its name is not valid Unicode; rename it")
    with _open_hdf5(path) as file:
        name = next((name for name in ("features", "feats") if name in file), None)
        if name is None or "coords" not in file:
            raise NoTilesError(path, "it does not hold both features and coords")
        features, coords = _get_dataset(file, name), _get_dataset(file, "coords")
        if features.ndim == 1 or not features.size:
            raise NoTilesError(path, "it holds no tiles, or only a vector for the whole slide")
        if features.size > MAX_VALUES:
            raise ReadError(path, f"it holds more than {MAX_VALUES:,} values; split it")
        # Some scripts save a batch of one slide.
        tile_count = features.shape[-2]
        if math.prod(features.shape[:-2]) != 1 or coords.shape[-2:] != (tile_count, 2):
            raise ReadError(
                path, f"its features are {features.shape} but its coords {coords.shape}"
            )
        corners = np.asarray(coords[()], np.float64).reshape(tile_count, 2)
        if name == "feats":
            return _parse_stamp(path, corners, file.attrs)
        return _parse_clam_or_trident(path, corners, coords.attrs, features.attrs)


def _parse_stamp(
    path: Path, corners: NDArray[np.float64], attributes: h5py.AttributeManager
) -> FeatureFile:
    tile_size = _get_positive(attributes, "tile_size_um")
    if _get_text(attributes, "unit") == "um":
        # STAMP before 2.1 used this name.
        tile_size = tile_size or _get_positive(attributes, "tile_size")
    if not tile_size:
        raise ReadError(path, "its coords have no unit; extract the features with STAMP 2 or later")
    scale = _make_scale(tile_um=tile_size, input_px=_get_positive(attributes, "tile_size_px"))
    return FeatureFile(
        path, "feats", corners, tile_size, True, _get_text(attributes, "extractor"), scale
    )


def _parse_clam_or_trident(
    path: Path,
    corners: NDArray[np.float64],
    attributes: h5py.AttributeManager,
    feature_attributes: h5py.AttributeManager,
) -> FeatureFile:
    tile_size = _get_positive(attributes, "patch_size_level0")
    patch_size = _get_positive(attributes, "patch_size")
    if patch_size and not tile_size:  # CLAM's is in pixels of ``patch_level``.
        default_downsample = None if _get_positive(attributes, "patch_level") else 1
        if downsample := _get_positive(attributes, "downsample") or default_downsample:
            tile_size = patch_size * downsample
    magnification = _get_positive(attributes, "target_magnification")
    extractor, scale = _get_text(feature_attributes, "encoder"), {}
    if magnification:
        scale = _make_scale(input_px=patch_size, magnification=magnification)
        # Early releases of TRIDENT name the encoder only in the directory name.
        if not extractor and path.parent.name.startswith("features_"):
            extractor = path.parent.name.removeprefix("features_")
    width, height = (_get_positive(attributes, f"level0_{axis}") for axis in ("width", "height"))
    slide_size = (int(width), int(height)) if width and height else None
    return FeatureFile(path, "features", corners, tile_size, False, extractor, scale, slide_size)


def _estimate_stride(corners: NDArray[np.float64]) -> float | None:
    """Return the most frequent distance between adjacent tiles of a row or column."""
    steps = []
    for positions, line_ids in (corners.T, corners.T[::-1]):
        order = np.lexsort((positions, line_ids))
        step = np.diff(positions[order])
        steps.append(step[(np.diff(line_ids[order]) == 0) & (step > 0)])
    values, counts = np.unique(np.concatenate(steps), return_counts=True)
    return float(values[counts.argmax()]) if len(values) else None


def _get_dataset(file: h5py.File, name: str) -> h5py.Dataset:
    """Return the numeric dataset ``name``. External data is refused: it may be any file."""
    dataset = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
    if not isinstance(dataset, h5py.Dataset) or dataset.external or dataset.is_virtual:
        raise ReadError(file.filename, f"{name} is not an array stored in this file")
    if dataset.dtype.kind not in "fiu":
        raise ReadError(file.filename, f"{name} does not hold numbers")
    return dataset


def _get_positive(attributes: h5py.AttributeManager, name: str) -> float | None:
    value = float(np.ravel(attributes.get(name, 0))[0])
    return value if 0 < value < math.inf else None


def _get_text(attributes: h5py.AttributeManager, name: str) -> str | None:
    value = attributes.get(name, "")
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return None if text in ("", "None") else text


def _make_scale(**values: float | None) -> dict[str, float]:
    """Return ``values`` rounded, without those that are None."""
    return {name: round(value, 3) for name, value in values.items() if value}


@contextmanager
def _open_hdf5(path: Path) -> Iterator[h5py.File]:
    if not path.is_file():
        raise ReadError(path, "there is no such file or directory")
    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, ValueError, TypeError, LookupError, RuntimeError) as error:
        raise ReadError(path, f"it cannot be read as an HDF5 file of features: {error}") from error
