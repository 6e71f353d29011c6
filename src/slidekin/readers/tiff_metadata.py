"""The pixel size, channel colours and image names that TIFF dialects store outside OME-XML."""

import re

import tifffile

from slidekin.core.types import MICROSCOPE_MPP_RANGE
from slidekin.readers.ome import Colour, OmeImage
from slidekin.readers.scenes import is_associated_name
from slidekin.readers.units import parse_length_unit

_MICRONS_BY_RESOLUTION_UNIT = {2: 25_400.0, 3: 10_000.0, 4: 1_000.0, 5: 1.0}
_QPI_COLOUR = re.compile(r"<Color>(\d+),\s*(\d+),\s*(\d+)</Color>")
_QPI_IMAGE_TYPE = re.compile(r"<ImageType>(\w+)</ImageType>")


def read_pixel_size(
    page: tifffile.TiffPage, ome_image: OmeImage | None
) -> tuple[float | None, float | None]:
    """Return the pixel width and height in microns: from OME-XML, Aperio's text or the tags."""
    if ome_image and ome_image.get_mpp("X"):
        return ome_image.get_mpp("X"), ome_image.get_mpp("Y")
    if page.parent.is_svs and (mpp := read_aperio_number(page.parent.pages.first, "MPP")):
        return mpp, mpp
    imagej = page.parent.imagej_metadata or {}
    x_unit = imagej.get("unit", "")
    return (
        _read_resolution(page, "XResolution", str(x_unit)),
        _read_resolution(page, "YResolution", str(imagej.get("yunit", x_unit))),
    )


def _read_resolution(page: tifffile.TiffPage, tag_name: str, unit: str) -> float | None:
    unit_um = parse_length_unit(unit) or _MICRONS_BY_RESOLUTION_UNIT.get(page.resolutionunit)
    pixel_count, length = page.tags.valueof(tag_name, (0, 1))
    mpp = unit_um * length / pixel_count if unit_um and pixel_count else 0
    return mpp if MICROSCOPE_MPP_RANGE[0] <= mpp <= MICROSCOPE_MPP_RANGE[1] else None


def read_stated_unit(file: tifffile.TiffFile, ome_image: OmeImage | None) -> str | None:
    """Return the name of the unit of the pixel size, in formats that name it."""
    return ome_image.get_unit("X") if ome_image else (file.imagej_metadata or {}).get("unit")


def read_aperio_number(page: tifffile.TiffPage, key: str) -> float | None:
    """Return a field of an Aperio description. Some locales write a decimal comma."""
    match = re.search(rf"\|\s*{key} = ([-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?)", page.description)
    return float(match[1].replace(",", ".")) if match else None


def read_associated_name(page: tifffile.TiffPage) -> str | None:
    """Return the text, such as "label 387x463", by which a page's tags mark it as associated."""
    names = [
        str(page.tags.valueof("PageName", "")),
        *page.description[:200].splitlines()[:2],
        *_QPI_IMAGE_TYPE.findall(page.description if page.is_qpi else ""),
    ]
    return next(filter(is_associated_name, names), None)


def read_channel_colours(
    pages: list[tifffile.TiffPage], ome_image: OmeImage | None
) -> list[Colour | None]:
    """Return the stated colour of each channel: OME's, an ImageJ LUT's brightest, or QPTIFF's."""
    if ome_image:
        return ome_image.channel_colours
    file = pages[0].parent
    if file.is_qpi:
        matches = (_QPI_COLOUR.search(page.description) for page in pages)
        return [match and _scale_colour(*map(int, match.groups())) for match in matches]
    luts = (file.imagej_metadata or {}).get("LUTs")
    return [_scale_colour(*lut[:, -1].tolist()) for lut in luts] if isinstance(luts, list) else []


def _scale_colour(red: int, green: int, blue: int) -> Colour:
    return red / 255, green / 255, blue / 255
