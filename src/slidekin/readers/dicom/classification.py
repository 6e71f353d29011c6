"""Deciding whether a DICOM object is an image to index, and whether it may show patient details."""

from pydicom import Dataset, uid

from slidekin.core.protocols import Reader

_NON_IMAGE_MODALITIES = {"RTDOSE", "RTPLAN", "RTSTRUCT", "SEG", "SR", "PR", "KO", "REG", "DOC"}
"""These identify an object even if it has a private or a secondary capture SOP class."""
_SCREEN_CAPTURE_TYPES = {"SCREEN SAVE", "SCREENSAVE", "DOSE_INFO", "CT_SOM5 PROT"}
"""Manufacturers' ImageType values for screenshots and dose reports."""


def get_sop_class(header: Dataset) -> uid.UID:
    return uid.UID(header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID", ""))


def describe_non_image(header: Dataset) -> str | None:
    """Return the type of an object that is not an acquired image, or None for an image.

    Dose grids, segmentations and parametric maps have pixel data, but their SOP classes are not
    image storage classes. A header with no SOP class counts as an image, so that a truncated
    one is reported as a failure.
    """
    sop_class, modality = get_sop_class(header), _get_code(header, "Modality")
    if sop_class.type == "SOP Class" and not (
        "Image Storage" in sop_class.name or sop_class == uid.EnhancedUSVolumeStorage
    ):
        return f"a DICOM {sop_class.name.replace(' Storage', '')} object"
    if modality in _NON_IMAGE_MODALITIES:
        return f"a DICOM {modality} object"
    if not sop_class.type and "SeriesInstanceUID" in header and "Rows" not in header:
        return "a DICOM object of an unknown class with no pixel data"
    return None


def withhold_pixels(reader: Reader, reason: str) -> None:
    """Mark the pixels of ``reader`` as not to be stored, with a warning that gives ``reason``."""
    reader.has_burned_in_annotation = True
    reader.warnings += (f"{reason}, so its pixels may show patient details and are not stored",)


def describe_burned_in_annotation(header: Dataset) -> str | None:
    """Return the reason to expect identifying text in the pixels, or None if there is none.

    Where BurnedInAnnotation is absent the standard leaves it open (PS3.3 C.7.6.1). Ultrasound and
    screen captures then count as annotated, since they usually show the patient's name.
    """
    declared = _get_code(header, "BurnedInAnnotation")
    if declared == "NO":
        return None
    if declared:
        return "it has BurnedInAnnotation=YES"
    if _get_code(header, "Modality") in ("US", "IVUS"):
        return "it is ultrasound without BurnedInAnnotation=NO"
    if any(value in (header.get("ImageType") or ()) for value in _SCREEN_CAPTURE_TYPES):
        return "it is a screen capture without BurnedInAnnotation=NO"
    return None


def _get_code(header: Dataset, keyword: str) -> str:
    return str(header.get(keyword) or "").strip().upper()
