"""Generated slide files in the layouts that scanners and converters write."""

import cv2
import imagecodecs
import numpy as np
import tifffile
from pydicom import Dataset
from pydicom.uid import VLWholeSlideMicroscopyImageStorage, generate_uid

import factories
from slidekin import Slide
from slidekin.core.types import Tiling
from slidekin.tiling.tile_selection import compute_tile_size, select_tiles

LABEL = np.full((300, 800, 3), (255, 0, 0), np.uint8)


def read_pixels(path, scene=0, size_px=None):
    with Slide.open(path, scene) as slide:
        return slide.read_thumbnail(slide.bounds, size_px or max(slide.width, slide.height))


def read_metadata(path):
    """Return the slide, closed."""
    with Slide.open(path) as slide:
        return slide


def compute_difference(first, second):
    """Return the mean absolute difference of two images of one size. One may be grey."""
    first, second = np.asarray(first, int), np.asarray(second)
    assert first.shape[:2] == second.shape[:2]
    return np.abs(first - second).mean()


def select_tile_boxes(slide, mpp=None):
    mpp, tiling = mpp or slide.mpp, Tiling()
    tile_px = compute_tile_size(tiling, slide.width, slide.height, mpp, slide.kind)
    return select_tiles(slide, tiling, mpp, tile_px).boxes


def reduce_image(pixels, factor):
    size = -(-pixels.shape[1] // factor), -(-pixels.shape[0] // factor)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def pad_to_tiles(pixels, tile_px):
    padding = [(0, -length % tile_px) for length in pixels.shape[:2]]
    return np.pad(pixels, [*padding, (0, 0)], constant_values=factories.GLASS_LEVEL)


def iterate_tiles(pixels, tile_px, missing=()):
    """Yield tiles for tifffile, with None at each (row, column) of ``missing``."""
    for y in range(0, pixels.shape[0], tile_px):
        for x in range(0, pixels.shape[1], tile_px):
            is_missing = (y // tile_px, x // tile_px) in missing
            yield None if is_missing else pixels[y : y + tile_px, x : x + tile_px]


def write_sparse_page(file, pixels, missing, compression, **options):
    encode = {"jpeg": imagecodecs.jpeg8_encode, "zlib": imagecodecs.zlib_encode}[compression]
    tiles = (
        b"" if tile is None else encode(np.ascontiguousarray(tile))
        for tile in iterate_tiles(pad_to_tiles(pixels, 128), 128, missing)
    )
    options |= {"compression": compression, "photometric": "rgb"}
    file.write(tiles, shape=pixels.shape, dtype=pixels.dtype, tile=(128, 128), **options)


def write_ome_images(path, images, **options):
    """Write each (name, pixels, mpp) of ``images`` as an image of one OME-TIFF."""
    with tifffile.TiffWriter(path, ome=True) as file:
        for name, pixels, mpp in images:
            metadata = {"Name": name} if name else {}
            metadata |= {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp} if mpp else {}
            file.write(pixels, metadata=metadata, **options)
    return path


def write_ome_file_set(directory, images, suffix=".ome.tif", metadata_name=None):
    """Write one file for each channel of each (name, channels) of ``images``; return the paths.

    With ``metadata_name``, only that file holds the XML: a companion file or one of the TIFFs.
    """
    elements, planes = "", {}
    for index, (name, channels) in enumerate(images):
        count, height, width = channels.shape
        references = '<Channel SamplesPerPixel="1"/>' * count
        for channel, plane in enumerate(channels):
            file_name = f"s{index}_c{channel}{suffix}"
            planes[file_name] = plane
            references += (
                f'<TiffData FirstC="{channel}" IFD="0" PlaneCount="1">'
                f'<UUID FileName="{file_name}">urn:uuid:{file_name}</UUID></TiffData>'
            )
        elements += (
            f'<Image ID="Image:{index}" Name="{name}"><Pixels DimensionOrder="XYCZT" Type="uint8" '
            f'SizeX="{width}" SizeY="{height}" SizeC="{count}" SizeZ="1" SizeT="1">'
            f"{references}</Pixels></Image>"
        )

    def build_xml(name):
        has_metadata = metadata_name in (None, name)
        body = elements if has_metadata else f'<BinaryOnly MetadataFile="{metadata_name}"/>'
        namespace = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
        return f'<?xml version="1.0"?><OME xmlns="{namespace}" UUID="urn:uuid:{name}">{body}</OME>'

    for name, plane in planes.items():
        tifffile.imwrite(directory / name, plane, description=build_xml(name), metadata=None)
    if metadata_name and metadata_name not in planes:
        (directory / metadata_name).write_text(build_xml(metadata_name))
    return [directory / name for name in planes]


def get_aperio_options(offset_z=0):
    fields = f"AppMag = 20|MPP = 0.5|OffsetZ = {offset_z}"
    return {"description": f"Aperio Image Library v12\r\nscan|{fields}", "metadata": None}


def write_dicom_levels(directory, levels, frame_px, **fields):
    """Write a whole-slide series with one file for each (pixels, mpp) of ``levels``."""
    series = generate_uid()
    for index, (pixels, mpp) in enumerate(levels):
        file, measures, groups = Dataset(), Dataset(), Dataset()
        frames = np.array(list(iterate_tiles(pad_to_tiles(pixels, frame_px), frame_px)))
        file.set_pixel_data(frames if len(frames) > 1 else frames[0], "RGB", 8)
        file.SOPClassUID, file.SeriesInstanceUID = VLWholeSlideMicroscopyImageStorage, series
        file.ImageType = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]
        file.NumberOfFrames, file.DimensionOrganizationType = len(frames), "TILED_FULL"
        file.TotalPixelMatrixRows, file.TotalPixelMatrixColumns = pixels.shape[:2]
        if mpp:
            measures.PixelSpacing = [round(mpp / 1000, 6)] * 2
            groups.PixelMeasuresSequence = [measures]
            file.SharedFunctionalGroupsSequence = [groups]
        file.update(fields)
        file.save_as(directory / f"{index}.dcm", enforce_file_format=True)
    return directory / "0.dcm"
