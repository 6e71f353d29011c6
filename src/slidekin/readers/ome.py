"""The OME-XML of a TIFF: its images, and the files that hold their planes."""

import os
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import tifffile

from slidekin.readers.scenes import ImageInfo, is_associated_name, select_scans
from slidekin.readers.units import parse_length_unit

type Colour = tuple[float, float, float]
"""Red, green and blue, from 0 to 1."""


@dataclass(frozen=True, slots=True)
class OmeImage:
    """An ``Image`` element. ``files`` hold its planes, in the order of the XML."""

    element: Element
    pixels: Element
    files: tuple[Path, ...]

    @property
    def name(self) -> str:
        return self.element.get("Name", "")

    @property
    def size_px(self) -> tuple[int, int]:
        return int(self.pixels.get("SizeX", 0)), int(self.pixels.get("SizeY", 0))

    @property
    def channel_colours(self) -> list[Colour | None]:
        """The ``Color`` of each channel, which is RGBA packed into a signed 32-bit integer."""
        values = (channel.get("Color") for channel in self.pixels.iterfind("{*}Channel"))
        return [_unpack_colour(int(value)) if value else None for value in values]

    def get_unit(self, axis: str) -> str:
        return self.pixels.get(f"PhysicalSize{axis}Unit", "µm")

    def get_mpp(self, axis: str) -> float | None:
        """Return the pixel size along ``axis``, "X" or "Y", in microns."""
        size = float(self.pixels.get(f"PhysicalSize{axis}") or 0)
        unit_um = parse_length_unit(self.get_unit(axis))
        return size * unit_um if unit_um and size > 0 else None


@dataclass(frozen=True, slots=True)
class OmeFileSet:
    """The images that share files with one TIFF.

    ``xml`` describes only those images, or is None if the TIFF's own XML does so.
    ``metadata_file`` is the file that holds the XML, if the TIFF is ``BinaryOnly``.
    """

    images: list[OmeImage]
    xml: str | None = None
    metadata_file: Path | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        """The files of the scans, then those of associated images."""
        images = sorted(self.images, key=lambda image: is_associated_name(image.name))
        return tuple(dict.fromkeys(file for image in images for file in image.files))


def read_file_set(file: tifffile.TiffFile) -> OmeFileSet | None:
    """Return the file set of an OME-TIFF, or None for another TIFF.

    The set has no images if its metadata file is missing.
    """
    if not file.ome_metadata:
        return None
    path = Path(file.filehandle.path)
    root = ElementTree.fromstring(file.ome_metadata)
    uuid, metadata_file = root.get("UUID"), None
    if (binary_only := root.find("{*}BinaryOnly")) is not None:
        metadata_file = path.parent / binary_only.get("MetadataFile", "")
        if not metadata_file.is_file():
            return OmeFileSet([], None, metadata_file)
        root = _read_metadata_file(metadata_file)
    is_single_file = len({reference.text for reference in root.iterfind(".//{*}UUID")}) <= 1

    def resolve_file(reference: Element) -> Path:
        # A renamed file keeps its UUID, while the XML keeps its old name.
        if is_single_file or (reference.text or "").strip() == uuid:
            return path
        return Path(os.path.normpath(path.parent / reference.get("FileName", path.name)))

    images = [
        OmeImage(element, pixels, tuple(map(resolve_file, pixels.iterfind("*/{*}UUID"))) or (path,))
        for element in root.iterfind("{*}Image")
        for pixels in element.iterfind("{*}Pixels")
    ]
    connected = _select_connected_images(images, path)
    if len(connected) == len(images) and metadata_file is None:
        return OmeFileSet(images)
    retained = {image.element for image in connected}
    root[:] = [child for child in root if child in retained or not child.tag.endswith("Image")]
    root.attrib = {"UUID": uuid} if uuid else {}
    return OmeFileSet(connected, ElementTree.tostring(root, "unicode"), metadata_file)


def _read_metadata_file(path: Path) -> Element:
    if path.suffix.lower() in (".ome", ".xml"):
        return ElementTree.parse(path).getroot()
    with tifffile.TiffFile(path) as file:
        return ElementTree.fromstring(file.pages.first.description)


def _select_connected_images(images: list[OmeImage], path: Path) -> list[OmeImage]:
    """Return the images that are linked to ``path`` through shared files.

    An associated image in a file of its own is linked to the first scan, so that it is never
    opened as the only image of a set.
    """
    file_groups = [set(image.files) for image in images]
    scans = select_scans(
        [ImageInfo(image.name, *image.size_px, image.get_mpp("X"), True) for image in images]
    )
    scan_files = {file for index in scans for file in file_groups[index]}
    for group in file_groups:
        if scans and not group & scan_files:
            group.add(images[scans[0]].files[0])
    files, previous_count = {path}, 0
    while len(files) > previous_count:
        previous_count = len(files)
        files = files.union(*(group for group in file_groups if group & files))
    connected = [image for image, group in zip(images, file_groups, strict=True) if group & files]
    return connected or images


def _unpack_colour(rgba: int) -> Colour:
    red, green, blue, _ = (rgba % 2**32).to_bytes(4)
    return red / 255, green / 255, blue / 255
