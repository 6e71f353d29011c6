"""Selection of the reader for a file, by its content."""

from pathlib import Path

from slidekin.core.errors import ReadError
from slidekin.core.protocols import Reader
from slidekin.readers.raster import RasterReader
from slidekin.readers.signatures import TIFF_SIGNATURES, is_dicom, is_nifti
from slidekin.readers.unsupported import SLIDE_SUFFIXES, describe_unsupported_format

_RASTER_SIGNATURES = (b"\xff\xd8", b"\x89PNG")


def open_reader(path: Path, scene: int = 0) -> Reader:
    unsupported = describe_unsupported_format(path)
    if unsupported and (path.suffix.lower() in SLIDE_SUFFIXES or path.is_dir()):
        raise ReadError(path, unsupported)
    if path.exists() and not path.is_file():
        raise ReadError(path, "it is not a regular file")
    with path.open("rb") as file:
        head = file.read(132)
    if not head:
        raise ReadError(path, "the file is empty")
    if path.suffix.lower() == ".swc":
        from slidekin.readers.swc import SkeletonReader

        return SkeletonReader(path)
    # An MRXS file is a JPEG preview.
    if head.startswith(_RASTER_SIGNATURES) and path.suffix.lower() != ".mrxs":
        return RasterReader(path)
    if is_nifti(path):
        from slidekin.readers.nifti import open_nifti

        return open_nifti(path, scene)
    return _open_slide_or_dicom(path, scene, head, unsupported)


def _open_slide_or_dicom(path: Path, scene: int, head: bytes, unsupported: str | None) -> Reader:
    from openslide import OpenSlide

    from slidekin.readers.openslide_reader import OpenSlideReader

    vendor = OpenSlide.detect_format(path)
    if vendor == "dicom":
        from slidekin.readers.wsi_dicom import open_dicom_slide

        return open_dicom_slide(path)
    if vendor is None and is_dicom(path):  # Its preamble may be that of a TIFF.
        from slidekin.readers.dicom import open_dicom

        return open_dicom(path, scene)
    if head.startswith(TIFF_SIGNATURES) and vendor in (None, "generic-tiff", "aperio"):
        from slidekin.readers.tiff_dispatch import open_tiff

        return open_tiff(path, scene, vendor)
    if vendor == "hamamatsu":
        from slidekin.readers.ndpi import open_ndpi

        return open_ndpi(path)
    if vendor:
        return OpenSlideReader(path)
    if path.suffix.lower() == ".mrxs":
        raise ReadError(path, f"its data directory {path.stem} is missing or incomplete")
    if unsupported:
        raise ReadError(path, unsupported)
    return RasterReader(path)


def open_content(name: Path, content: bytes) -> Reader:
    """Open a file that is held in memory."""
    if content[128:132] != b"DICM":
        return RasterReader(name, content)
    from slidekin.readers.dicom import open_dicom_content

    return open_dicom_content(name, content)
