"""Grouping the DICOM files of a directory into images: whole slides, or stacks of slices."""

import time
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from slidekin.readers.dicom.classification import describe_burned_in_annotation, describe_non_image
from slidekin.readers.dicom.header import (
    LAYOUT_TAGS,
    get_directions,
    get_number,
    get_numbers,
    read_header,
    sort_by_position,
)
from slidekin.readers.fingerprint import FileStat
from slidekin.readers.signatures import is_dicom
from slidekin.readers.volume import Vectors

_WHOLE_SLIDE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_PROJECTION_MODALITIES = {"CR", "DX", "MG", "IO", "PX", "RF", "XA", "US", "ES", "XC", "GM", "OP"}
"""Modalities whose series are separate views, not slices."""
_DIRECTION_TOLERANCE = 0.01
_MTIME_RESOLUTION_NS = 2 * 10**9
"""A directory modified more recently than this can change again without a new mtime."""


@dataclass(frozen=True, slots=True)
class Series:
    """The files of one image in display order, and each slice's origin if it is known.

    ``is_image`` is False for reports, plans and other objects that are not images. ``directory`` is
    set for a stack of slices that is the only image in its directory.
    """

    files: tuple[Path, ...]
    origins_mm: Vectors | None = None
    is_image: bool = True
    whole_slide: bool = False
    directory: Path | None = None
    skip_reason: str | None = None
    """The warning for a series that is not ``is_image`` but that users may expect to be read."""
    annotation_reason: str | None = None
    """The reason to expect identifying text in the pixels of any of the files."""


@dataclass(frozen=True, slots=True)
class _Instance:
    """One file. Files of one image have the same ``key``; a single-file image has None."""

    path: Path
    key: tuple[object, ...] | None = None
    rank: float = 0
    origin: Vectors | None = None
    directions: Vectors | None = None
    whole_slide: bool = False
    skip_reason: str | None = None
    annotation_reason: str | None = None


def find_series(path: Path) -> Series:
    """Return the image that ``path`` is part of. An unchanged directory is scanned only once."""
    instance = _read_instance(path)
    if instance.key is None:
        return _build_series([instance])
    modified_ns = path.parent.stat().st_mtime_ns
    if time.time_ns() - modified_ns > _MTIME_RESOLUTION_NS:
        series, file_stat = _scan_directory_cached(path.parent, modified_ns).get(path, (None, None))
        if series and file_stat == FileStat.from_files(series.files):
            return series
        _scan_directory_cached.cache_clear()
    return scan_series(path.parent).get(path) or _build_series([instance])


def scan_series(directory: Path) -> dict[Path, Series]:
    """Map each DICOM file in ``directory`` to the image that it is part of."""
    groups: dict[object, list[list[_Instance]]] = defaultdict(list)
    for instance in map(_read_instance, filter(is_dicom, sorted(directory.glob("[!.]*")))):
        stacks = groups[instance.key or instance.path]
        if stack := next((stack for stack in stacks if _are_parallel(stack[0], instance)), None):
            stack.append(instance)
        else:
            stacks.append([instance])
    all_series = [_build_series(stack) for stacks in groups.values() for stack in stacks]
    images = [series for series in all_series if series.is_image]
    if len(images) == 1 and len(images[0].files) > 1 and not images[0].whole_slide:
        all_series.append(replace(images[0], directory=directory))
    return {path: series for series in all_series for path in series.files}


@lru_cache(maxsize=8)
def _scan_directory_cached(
    directory: Path, _modified_ns: int
) -> dict[Path, tuple[Series, FileStat]]:
    by_path = scan_series(directory).items()
    stamps = {
        path: FileStat.from_files(series.files)
        for path, series in by_path
        if path == series.files[0]
    }
    return {path: (series, stamps[series.files[0]]) for path, series in by_path}


def _read_instance(path: Path) -> _Instance:
    try:
        header = read_header(path, LAYOUT_TAGS)
        series_uid, annotation = (
            header.get("SeriesInstanceUID"),
            describe_burned_in_annotation(header),
        )
        if header.get("SOPClassUID") == _WHOLE_SLIDE:
            if "VOLUME" not in header.ImageType:  # Label and overview images are never read.
                return _Instance(path, (series_uid,), 1, whole_slide=True)
            return _Instance(path, (series_uid,), whole_slide=True, annotation_reason=annotation)
        if object_type := describe_non_image(header):
            return _Instance(
                path, skip_reason=f"skipped: it is {object_type}, not an acquired image"
            )
        frame_count = get_number(header, "NumberOfFrames") or 1
        if not series_uid or frame_count > 1 or header.get("Modality") in _PROJECTION_MODALITIES:
            return _Instance(path)
        spacing = get_numbers(header, "PixelSpacing", 2)
        shape = header.Rows, header.Columns, header.PhotometricInterpretation
        return _Instance(
            path,
            (series_uid, *shape, *(() if spacing is None else spacing.round(3))),
            get_number(header, "InstanceNumber") or 0,
            get_numbers(header, "ImagePositionPatient", 3),
            get_directions(header),
            annotation_reason=annotation,
        )
    except Exception:  # A damaged file is an image of its own, and opening it reports the cause.
        return _Instance(path)


def _are_parallel(first: _Instance, second: _Instance) -> bool:
    """A localiser often has the SeriesInstanceUID of the slices that were planned on it."""
    if first.directions is None or second.directions is None:
        return first.directions is second.directions
    return bool(np.abs(first.directions - second.directions).max() < _DIRECTION_TOLERANCE)


def _build_series(instances: list[_Instance]) -> Series:
    instances = sorted(instances, key=lambda instance: instance.rank)
    first, origins = instances[0], None
    if first.directions is not None and all(item.origin is not None for item in instances):
        origins = np.array([instance.origin for instance in instances])
        order = sort_by_position(origins, first.directions)
        instances, origins = [instances[index] for index in order], origins[order]
    files = tuple(instance.path for instance in instances)
    return Series(
        files,
        origins,
        is_image=first.skip_reason is None,
        whole_slide=first.whole_slide,
        skip_reason=first.skip_reason,
        annotation_reason=next(filter(None, (item.annotation_reason for item in instances)), None),
    )
