"""Small real DICOM and NIfTI files for tests."""

import nibabel
import numpy as np
from pydicom import Dataset, uid
from scipy.ndimage import gaussian_filter

from slidekin import Slide

AXIAL = (1, 0, 0, 0, 1, 0)
PATIENT_NAME = "Quenneville^Zelda"


def generate_voxels(shape=(6, 40, 32), seed=0, blur=1.5):
    """Return smooth noise from 0 to 255, shaped (slices, rows, columns)."""
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=shape), blur)
    return np.interp(noise, (noise.min(), noise.max()), (0, 255)).round().astype(np.uint16)


def create_dataset(pixels, photometric="MONOCHROME2", bits=None, **attributes):
    """Return a CT image whose window is the identity on 0-255. None omits an attribute."""
    file = Dataset()
    file.set_pixel_data(np.ascontiguousarray(pixels), photometric, bits or 8 * pixels.itemsize)
    defaults = {
        "SOPClassUID": uid.CTImageStorage,
        "Modality": "CT",
        "SeriesInstanceUID": uid.generate_uid(),
        "PatientName": PATIENT_NAME,
        "PatientID": PATIENT_NAME,
        "WindowCenter": 128,
        "WindowWidth": 256,
    }
    file.update(
        {name: value for name, value in (defaults | attributes).items() if value is not None}
    )
    return file


def create_sequence(**attributes):
    """Return a DICOM sequence of one item."""
    item = Dataset()
    item.update(attributes)
    return [item]


def save_dataset(path, file):
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def write_series(directory, volume, depths=None, name="{}.dcm", directions=AXIAL, **attributes):
    """Write a file for each slice. Neither the names nor the instance numbers are in order."""
    attributes = {"SeriesInstanceUID": uid.generate_uid(), "PixelSpacing": [1, 1]} | attributes
    normal, paths = np.abs(np.cross(directions[:3], directions[3:])), []
    instance_numbers = np.random.default_rng(1).permutation(len(volume)).tolist()
    for pixels, depth, instance_number in zip(
        volume, depths or range(len(volume)), instance_numbers, strict=True
    ):
        position = {
            "ImagePositionPatient": (depth * normal).tolist(),
            "ImageOrientationPatient": list(directions),
            "InstanceNumber": instance_number,
        }
        paths.append(
            save_dataset(
                directory / name.format(instance_number),
                create_dataset(pixels, **position | attributes),
            )
        )
    return paths


def create_nifti(volume, spacing_mm=(1, 1, 1)):
    """Return an image that displays as ``volume``, with a window of 0-255. Spacing is (x, y, z)."""
    image = nibabel.Nifti1Image(volume.T, np.diag([*np.multiply(spacing_mm, (-1, -1, 1)), 1]))
    image.header["cal_max"] = 255
    image.header.set_xyzt_units("mm")
    return image


def write_nifti(path, volume, spacing_mm=(1, 1, 1)):
    nibabel.save(create_nifti(volume, spacing_mm), path)
    return path


def read_rgb_slices(path, scene=0):
    """Return all slices, shaped (slices, rows, columns, 3)."""
    with Slide.open(path, scene) as slide:
        pixels = slide.read(slide.bounds, slide.width, slide.height)
    return pixels.reshape(slide.slices, slide.slice_height, slide.width, 3)


def read_grey_slices(path, scene=0):
    return read_rgb_slices(path, scene)[..., 0].astype(int)


def read_warnings(path):
    with Slide.open(path) as slide:
        slide.read_thumbnail(slide.get_slice_bounds(0), 32)
        return slide.warnings
