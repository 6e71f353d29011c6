"""File format detection that imports no reader."""

import os
from pathlib import Path

_PROBE_BYTES = 4096
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
DICOM_SUFFIXES = (".dcm", ".dicom")


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def is_dicom(path: Path) -> bool:
    """Test the suffix and the signature: many DICOM files lack a suffix, old ones a preamble."""
    if path.name == "DICOMDIR" or not path.is_file() or not os.access(path, os.R_OK):
        return False
    if path.suffix.lower() in DICOM_SUFFIXES:
        return True
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def may_be_ome_tiff(path: Path) -> bool:
    """Test the name and both ends of the file, where writers put the XML, for signs of OME."""
    if not path.is_file():
        return False
    with path.open("rb", buffering=0) as file:
        head = file.read(_PROBE_BYTES)
        file.seek(max(0, file.seek(0, os.SEEK_END) - _PROBE_BYTES))
        has_xml = b"<OME" in head or b"OME>" in file.read(_PROBE_BYTES)
    return head.startswith(TIFF_SIGNATURES) and (has_xml or ".ome." in path.name.lower())
