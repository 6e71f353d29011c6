"""Opening a DICOM file or series as a stack of slices."""

import warnings
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import as_pixel_options

from slidekin.core.errors import ReadError
from slidekin.readers import colour
from slidekin.readers.dicom.classification import (
    describe_burned_in_annotation,
    describe_non_image,
    withhold_pixels,
)
from slidekin.readers.dicom.codecs import get_frame_decoder
from slidekin.readers.dicom.geometry import (
    SliceLayout,
    compute_frame_layout,
    compute_uniform_layout,
)
from slidekin.readers.dicom.greyscale import transform_samples
from slidekin.readers.dicom.header import (
    IMAGE_TAGS,
    get_directions,
    get_number,
    get_numbers,
    read_header,
)
from slidekin.readers.dicom.series import Series, find_series
from slidekin.readers.volume import MAX_SLICES, Frame, Geometry, VolumeReader

_PIXEL_KEYWORDS = {0x10: "PixelData", 0x08: "FloatPixelData", 0x09: "DoubleFloatPixelData"}
_SYNTAX_BY_ENCODING = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


def open_dicom(path: Path, scene: int = 0) -> VolumeReader:
    """Open the complete image that ``path`` is part of.

    It is always one scene: the volumes of a time series follow one another as slices.
    """
    resolved_path = path.resolve()
    series = find_series(resolved_path)
    if series.whole_slide:
        raise ReadError(path, "it is a whole-slide DICOM file that OpenSlide cannot open")
    own_slice = series.files.index(resolved_path) if len(series.files) > 1 else None
    return _create_reader(_DicomFile(path), series, own_slice)


def open_dicom_content(name: Path, content: bytes) -> VolumeReader:
    """Open a single file from its ``content``. ``name`` is used in errors."""
    file = _DicomFile(name, content)
    if file.header.get("SOPClassUID") == uid.VLWholeSlideMicroscopyImageStorage:
        raise ReadError(name, "it is part of a whole slide, which is read from its directory")
    return _create_reader(file, Series((name,)))


def _create_reader(
    file: _DicomFile, series: Series, file_slice_index: int | None = None
) -> VolumeReader:
    reader = VolumeReader(file.path, _DicomStack(file, series), file_slice_index)
    if reason := series.annotation_reason or describe_burned_in_annotation(file.header):
        withhold_pixels(reader, reason)
    if object_type := describe_non_image(file.header):
        reader.warnings += (f"it is {object_type}, not an acquired image",)
    if "MOSAIC" in (file.header.get("ImageType") or ()):
        reader.warnings += ("it is a Siemens mosaic; each mosaic is read as one slice",)
    return reader


class _DicomFile:
    """A file's header, and the offset of its pixel data."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        self.path, self._content = path, content
        with self._open_stream() as file:
            self.header = header = read_header(file, IMAGE_TAGS)
            element_offset, element = file.tell(), file.read(8)
        if "Rows" not in header:
            raise ReadError(path, "it is damaged, or is a DICOM object that holds no image")
        implicit, little = map(bool, header.original_encoding)
        stated_syntax = header.file_meta.get("TransferSyntaxUID")
        self._syntax = stated_syntax or _SYNTAX_BY_ENCODING[implicit, little]
        self._deflated = self._syntax == uid.DeflatedExplicitVRLittleEndian
        if self._deflated:  # A deflated file has no random access.
            with self._open_stream() as file:
                self.header = read_header(file, [*IMAGE_TAGS, "PixelData"], with_pixels=True)
        elif len(element) < 8:
            raise ReadError(path, "the file is truncated before its pixel data")
        else:
            explicit = element[4:6] in (b"OB", b"OW", b"OF", b"OD", b"UN")
            self._pixel_offset = element_offset + (12 if explicit else 8)
            self._options = {
                "transfer_syntax_uid": self._syntax,
                "pixel_keyword": _PIXEL_KEYWORDS[element[2 if little else 3]],
                "pixel_vr": element[4:6].decode() if explicit else None,
            }

    def read_frame(self, index: int) -> Frame:
        header = self.header
        samples = self._decode_samples(index)
        if header.PhotometricInterpretation == "PALETTE COLOR":
            samples = apply_color_lut(samples, header)[..., :3]
            return Frame(colour.scale_to_uint8(samples, 255 if samples.max() < 256 else 65_535))
        if samples.ndim == 3:
            return Frame(colour.scale_to_uint8(samples, 2**header.BitsStored - 1))
        return transform_samples(header, samples, index)

    def _open_stream(self) -> BinaryIO:
        return self.path.open("rb") if self._content is None else BytesIO(self._content)

    def _decode_samples(self, index: int) -> NDArray[Any]:
        try:
            decoder = get_frame_decoder(self._syntax)
        except NotImplementedError:
            raise ReadError(self.path, f"{self._syntax.name} is not supported") from None
        with self._open_stream() as file, warnings.catch_warnings(action="ignore"):
            try:
                if self._deflated:
                    return decoder.as_array(self.header, index=index)[0]
                file.seek(self._pixel_offset)
                options = as_pixel_options(self.header, **self._options)
                return decoder.as_array(file, index=index, **options)[0]
            except (ValueError, RuntimeError) as error:
                cause = " ".join(str(error).split())
                raise ReadError(
                    self.path, f"its pixel data is truncated or corrupt: {cause}"
                ) from error


class _DicomStack:
    def __init__(self, file: _DicomFile, series: Series) -> None:
        self._file, self._series = file, series
        header = file.header
        slice_count = max(len(series.files), int(get_number(header, "NumberOfFrames") or 1))
        if slice_count > MAX_SLICES or (len(series.files) > 1 and series.origins_mm is not None):
            layout = SliceLayout(range(slice_count), get_directions(header), series.origins_mm)
        elif len(series.files) > 1:
            layout = compute_uniform_layout(header, slice_count, "the order of InstanceNumber")
        else:
            layout = compute_frame_layout(header, slice_count)
        self._order, self.warnings = layout.order, layout.warnings
        size = header.Columns, header.Rows
        self.geometry = Geometry(
            slice_count, size, *_get_pixel_shape(header), layout.directions, layout.origins_mm
        )

    def read_frame(self, index: int) -> Frame:
        files = self._series.files
        if len(files) == 1:
            return self._file.read_frame(self._order[index])
        return _DicomFile(files[index]).read_frame(0)

    def close(self) -> None:
        """No file is held open."""


def _get_pixel_shape(header: Dataset) -> tuple[float | None, float]:
    """Return the pixel width in millimetres, and the ratio of pixel height to width."""
    for keyword in ("PixelSpacing", "ImagerPixelSpacing", "PixelAspectRatio"):
        spacings = get_numbers(header, keyword, 2)
        if spacings is not None and (spacings > 0).all():
            height, width = spacings.tolist()
            return None if keyword == "PixelAspectRatio" else width, height / width
    return None, 1
