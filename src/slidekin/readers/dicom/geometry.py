"""The order and the positions of the slices in a DICOM series or multi-frame file."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from slidekin.readers.dicom.header import (
    NM_VECTOR_KEYWORDS,
    get_attribute,
    get_directions,
    get_number,
    get_numbers,
    sort_by_position,
)
from slidekin.readers.volume import Vectors, compute_slice_normal

_AXIAL = np.eye(3)[:2]


class SliceLayout(NamedTuple):
    """``order`` has the stored index of each displayed slice. ``origins_mm`` is in that order."""

    order: Sequence[int]
    directions: Vectors | None
    origins_mm: Vectors | None
    warnings: tuple[str, ...] = ()


def compute_frame_layout(header: Dataset, frame_count: int) -> SliceLayout:
    """Lay out the frames of one file."""
    directions = get_directions(header)
    if directions is not None and "PerFrameFunctionalGroupsSequence" in header:
        positions = [get_numbers(header, "ImagePositionPatient", 3, i) for i in range(frame_count)]
        if all(position is not None for position in positions):
            return _compute_enhanced_layout(header, np.array(positions), directions)
    spacing = get_number(header, "SpacingBetweenSlices") or 0
    is_spect = "SliceVector" in header or "RECON TOMO" in (header.get("ImageType") or ())
    if is_spect or (spacing < 0 and frame_count > 1):
        return _compute_spect_layout(header, frame_count)
    if any(keyword in header for keyword in ("FrameTime", "FrameTimeVector", *NM_VECTOR_KEYWORDS)):
        # The frames of a cine loop, or the views of planar scintigraphy, have no depth.
        return SliceLayout(range(frame_count), directions, np.zeros((frame_count, 3)))
    return compute_uniform_layout(header, frame_count, "their stored order")


def compute_uniform_layout(header: Dataset, slice_count: int, order_name: str) -> SliceLayout:
    """Lay out slices that have no positions, in the existing order, which is ``order_name``."""
    directions = get_directions(header)
    spacing, spacing_warnings = _get_slice_spacing(header)
    normal = compute_slice_normal(_AXIAL if directions is None else directions)
    origins = None if spacing is None else np.outer(np.arange(slice_count) * abs(spacing), normal)
    warnings = (f"its slices have no positions, and are in {order_name}", *spacing_warnings)
    return SliceLayout(range(slice_count), directions, origins, warnings if slice_count > 1 else ())


def _compute_enhanced_layout(header: Dataset, origins: Vectors, directions: Vectors) -> SliceLayout:
    """Frames may be stored in any order; those at one position are ordered by their indices."""
    indices = range(len(origins))
    by_time = np.array(sorted(indices, key=lambda index: _get_frame_rank(header, index)))
    order = by_time[sort_by_position(origins[by_time], directions)].tolist()
    orientations = (get_numbers(header, "ImageOrientationPatient", 6, index) for index in indices)
    is_parallel = all(
        cosines is None or np.abs(cosines - directions.ravel()).max() < 0.01
        for cosines in orientations
    )
    warning = "its frames are not parallel; all are oriented and sorted as if parallel to the first"
    return SliceLayout(order, directions, origins[order], () if is_parallel else (warning,))


def _get_frame_rank(header: Dataset, frame_index: int) -> tuple[float, ...]:
    dimensions = get_attribute(header, "DimensionIndexValues", frame_index) or ()
    return get_number(header, "TemporalPositionIndex", frame_index) or 0, *np.ravel(dimensions)


def _compute_spect_layout(header: Dataset, frame_count: int) -> SliceLayout:
    """Lay out a nuclear medicine reconstruction (PS3.3 C.8.4.15).

    The orientation is in the detector's item, and SpacingBetweenSlices is signed: it is the step
    along the cross product of the row and column directions. SliceVector repeats in a gated scan.
    """
    detectors = header.get("DetectorInformationSequence") or ()
    candidates = map(get_directions, (*detectors[:1], header))
    directions = next((cosines for cosines in candidates if cosines is not None), None)
    spacing, warnings = _get_slice_spacing(header)
    if directions is None:
        directions = _AXIAL
        warnings += ("it has no ImageOrientationPatient; its slices are assumed to be axial",)
    slice_numbers = get_numbers(header, "SliceVector", frame_count)
    steps = np.arange(frame_count) if slice_numbers is None else slice_numbers - 1
    step_mm = spacing or get_number(header, "PixelSpacing") or 1
    origins = np.outer(steps * step_mm, np.cross(*directions))
    order = sort_by_position(origins, directions)
    return SliceLayout(order, directions, origins[order], warnings if frame_count > 1 else ())


def _get_slice_spacing(header: Dataset) -> tuple[float | None, tuple[str, ...]]:
    """Return the distance between slices in millimetres, and a warning if it is assumed."""
    if spacing := get_number(header, "SpacingBetweenSlices"):
        return spacing, ()
    if thickness := get_number(header, "SliceThickness"):
        return thickness, (f"the slice spacing is assumed to be SliceThickness, {thickness:g} mm",)
    return None, ("it has no slice spacing; voxels are assumed to be cubes",)
