import gc
import tracemalloc
from itertools import permutations, product
from pathlib import Path

import nibabel
import numpy as np
import pytest

from radiology_factories import (
    create_nifti,
    generate_voxels,
    read_grey_slices,
    read_rgb_slices,
    read_warnings,
    write_nifti,
)
from slidekin import ReadError, Slide

VOLUME = generate_voxels()


def test_every_order_of_storage_shows_the_same_axial_slices(tmp_path):
    for axes, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        reoriented = create_nifti(VOLUME).as_reoriented(np.column_stack([axes, signs]))
        nibabel.save(reoriented, tmp_path / "a.nii")
        assert np.array_equal(read_grey_slices(tmp_path / "a.nii"), VOLUME), (axes, signs)


def test_a_real_brain_has_its_front_up_and_its_right_on_the_left(data):
    path = data / "radiology-files/nifti/MR_Gd.nii.gz"
    right_front_top = nibabel.as_closest_canonical(nibabel.load(path)).get_fdata()
    expected = (right_front_top.T[:, ::-1, ::-1] * 0.255).clip(0, 255)
    assert np.abs(read_grey_slices(path) - expected).max() <= 1


def test_thick_slices_are_displayed_in_the_plane_of_their_acquisition(tmp_path):
    sagittal = read_grey_slices(write_nifti(tmp_path / "a.nii", VOLUME, (5, 1, 1)))
    assert np.array_equal(sagittal, VOLUME[::-1].transpose(2, 0, 1))


def test_spacing_is_read_in_its_own_unit(tmp_path):
    image = create_nifti(VOLUME, (0.002, 0.001, 0.002))
    image.header.set_xyzt_units("meter")
    nibabel.save(image, tmp_path / "a.nii")
    with Slide.open(tmp_path / "a.nii") as slide:
        assert (slide.width, slide.slice_height, round(slide.mpp)) == (64, 40, 1000)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("image_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("extra_shape", [(1,), (4,), (3, 1), (2, 2)])
def test_every_volume_is_a_scene(tmp_path, name, image_class, extra_shape):
    count = int(np.prod(extra_shape))
    volumes = np.array(
        [0 * VOLUME, *(generate_voxels(seed=seed) for seed in range(1, count))], np.float32
    )
    image = create_nifti(volumes.reshape(*extra_shape, *VOLUME.shape))
    image.set_data_dtype(np.int16)
    nibabel.save(image_class.from_image(image), tmp_path / name)
    for scene in reversed(range(count)):
        assert np.array_equal(read_grey_slices(tmp_path / name, scene), volumes[scene])
    with Slide.open(tmp_path / name) as slide:
        assert (slide.scene_count, slide.warnings) == (count, ())
    with pytest.raises(ReadError, match=f"scene must be from 0 to {count - 1}"):
        Slide.open(tmp_path / name, count)


def test_real_volumes_agree_with_nibabel(data):
    path = data / "radiology-files/nifti/pcasl.nii.gz"
    volumes = nibabel.as_closest_canonical(nibabel.load(path)).get_fdata().T[..., ::-1, ::-1]
    for scene, volume in enumerate(volumes):
        assert np.corrcoef(read_grey_slices(path, scene).ravel(), volume.ravel())[0, 1] > 0.999


def count_bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.skipif(not Path("/proc/self/io").is_file(), reason="needs Linux's I/O counters")
def test_reading_all_volumes_of_a_gzip_file_takes_linear_work(tmp_path):
    def measure_bytes_per_volume(count):
        volumes = np.random.default_rng(count).integers(256, size=(count, 8, 128, 128), dtype="u1")
        path = write_nifti(tmp_path / f"{count}.nii.gz", volumes)
        before = count_bytes_read()
        for scene in range(count):
            assert np.array_equal(read_grey_slices(path, scene), volumes[scene])
        return (count_bytes_read() - before) / count

    read_grey_slices(write_nifti(tmp_path / "warm-up.nii.gz", VOLUME))
    assert measure_bytes_per_volume(200) < 1.5 * measure_bytes_per_volume(50)


def test_an_overwritten_file_is_not_read_through_its_old_gzip_index(tmp_path):
    for seed in range(2):
        volumes = np.array([VOLUME, generate_voxels(seed=seed + 1)])
        assert np.array_equal(
            read_grey_slices(write_nifti(tmp_path / "a.nii.gz", volumes), 1), volumes[1]
        )


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_a_truncated_series_fails_only_for_its_missing_volumes(tmp_path, name):
    volumes = np.array([generate_voxels(seed=seed) for seed in range(4)])
    path = write_nifti(tmp_path / name, volumes)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 5 // 8])
    assert np.array_equal(read_grey_slices(path, 0), volumes[0])
    for scene in (2, 3):
        with pytest.raises(ReadError, match=name):
            read_grey_slices(path, scene)


@pytest.mark.parametrize(
    ("shape", "message"), [((10_001, 1, 2, 2), "past the limit"), ((512, 1, 1, 1), "signals")]
)
def test_spectra_and_too_many_volumes_are_refused(tmp_path, shape, message):
    with pytest.raises(ReadError, match=message):
        Slide.open(write_nifti(tmp_path / "a.nii", np.ones(shape, np.uint8)))


def test_a_missing_unit_or_orientation_and_complex_values_are_reported(tmp_path):
    nibabel.save(nibabel.Nifti1Image(VOLUME.T.astype(np.complex64), None), tmp_path / "a.nii")
    phrases = "millimetres are assumed", "no qform or sform", "magnitude"
    warnings = read_warnings(tmp_path / "a.nii")
    assert all(phrase in warning for phrase, warning in zip(phrases, warnings, strict=True))


def test_the_estimated_window_ignores_nan_and_an_outlier(tmp_path):
    values = VOLUME * np.float32(1e-4)
    values[0, 0, :2] = np.nan, 1e6
    image = create_nifti(values)
    image.header["cal_max"] = 0
    nibabel.save(image, tmp_path / "a.nii")
    displayed = read_grey_slices(tmp_path / "a.nii")[1:]
    assert np.ptp(displayed) > 240
    assert np.corrcoef(displayed.ravel(), VOLUME[1:].ravel())[0, 1] > 0.999


def test_colour_voxels_keep_their_colour(tmp_path):
    colours = np.zeros(VOLUME.shape, [("R", "u1"), ("G", "u1"), ("B", "u1")])
    colours["G"] = VOLUME
    displayed = read_rgb_slices(write_nifti(tmp_path / "a.nii", colours))
    assert np.array_equal(displayed[..., 1], VOLUME)
    assert not displayed[..., ::2].any()


def test_a_tall_volume_is_read_a_slice_at_a_time(tmp_path):
    path = write_nifti(tmp_path / "a.nii.gz", np.ones((2100, 512, 32), np.uint8))
    tracemalloc.start()
    with Slide.open(path) as slide:
        assert slide.height > 10**6
        assert slide.read_thumbnail(slide.get_slice_bounds(2099), 512).min() == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2100 * 512 * 32 / 2


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="counts Linux's descriptors")
def test_close_releases_the_file_descriptor(tmp_path):
    path = write_nifti(tmp_path / "a.nii.gz", VOLUME)
    gc.collect()
    before = len(list(Path("/proc/self/fd").iterdir()))
    read_grey_slices(path)
    assert len(list(Path("/proc/self/fd").iterdir())) <= before


@pytest.mark.parametrize(
    ("name", "byte_count"), [("a.nii", 5000), ("a.nii.gz", 3000), ("a.nii", 100)]
)
def test_a_truncation_error_names_the_file(tmp_path, name, byte_count):
    path = write_nifti(tmp_path / name, VOLUME)
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(ReadError, match=name):
        read_grey_slices(path)
