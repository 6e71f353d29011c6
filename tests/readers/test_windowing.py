import nibabel
import numpy as np
import pytest
from scipy.ndimage import shift

from radiology_factories import (
    create_dataset,
    create_nifti,
    generate_voxels,
    read_grey_slices,
    read_warnings,
    save_dataset,
    write_series,
)

RADIUS = np.hypot(*np.ogrid[-48:48, -48:48])
OUTSIDE_FIELD = RADIUS > 47


def create_ct(air=-1024, air_noise=0):
    """Return a textured cylinder in air, in Hounsfield units."""
    noise = np.random.default_rng(0).normal(0, air_noise, (8, 96, 96))
    return np.where(RADIUS < 32, 4.0 * generate_voxels(noise.shape) - 100, air + noise).round()


def write_volume(path, values, dtype=np.int16, display_range=(0, 0)):
    image = create_nifti(values.astype(dtype))
    image.header["cal_min"], image.header["cal_max"] = display_range
    nibabel.save(image, path)
    return path


@pytest.mark.parametrize("fill_value", [-1500, -2000, -2048, -3024, -32768])
@pytest.mark.parametrize(("air", "air_noise"), [(-1024, 0), (-1000, 15), (0, 0)])
def test_a_fill_value_does_not_change_the_grey_levels(tmp_path, fill_value, air, air_noise):
    ct = create_ct(air, air_noise)
    reference = write_volume(tmp_path / "air.nii", ct)
    filled = write_volume(tmp_path / "filled.nii", np.where(OUTSIDE_FIELD, fill_value, ct))
    assert (
        np.abs(read_grey_slices(filled) - read_grey_slices(reference))[:, ~OUTSIDE_FIELD].max() <= 1
    )
    assert not read_grey_slices(filled)[:, OUTSIDE_FIELD].any()
    assert [str(fill_value) in warning for warning in read_warnings(filled)] == [True]
    assert not read_warnings(reference)


def test_two_fill_values_and_a_resampled_boundary_are_ignored(tmp_path):
    ct = create_ct()
    filled = np.where(OUTSIDE_FIELD, np.where(RADIUS > 56, -3024, -2048), ct)
    expected, actual = (
        read_grey_slices(
            write_volume(tmp_path / "a.nii", shift(v, (0, 0.4, 0.3), order=1, mode="nearest"), "f4")
        )
        for v in (ct, filled)
    )
    assert np.abs(actual - expected).max() <= 10


def test_a_display_range_that_starts_at_the_fill_value_starts_at_air(tmp_path):
    ct = create_ct()
    expected, actual = (
        read_grey_slices(
            write_volume(tmp_path / "a.nii", values, display_range=(values.min(), values.max()))
        )
        for values in (ct, np.where(OUTSIDE_FIELD, -3024, ct))
    )
    assert np.array_equal(actual, expected)


def test_a_lung_window_is_retained(tmp_path):
    filled = np.where(OUTSIDE_FIELD, -3024, create_ct())
    actual = read_grey_slices(write_volume(tmp_path / "a.nii", filled, display_range=(-1350, 150)))
    assert np.abs(actual - np.interp(filled, (-1350, 150), (0, 255))).max() <= 1


def test_undeclared_dicom_padding_does_not_change_the_grey_levels(tmp_path):
    ct = (create_ct()[0] + 1024).astype(np.int16)
    expected, actual = (
        read_grey_slices(
            save_dataset(
                tmp_path / "a.dcm",
                create_dataset(stored, WindowCenter=None, RescaleIntercept=-1024),
            )
        )
        for stored in (ct, np.where(OUTSIDE_FIELD, -2000, ct))
    )
    assert np.array_equal(actual, expected)


@pytest.mark.parametrize(("vr", "value"), [("SS", -500), ("US", 2**16 - 500)])
def test_the_padding_value_of_signed_samples_is_signed(tmp_path, vr, value):
    file = create_dataset(np.where(OUTSIDE_FIELD, -500, 9).astype(np.int16), WindowCenter=-500)
    file.add_new("PixelPaddingValue", vr, value)
    assert np.array_equal(
        read_grey_slices(save_dataset(tmp_path / "a.dcm", file))[0], 255 * ~OUTSIDE_FIELD
    )


@pytest.mark.parametrize("background", [0, -4096])
def test_signed_data_that_is_not_ct_keeps_its_low_values(tmp_path, background):
    phase = np.random.default_rng(0).uniform(-4096, 4096, (8, 96, 96))
    phase[:, RADIUS > 32] = background
    path = write_volume(tmp_path / "a.nii", phase)
    assert np.abs(read_grey_slices(path) - np.interp(phase, (-4096, 4096), (0, 255))).max() <= 2
    assert not read_warnings(path)


def test_the_background_of_an_inverted_radiograph_is_not_a_fill_value(tmp_path):
    stored = np.where(OUTSIDE_FIELD, 4000, 4 * generate_voxels((1, 96, 96))).astype(np.uint16)
    [path] = write_series(tmp_path, stored, photometric="MONOCHROME1", WindowCenter=None)
    assert read_grey_slices(path)[:, ~OUTSIDE_FIELD].min() > 180


def test_a_real_ct_is_the_same_with_and_without_fill(data):
    air, filled = (data.parent / f"failing-inputs/ct-{name}.nii.gz" for name in ("air", "filler"))
    is_measured = nibabel.as_closest_canonical(nibabel.load(filled)).get_fdata() > -3024
    assert np.array_equal(
        read_grey_slices(filled), read_grey_slices(air) * is_measured.T[:, ::-1, ::-1]
    )
