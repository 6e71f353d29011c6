"""Factories for test images and files, derived from scikit-image's stained colon."""

from functools import cache
from io import BytesIO

import cv2
import numpy as np
import tifffile
from PIL import Image, ImageCms
from pydicom import Dataset
from pydicom.uid import VLWholeSlideMicroscopyImageStorage, generate_uid
from skimage import color, data

GLASS_LEVEL = 242


@cache
def _separate_stains():
    return color.rgb2hed(data.immunohistochemistry()).astype(np.float32)


def generate_tissue(width, height, seed=0):
    """Return non-repeating tissue from edge to edge. ``seed`` sets the stain and the texture."""
    random = np.random.default_rng(seed)
    angle, zoom = random.uniform(0, np.pi), random.uniform(0.6, 1.3)
    y, x = np.mgrid[:height, :width].astype(np.float32)
    coarse = random.normal(0, 25, (2, height // 200 + 2, width // 200 + 2)).astype(np.float32)
    dx, dy = (cv2.resize(field, (width, height), interpolation=cv2.INTER_CUBIC) for field in coarse)
    source_x = (zoom * (x * np.cos(angle) - y * np.sin(angle)) + dx).astype(np.float32)
    source_y = (zoom * (x * np.sin(angle) + y * np.cos(angle)) + dy).astype(np.float32)
    haematoxylin, _, dab = _separate_stains().transpose(2, 0, 1)
    eosin_fraction = random.uniform(0.2, 1)
    stains = [
        haematoxylin * random.uniform(1, 1.8),
        dab * eosin_fraction + 0.01,
        dab * (1 - eosin_fraction),
    ]
    restained = (255 * color.hed2rgb(np.dstack(stains))).astype(np.uint8)
    return cv2.remap(restained, source_x, source_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def compose_on_glass(width, height, fragments):
    """Return a glass background with ``fragments``, a dict of {(x, y): pixels}, drawn on it."""
    image = np.full((height, width, 3), GLASS_LEVEL, np.uint8)
    for (x, y), pixels in fragments.items():
        image[y : y + pixels.shape[0], x : x + pixels.shape[1]] = pixels
    return image


def write_slide(path, pixels, mpp=None, downsamples=(4,), compression="jpeg", **tags):
    """Write a tiled pyramid that OpenSlide opens. ``tags`` apply to the first level."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if mpp:
        tags |= {"resolution": (1e4 / mpp, 1e4 / mpp), "resolutionunit": "CENTIMETER"}
    layout = {"tile": (256, 256), "compression": compression, "metadata": None}
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, **layout | tags)
        for downsample in downsamples:
            size = round(pixels.shape[1] / downsample), round(pixels.shape[0] / downsample)
            file.write(
                cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), subfiletype=1, **layout
            )
    return path


def create_bgr_profile():
    """Return an ICC profile that maps pixels stored as BGR to their sRGB colours."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"#XYZ").replace(b"bXYZ", b"rXYZ").replace(b"#XYZ", b"bXYZ")


def write_dicom_slide(paths, pixels, patient):
    """Write a whole-slide series at 0.5 µm/px in three files: a red label and two levels."""
    series, label = generate_uid(), np.full((256, 256, 3), (255, 0, 0), np.uint8)
    images = [("LABEL", label, 1), ("VOLUME", pixels, 1), ("VOLUME", pixels[::2, ::2], 2)]
    for path, (kind, image, downsample) in zip(paths, images, strict=True):
        rows, columns = image.shape[:2]
        frames = image.reshape(rows // 256, 256, columns // 256, 256, 3).swapaxes(1, 2)
        file, measures, groups = Dataset(), Dataset(), Dataset()
        file.set_pixel_data(frames.reshape(-1, 256, 256, 3), "RGB", 8)
        file.SOPClassUID, file.SeriesInstanceUID = VLWholeSlideMicroscopyImageStorage, series
        file.ImageType = ["ORIGINAL", "PRIMARY", kind, "NONE"]
        file.PatientName, file.DimensionOrganizationType = patient, "TILED_FULL"
        file.TotalPixelMatrixRows, file.TotalPixelMatrixColumns = rows, columns
        measures.PixelSpacing = [0.0005 * downsample] * 2
        groups.PixelMeasuresSequence, file.SharedFunctionalGroupsSequence = [measures], [groups]
        path.parent.mkdir(parents=True, exist_ok=True)
        file.save_as(path, enforce_file_format=True)


def decode_image(content):
    """Decode the ``content`` of an image file to RGB."""
    return np.asarray(Image.open(BytesIO(content)).convert("RGB"))


def write_patch(path, seed):
    """Write a small image whose pixels depend on ``seed``. All such files have the same size."""
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    pixels = random.integers(0, 100, (24, 24, 3)) + random.integers(0, 150, 3)
    Image.fromarray(pixels.astype(np.uint8)).save(path, "BMP")
    return path


def write_scenes(path, scans):
    """Write an OME-TIFF at 1 µm/px with one scene for each of ``scans``."""
    with tifffile.TiffWriter(path, ome=True) as file:
        for pixels in scans:
            file.write(pixels, tile=(256, 256), metadata={"PhysicalSizeX": 1, "PhysicalSizeY": 1})
    return path
