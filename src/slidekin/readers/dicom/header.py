"""The DICOM attributes that define geometry and display. No other attribute is ever parsed."""

import warnings
from collections import Counter
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.datadict import keyword_dict
from pydicom.tag import Tag

from slidekin.readers.volume import Vectors, compute_slice_normal

_LAYOUT_KEYWORDS = (
    *("SOPClassUID", "SeriesInstanceUID", "ImageType", "Modality", "InstanceNumber"),
    *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"),
    *("Rows", "Columns", "NumberOfFrames", "PhotometricInterpretation", "BurnedInAnnotation"),
)
NM_VECTOR_KEYWORDS = (
    *("EnergyWindowVector", "DetectorVector", "PhaseVector", "RotationVector"),
    *("RRIntervalVector", "TimeSlotVector", "AngularViewVector", "TimeSliceVector"),
)
"""The dimensions of a nuclear medicine file, other than SliceVector (PS3.3 C.8.4.8)."""
_IMAGE_KEYWORDS = (
    *("ImagerPixelSpacing", "SpacingBetweenSlices", "SliceThickness", "PresentationLUTShape"),
    *("FrameTime", "FrameTimeVector", "ExtendedOffsetTable", "ExtendedOffsetTableLengths"),
    *("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"),
    *("DetectorInformationSequence", "SliceVector", *NM_VECTOR_KEYWORDS),
)
_IMAGE_PIXEL_GROUP = 0x0028
LAYOUT_TAGS = [Tag(keyword) for keyword in _LAYOUT_KEYWORDS]
IMAGE_TAGS = [
    *map(Tag, _LAYOUT_KEYWORDS + _IMAGE_KEYWORDS),
    *(Tag(tag) for tag in keyword_dict.values() if tag >> 16 == _IMAGE_PIXEL_GROUP),
]
_FUNCTIONAL_GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    **dict.fromkeys(
        ("PixelSpacing", "SpacingBetweenSlices", "SliceThickness"), "PixelMeasuresSequence"
    ),
    **dict.fromkeys(("RescaleSlope", "RescaleIntercept"), "PixelValueTransformationSequence"),
    **dict.fromkeys(("TemporalPositionIndex", "DimensionIndexValues"), "FrameContentSequence"),
}
"""The functional group that holds each attribute in an enhanced multi-frame file."""
_POSITION_TOLERANCE_MM = 0.01


def read_header(file: Path | BinaryIO, tags: list[Any], with_pixels: bool = False) -> Dataset:
    """Parse ``tags``, leaving an open ``file`` at its pixel data. The preamble is optional."""
    with warnings.catch_warnings(action="ignore"):
        return pydicom.dcmread(
            file, stop_before_pixels=not with_pixels, force=True, specific_tags=tags
        )


def list_group_items(header: Dataset, group_keyword: str, frame_index: int) -> list[Dataset]:
    """Return a frame's items of one functional group: its own, then the shared ones."""
    per_frame = header.get("PerFrameFunctionalGroupsSequence") or ()
    shared = header.get("SharedFunctionalGroupsSequence") or ()
    applicable = (*per_frame[frame_index : frame_index + 1], *shared)
    return [item for groups in applicable for item in groups.get(group_keyword) or ()]


def get_attribute(header: Dataset, keyword: str, frame_index: int = 0) -> Any:
    """Look up ``keyword`` in the per-frame groups, the shared groups, then the top level."""
    if keyword in _FUNCTIONAL_GROUPS:
        for item in list_group_items(header, _FUNCTIONAL_GROUPS[keyword], frame_index):
            if keyword in item:
                return item.get(keyword)
    return header.get(keyword)


def get_numbers(header: Dataset, keyword: str, count: int, frame_index: int = 0) -> Vectors | None:
    """Return the first ``count`` values, or None if there are fewer or they are not numeric."""
    try:
        values = np.array(get_attribute(header, keyword, frame_index), np.float64).ravel()[:count]
    except TypeError, ValueError:
        return None
    return values if len(values) == count and np.isfinite(values).all() else None


def get_number(header: Dataset, keyword: str, frame_index: int = 0) -> float | None:
    values = get_numbers(header, keyword, 1, frame_index)
    return None if values is None else float(values[0])


def get_directions(header: Dataset) -> Vectors | None:
    """Return the row and column direction cosines, or None if they are absent or invalid."""
    cosines = get_numbers(header, "ImageOrientationPatient", 6)
    if cosines is None or abs(np.linalg.norm(np.cross(cosines[:3], cosines[3:])) - 1) > 0.05:
        return None
    return cosines.reshape(2, 3)


def sort_by_position(origins: Vectors, directions: Vectors) -> list[int]:
    """Return the indices that order slices along their normal.

    Where positions repeat, as in a time series, the nth slice at each position is in the nth
    volume, and volumes follow one another.
    """
    depths = origins @ compute_slice_normal(directions)
    ascending = np.sort(depths)
    distinct = ascending[np.diff(ascending, prepend=-np.inf) > _POSITION_TOLERANCE_MM]
    position_indices = distinct.searchsorted(depths, "right")
    counts: Counter[int] = Counter()
    volume_indices = []
    for position_index in position_indices.tolist():
        volume_indices.append(counts[position_index])
        counts[position_index] += 1
    return np.lexsort((position_indices, np.array(volume_indices))).tolist()
