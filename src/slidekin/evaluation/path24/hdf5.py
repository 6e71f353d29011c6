"""The greyscale Kimia Path24: one HDF5 file of entire scans and test patches.

The test regions of the scans are already whitened. The file has no training patches, so they
are selected as for Path24C. Its thumbnails have no stated scale, and are not used.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import batched
from pathlib import Path

import h5py
import numpy as np

from slidekin.archive.ingest.jobs import choose_chunk_size
from slidekin.core.errors import ReadError
from slidekin.core.protocols import Encoder, Level, Reader
from slidekin.core.types import Features, Int64Array, Pixels, Progress, Region
from slidekin.evaluation.path24.extraction import Configuration, Thumbnail
from slidekin.evaluation.path24.retrieval import LabelledFeatures, scale_progress
from slidekin.evaluation.path24.scans import PATCH_PX, Scan
from slidekin.readers.slide import Slide

_CHUNK_CACHE_BYTES = 2**28

type _LabelledRegion = tuple[int, Slide, Region | None]
"""A scan number, an image, and a region of it; None is the entire image."""


class _ScanReader(Reader):
    """A reader of regions from a two-dimensional HDF5 dataset."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset, self.is_striped = dataset, dataset.chunks is None
        self.levels = [Level(dataset.shape[1], dataset.shape[0], 1, 1, 1)]

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        return np.dstack([self._dataset[y : y + height, x : x + width]] * 3)

    def close(self) -> None:
        pass


def encode_hdf5(
    path: Path, encoders: Mapping[str, Encoder], progress: Progress
) -> dict[str, tuple[LabelledFeatures, LabelledFeatures]]:
    """Return the training and test features by encoder name, from one pass over the file."""
    try:
        with h5py.File(path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES) as file:
            scans = _get_scans(path, file)
            patches = _get_image_dataset(path, file, "test_data/patches", 3)
            targets = _read_targets(path, file, len(patches), set(scans))
            training_progress = scale_progress(progress, "training", 0, 1)
            training_regions = _iter_training_regions(path, scans, training_progress)
            training, labels = _encode_regions(training_regions, encoders)
            if not len(labels):
                raise ReadError(path, "no scan has a patch of at least 30% tissue")
            test_regions = (
                (int(target), Slide.from_pixels(patches[index]), None)
                for index, target in enumerate(targets)
            )
            test, _ = _encode_regions(test_regions, encoders)
    except OSError as error:
        raise ReadError(path, f"it cannot be read as HDF5: {error}") from error
    return {
        name: (LabelledFeatures(training[name], labels), LabelledFeatures(test[name], targets))
        for name in encoders
    }


def _get_scans(path: Path, file: h5py.File) -> dict[int, h5py.Dataset]:
    """Return the pixel datasets by scan number, in ascending order."""
    names = {int(name[4:]): name for name in file if re.fullmatch(r"scan\d+", name)}
    if not names:
        raise ReadError(path, "it has no /scan0/data, which the Kimia Path24 layout requires")
    return {
        scan_number: _get_image_dataset(path, file, f"{name}/data", 2)
        for scan_number, name in sorted(names.items())
    }


def _get_image_dataset(path: Path, file: h5py.File, name: str, ndim: int) -> h5py.Dataset:
    dataset = _get_dataset(path, file, name)
    if dataset.ndim != ndim or dataset.dtype != np.uint8 or not dataset.size:
        raise ReadError(
            path, f"/{name} must be uint8 with {ndim} axes, got {dataset.dtype} {dataset.shape}"
        )
    return dataset


def _get_dataset(path: Path, file: h5py.File, name: str) -> h5py.Dataset:
    if not isinstance(dataset := file.get(name), h5py.Dataset):
        raise ReadError(path, f"it has no /{name}, which the Kimia Path24 layout requires")
    return dataset


def _read_targets(
    path: Path, file: h5py.File, patch_count: int, scan_numbers: set[int]
) -> Int64Array:
    """Return the scan number of each test patch."""
    dataset = _get_dataset(path, file, "test_data/targets")
    if dataset.size != patch_count:
        raise ReadError(path, f"it has {patch_count} test patches, but {dataset.size} targets")
    targets = np.ravel(dataset[()])
    if unknown := [target for target in targets.tolist() if target not in scan_numbers]:
        raise ReadError(path, f"the target {unknown[0]!r} is not the number of a scan")
    return targets.astype(np.int64)


def _iter_training_regions(
    path: Path, scans: Mapping[int, h5py.Dataset], progress: Progress
) -> Iterator[_LabelledRegion]:
    for scan_index, (scan_number, dataset) in enumerate(scans.items()):
        slide = Slide(_ScanReader(dataset), path)
        if min(dataset.shape) < PATCH_PX:
            raise ReadError(path, f"{dataset.name} is smaller than one patch of {PATCH_PX} px")
        [regions] = Thumbnail(slide, Scan(path, PATCH_PX)).select_regions(Configuration())
        for region_index, region in enumerate(regions):
            progress(f"scan{scan_number}", (scan_index + region_index / len(regions)) / len(scans))
            yield scan_number, slide, region


def _encode_regions(
    regions: Iterator[_LabelledRegion], encoders: Mapping[str, Encoder]
) -> tuple[dict[str, Features], Int64Array]:
    """Return the features by encoder name, and the scan number of each row."""
    batches: dict[str, list[Features]] = defaultdict(list)
    labels: list[int] = []
    batch_size = choose_chunk_size({encoder.size_px for encoder in encoders.values()})
    for batch in batched(regions, batch_size, strict=False):
        labels += [label for label, _, _ in batch]
        boxes = [(slide, region or slide.bounds) for _, slide, region in batch]
        for name, encoder in encoders.items():
            tiles = [slide.read_tile(box, max(box[2:]), encoder.size_px) for slide, box in boxes]
            batches[name].append(encoder.encode(np.stack(tiles)))
    features = {name: np.concatenate(arrays) for name, arrays in batches.items()}
    return features, np.array(labels, np.int64)
