"""Selection of the TIFF pages that make one scene: its channels, focal plane and levels."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from slidekin.core.errors import ReadError
from slidekin.readers import limits, tiff_metadata
from slidekin.readers.ome import Colour, OmeFileSet, OmeImage
from slidekin.readers.scenes import ImageInfo, is_associated_name, select_scans
from slidekin.readers.texture import count_textured_pixels
from slidekin.readers.tiff_levels import is_reduced_copy
from slidekin.readers.units import parse_length_unit

_UNLABELLED_AXES = "IQ"
_MAX_PHOTO_BYTES = 2**28


@dataclass(frozen=True, slots=True)
class Plane:
    """One pyramid level: a page for each channel, or one page that holds them all."""

    pages: list[Any]
    """``tifffile`` pages or frames."""

    @property
    def tags(self) -> tifffile.TiffPage:
        return self.pages[0].keyframe

    @property
    def size_px(self) -> tuple[int, int]:
        return self.tags.imagewidth, self.tags.imagelength

    @property
    def is_jpeg(self) -> bool:
        """Whether it is 8-bit colour JPEG or RGB JPEG 2000, which decode at a reduced scale."""
        tags = self.tags
        return (
            len(self.pages) == 1
            and tags.compression in (COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_RGB)
            and tags.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
            and tags.shaped[0] == 1
            and (tags.samplesperpixel, tags.bitspersample) == (3, 8)
        )

    @property
    def is_ycbcr_jpeg_2000(self) -> bool:
        return self.tags.compression == COMPRESSION.APERIO_JP2000_YCBC

    @property
    def is_plain_samples(self) -> bool:
        """Whether samples are RGB or intensities, upright, as opposed to a palette or inks."""
        tags = self.tags
        if not tags.is_tiled and tags.tags.valueof("Orientation", 1) != 1:
            return False
        direct = (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
        is_direct = tags.photometric in direct and tags.bitspersample >= 8
        return self.is_jpeg or self.is_ycbcr_jpeg_2000 or is_direct


@dataclass(frozen=True, slots=True)
class Layout:
    """One scene of a TIFF. ``planes`` are its levels, finest first.

    ``is_first_image`` is whether it is the image that a reader of plain pyramids would return.
    """

    planes: list[Plane]
    scene_count: int
    mpp: float | None
    mpp_y: float | None
    channel_colours: list[Colour | None]
    warnings: tuple[str, ...]
    is_first_image: bool


@dataclass(frozen=True, slots=True)
class _Image:
    """A pyramid. Each level is an array of pages, with one dimension for each of ``axes``."""

    name: str
    axes: str
    levels: list[np.ndarray]
    tags: tifffile.TiffPage
    ome_image: OmeImage | None = None

    @property
    def info(self) -> ImageInfo:
        name = tiff_metadata.read_associated_name(self.tags) or self.name
        mpp = tiff_metadata.read_pixel_size(self.tags, self.ome_image)[0]
        size_px = self.tags.imagewidth, self.tags.imagelength
        return ImageInfo(name, *size_px, mpp, len(self.levels) > 1, self.tags.is_tiled)

    def measure_texture(self) -> float:
        """Return the number of textured pixels in the first channel of the plane that is read."""
        page = _select_plane(self.levels[0], self.axes).pages[0]
        # A missing page is reported once its image is selected. No photo is past the size limit.
        if page is None or page.nbytes > _MAX_PHOTO_BYTES:
            return math.inf
        samples = page.asarray().reshape(self.tags.shaped)
        return count_textured_pixels(samples[0, len(samples[0]) // 2, :, :, 0])


def read_layout(
    file: tifffile.TiffFile, path: Path, file_set: OmeFileSet | None, scene: int
) -> Layout:
    images = [_read_aperio_image(file)] if _is_aperio(file) else _read_images(file, file_set)
    if not images:
        raise ReadError(path, "it holds no image; it may be truncated")
    infos = [image.info for image in images]
    scans = select_scans(infos, lambda index: images[index].measure_texture())
    if not scans:
        raise ReadError(path, "it holds only label, macro or overview images, which are never read")
    limits.validate_scene(path, scene, len(scans))
    image = images[scans[scene]]
    planes = [_select_plane(level, image.axes) for level in image.levels]
    _validate_pages(planes, path, image.ome_image)
    warnings = list(_describe_skipped_planes(image))
    if scene == 0:
        warnings += [
            f"an image of {info.width} x {info.height} px may be a label or an overview, and was "
            "not read; if it is a scan, export it to a file of its own"
            for index, info in enumerate(infos)
            if index not in scans and not is_associated_name(info.name)
        ]
    mpp, mpp_y = tiff_metadata.read_pixel_size(image.tags, image.ome_image)
    unit = tiff_metadata.read_stated_unit(file, image.ome_image)
    if mpp is None and unit and not parse_length_unit(str(unit)):
        warnings.append(f"the unit of its pixel size, {unit!r}, is not a known length")
    if file_set and not file_set.images and file_set.metadata_file:
        warnings.append(f"its metadata file {file_set.metadata_file.name} is missing")
    is_stack = any(size > 1 for size in image.levels[0].shape) or image.tags.imagedepth > 1
    return Layout(
        planes,
        len(scans),
        mpp,
        mpp_y,
        tiff_metadata.read_channel_colours(planes[0].pages, image.ome_image),
        tuple(warnings),
        is_first_image=planes[0].pages[0].offset == file.pages.first.offset and not is_stack,
    )


def _is_aperio(file: tifffile.TiffFile) -> bool:
    return file.is_svs and not file.is_ome and file.pages.first.is_tiled


def _read_aperio_image(file: tifffile.TiffFile) -> _Image:
    """Group an SVS's tiled pages by size, whether it is stored by level or by focal plane."""
    pages_by_size: dict[tuple[int, int], list[Any]] = defaultdict(list)
    for page in (page.aspage() for page in file.pages):
        if page.is_tiled and page.subfiletype != 9 and not tiff_metadata.read_associated_name(page):
            pages_by_size[page.imagewidth, page.imagelength].append(page)
    stacks = [
        sorted(pages, key=lambda page: tiff_metadata.read_aperio_number(page, "OffsetZ") or 0)
        for _, pages in sorted(pages_by_size.items(), reverse=True)
    ]
    # A level that lacks some focal planes may lack the middle one.
    levels = [_to_array(pages, (len(pages),)) for pages in stacks if len(pages) == len(stacks[0])]
    return _Image("", "Z", levels, stacks[0][0])


def _read_images(file: tifffile.TiffFile, file_set: OmeFileSet | None) -> list[_Image]:
    """Return the file's images, without masks and without reduced copies of other images."""
    ome_images = iter(file_set.images if file_set else ())
    images: list[_Image] = []
    for series, *reduced in _list_pyramids(file):
        # tifffile keeps the order of the XML, but leaves out images that have no planes.
        ome_image = next((image for image in ome_images if _is_described_by(series, image)), None)
        levels = [_arrange_pages(level) for level in (series, *reduced)]
        levels = [level for level in levels if level.shape == levels[0].shape]
        axes = series.axes[: levels[0].ndim]
        image = _Image(series.name or "", axes, levels, series.keyframe, ome_image)
        images += _split_positions(image)
    return images


def _list_pyramids(file: tifffile.TiffFile) -> list[list[Any]]:
    """Return each image's ``tifffile`` series, finest first.

    For a plain TIFF, tifffile groups pages by size alone: it can take another image for a level,
    and it leaves out levels at irregular factors.
    """
    if not file.series or file.series[0].kind not in ("generic", "shaped"):
        return [list(series.levels) for series in file.series]
    pyramids = []
    for series in file.series:
        levels = [series]
        pyramids.append(levels)
        for level in series.levels[1:]:
            if is_reduced_copy(level.keyframe, levels[-1].keyframe):
                levels.append(level)
            else:
                pyramids.append([level])
    pages = [levels[0].keyframe for levels in pyramids]
    return [
        levels
        for levels, page in zip(pyramids, pages, strict=True)
        if not page.is_mask and not any(is_reduced_copy(page, other) for other in pages)
    ]


def _is_described_by(series: Any, image: OmeImage) -> bool:
    size_px = series.keyframe.imagewidth, series.keyframe.imagelength
    return image.size_px == size_px and (image.name in ("", series.name) or series.kind != "ome")


def _arrange_pages(series: Any) -> np.ndarray:
    shape = series.shape[: max(0, len(series.shape) - len(series.keyframe.shape))]
    page_count = math.prod(shape)
    if page_count == len(series):
        return _to_array(list(series), shape)
    first = series[0]
    if series.dataoffset is None:
        return _to_array([first], ())
    if series.dataoffset + series.nbytes > first.parent.filehandle.size:
        return _to_array([None], ())
    # ImageJ lists only the first page of a stack past 4 GB; the others follow it directly.
    frames = [
        tifffile.TiffFrame(
            first.parent,
            first.index,
            keyframe=first.keyframe,
            dataoffsets=tuple(offset + index * first.nbytes for offset in first.dataoffsets),
            databytecounts=first.databytecounts,
        )
        for index in range(1, page_count)
    ]
    return _to_array([first, *frames], shape)


def _to_array(pages: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(pages, object, len(pages)).reshape(shape)


def _split_positions(image: _Image) -> list[_Image]:
    """Return one image for each stage position, or for each page of a series of tiled RGB scans."""
    is_scan = image.tags.is_tiled and image.tags.samplesperpixel >= 3
    position_axes = "R" + (_UNLABELLED_AXES if is_scan else "")
    axis = next((i for i, name in enumerate(image.axes) if name in position_axes), None)
    if axis is None:
        return [image]
    axes = image.axes[:axis] + image.axes[axis + 1 :]
    positions = []
    for index in range(image.levels[0].shape[axis]):
        levels = [level.take([index], axis).squeeze(axis) for level in image.levels]
        page = levels[0].flat[0]
        tags = page.keyframe if page else image.tags
        positions.append(replace(image, axes=axes, levels=levels, tags=tags))
    return positions


def _select_plane(level: np.ndarray, axes: str) -> Plane:
    """Return the pages of every channel, at the middle depth and the first of any other axis."""
    indices = [
        range(size) if axis == "C" else [size // 2 if axis == "Z" else 0]
        for axis, size in zip(axes, level.shape, strict=True)
    ]
    return Plane(list((level[np.ix_(*indices)] if indices else level).flat))


def _describe_skipped_planes(image: _Image) -> Iterator[str]:
    sizes = [*zip(image.axes, image.levels[0].shape, strict=True), ("Z", image.tags.imagedepth)]
    for axis, size in sizes:
        if size == 1:
            continue
        if axis == "Z":
            yield f"only the middle one of its {size} focal planes was read"
        elif axis != "C" or image.tags.photometric == PHOTOMETRIC.RGB:
            noun = {"T": "time points", "C": "RGB channels"}.get(axis, "pages")
            yield f"only the first of its {size} {noun} was read"


def _validate_pages(planes: list[Plane], path: Path, ome_image: OmeImage | None) -> None:
    for page in (page for plane in planes for page in plane.pages):
        if page is None:
            files = dict.fromkeys(ome_image.files if ome_image else ())
            names = ", ".join(file.name for file in files if not file.is_file())
            raise ReadError(path, "some of its planes are missing" + (names and f": {names}"))
        ends = np.add(page.dataoffsets, page.databytecounts)
        if not len(ends) or ends.max() > page.parent.filehandle.size:
            raise ReadError(path, "the file is truncated")
