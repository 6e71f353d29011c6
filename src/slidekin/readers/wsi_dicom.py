"""Whole-slide DICOM: OpenSlide reads the pixels, and the headers give each level's scale."""

from collections.abc import Sequence
from pathlib import Path

import pydicom

from slidekin.core.errors import ReadError
from slidekin.readers.dicom.classification import withhold_pixels
from slidekin.readers.dicom.series import find_series
from slidekin.readers.openslide_reader import OpenSlideReader
from slidekin.readers.pyramid import Size

_KEYWORDS = (
    *("ImageType", "Rows", "Columns", "TotalPixelMatrixColumns", "TotalPixelMatrixRows"),
    *("SharedFunctionalGroupsSequence", "NumberOfOpticalPaths"),
)
_SPACING_TOLERANCE = 0.01
"""Pixel Spacing is rounded, so a downsample this close to an integer is that integer."""


def open_dicom_slide(path: Path) -> OpenSlideReader:
    series = find_series(path.resolve())
    headers = [
        pydicom.dcmread(file, stop_before_pixels=True, specific_tags=list(_KEYWORDS))
        for file in series.files
    ]
    headers = [header for header in headers if "VOLUME" in header.get("ImageType", ())]
    if not headers:
        raise ReadError(path, "it holds only label, macro or overview images, which are never read")
    reader = OpenSlideReader(path, _compute_padded_downsamples(headers))
    if (path_count := max(header.get("NumberOfOpticalPaths") or 1 for header in headers)) > 1:
        reader.warnings += (f"only one of its {path_count} optical paths was read",)
    if series.annotation_reason:
        withhold_pixels(reader, series.annotation_reason)
    return reader


def _compute_padded_downsamples(headers: Sequence[pydicom.Dataset]) -> dict[Size, float]:
    """Return the downsamples, by level size, that Pixel Spacing gives for padded levels."""
    levels: dict[Size, tuple[float, int]] = {}
    for header in headers:
        size = header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows
        levels[size] = _read_spacing(header), max(header.Columns, header.Rows)
    if not levels[full_size := max(levels)][0]:
        return {}
    downsamples = {}
    for size, (spacing, frame_px) in levels.items():
        downsample = spacing / levels[full_size][0]
        if abs(downsample - round(downsample)) < _SPACING_TOLERANCE * downsample:
            downsample = round(downsample)
        if downsample > 1:
            padding = max(abs(size[axis] - full_size[axis] / downsample) for axis in (0, 1))
            # One pixel is rounding. More than a frame means that the spacing is wrong.
            if 1 < padding < frame_px:
                downsamples[size] = downsample
    return downsamples


def _read_spacing(header: pydicom.Dataset) -> float:
    """Return the distance between columns, or 0 if it is not stated."""
    for groups in header.get("SharedFunctionalGroupsSequence") or ():
        for measures in groups.get("PixelMeasuresSequence") or ():
            if spacing := measures.get("PixelSpacing"):
                return float(spacing[1])
    return 0
