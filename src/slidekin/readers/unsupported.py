"""Image formats that are recognised but not read, so that they are not skipped silently."""

from pathlib import Path

SLIDE_SUFFIXES = {".vsi", ".isyntax", ".i2syntax", ".kfb", ".sdpc", ".lif", ".nd2", ".ims"}
"""Slide formats that fail when they are found in a directory. The others give a warning."""
_MICROSCOPY_SUFFIXES = (
    ".oir",
    ".oib",
    ".oif",
    ".zvi",
    ".lof",
    ".dv",
    ".im3",
    ".mcd",
    ".mdsx",
    ".tmap",
)
_FORMATS = {
    **{suffix: (suffix, "OME-TIFF") for suffix in (*SLIDE_SUFFIXES, *_MICROSCOPY_SUFFIXES)},
    **dict.fromkeys((".nrrd", ".nhdr"), ("NRRD", "NIfTI")),
    **dict.fromkeys((".mha", ".mhd"), ("MetaImage", "NIfTI")),
    **dict.fromkeys((".mgh", ".mgz"), ("MGH", "NIfTI")),
    **dict.fromkeys((".heic", ".heif"), ("HEIF", "PNG")),
    ".mnc": ("MINC", "NIfTI"),
    ".hdr": ("Analyze (.hdr and .img)", "NIfTI (.nii)"),
    ".par": ("PAR/REC", "NIfTI"),
    ".mrc": ("MRC", "OME-TIFF"),
    ".avif": ("AVIF", "PNG"),
    ".jxl": ("JPEG XL", "PNG"),
    ".zarr": ("OME-Zarr", "OME-TIFF"),
}
"""For each suffix, the format's name and the format to convert it to."""
ZARR_METADATA_NAMES = frozenset((".zgroup", ".zarray", "zarr.json"))
_MESSAGE = "the {} format is not supported; export it as {}"
ZARR_MESSAGE = _MESSAGE.format(*_FORMATS[".zarr"])


def describe_unsupported_format(path: Path) -> str | None:
    """Return the message for a file or directory whose suffix is that of an unsupported format."""
    name = path.name.lower().removesuffix(".gz").removesuffix(".zip")
    suffix = name[name.rfind(".") :]
    return _MESSAGE.format(*_FORMATS[suffix]) if suffix in _FORMATS else None
