import numpy as np
import pytest
from skimage.feature import graycomatrix

from radiology_factories import (
    create_dataset,
    generate_voxels,
    save_dataset,
    write_nifti,
    write_series,
)
from slidekin import Archive, ReadError, Region, Slide
from slidekin.encoders.registry import load_encoder
from slidekin.encoders.volumes import glcm, riesz
from slidekin.encoders.volumes.voxels import VoxelBlockExtractor

BLOCK = generate_voxels((16, 64, 64), blur=1).astype(np.uint8)


def extract_block(path, slice_index, region=(0, 0, 64, 64)):
    with Slide.open(path) as slide:
        box = Region(*region)._replace(y=region[1] + slice_index * slide.slice_height)
        return VoxelBlockExtractor()(slide, box, box.width).astype(int)


def test_riesz_energies_match_filtering_the_mirrored_block():
    mirrored = np.pad(BLOCK.astype(float), [(0, length) for length in BLOCK.shape], "symmetric")
    spectrum = np.fft.fftn(mirrored)
    w = np.meshgrid(*(2 * np.pi * np.fft.fftfreq(n) for n in mirrored.shape), indexing="ij")
    radius = np.sqrt(sum(axis**2 for axis in w)).clip(1e-9)
    band = np.where(
        np.abs(np.log2(2 * radius / np.pi)) < 1, np.cos(np.pi / 2 * np.log2(2 * radius / np.pi)), 0
    )
    actual = np.expm1(riesz.Riesz3d().encode_tile(BLOCK)[:-1]).reshape(riesz.SCALES, -1)
    for index, (a, b) in enumerate(riesz.AXES):
        gain = band * np.sqrt(1 if a == b else 2) * w[a] * w[b] / radius**2
        assert actual[1, index] == pytest.approx(np.fft.ifftn(spectrum * gain).real.std(), rel=1e-3)


def test_co_occurrence_counts_every_pair_of_voxels():
    levels = BLOCK // 8
    flat = sum(graycomatrix(plane, [1], [0], 32, symmetric=True)[..., 0, 0] for plane in levels)
    assert np.allclose(glcm.compute_cooccurrence(levels, 0, 0, 1), flat / flat.sum())
    counts = np.zeros((32, 32))
    np.add.at(counts, (levels[:-2, 2:, :-2], levels[2:, :-2, 2:]), 1)
    assert np.allclose(
        glcm.compute_cooccurrence(levels, 2, -2, 2), (counts + counts.T) / counts.sum() / 2
    )
    assert len(glcm.DIRECTIONS) == 13


@pytest.mark.parametrize("name", ["riesz3d", "glcm3d"])
def test_shuffling_slices_changes_the_features(name):
    original, resampled = (
        generate_voxels((32, 64, 64), blur=1).astype(np.uint8).reshape(2, 16, 64, 64)
    )
    shuffled = np.random.default_rng(0).permutation(original)
    original_row, shuffled_row, resampled_row = load_encoder(name).encode(
        np.array([original, shuffled, resampled])
    )
    assert (
        np.abs(original_row - shuffled_row).sum() > 2 * np.abs(original_row - resampled_row).sum()
    )


def test_block_interpolates_by_slice_position(tmp_path):
    volume = generate_voxels((41, 64, 64), blur=4)
    even = extract_block(write_nifti(tmp_path / "a.nii", volume), 20)
    assert np.abs(even - (volume[12:28] + volume[13:29]) / 2).max() <= 1
    depths = [0, 4, 8, 10, 12, 13, 16, 18, 20, 23, 24, 26, 29, 40]
    uneven = extract_block(write_series(tmp_path / "uneven", volume[depths], depths)[0], 8)
    assert np.abs(uneven - even).mean() < 1.5


def test_gantry_tilt_does_not_shear_a_block(tmp_path):
    volume = generate_voxels((21, 128, 64), blur=3)
    for z, plane in enumerate(volume):
        geometry = {
            "ImagePositionPatient": [0, z, z],
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        }
        file = create_dataset(
            plane[z:][:100], SeriesInstanceUID="1.2", PixelSpacing=[1, 1], **geometry
        )
        path = save_dataset(tmp_path / f"tilted/{z}.dcm", file)
    untilted = extract_block(write_nifti(tmp_path / "a.nii", volume), 10, (0, 30, 64, 64))
    assert np.array_equal(extract_block(path, 10, (0, 20, 64, 64)), untilted)


def test_cine_loop_and_2d_image_are_rejected(tmp_path):
    loop = save_dataset(
        tmp_path / "loop.dcm", create_dataset(generate_voxels((4, 64, 64)), FrameTime=33)
    )
    with pytest.raises(ReadError, match="not a volume"):
        extract_block(loop, 1)
    with pytest.raises(ReadError, match="not a volume"):
        VoxelBlockExtractor()(Slide.from_pixels(BLOCK[0]), Region(0, 0, 64, 64), 64)


def test_archive_retrieves_3d_textures_and_reports_a_2d_image(tmp_path):
    blurs = {"fine": 1, "coarse": 3, "threads": (6, 1, 1)}
    for name, blur in blurs.items():
        write_nifti(tmp_path / f"{name}.nii", generate_voxels((12, 64, 64), blur=blur))
    save_dataset(tmp_path / "flat.dcm", create_dataset(BLOCK[0]))
    archive = Archive.create(tmp_path / ".archive", ["riesz3d", "glcm3d"], tile_px=32)
    result = archive.add(tmp_path)
    assert result.tiles == 3 * 12 * 4
    assert ["not a volume" in failure.error for failure in result.failed] == [True]
    for name, blur in blurs.items():
        query = write_nifti(tmp_path / "query.nii", generate_voxels((12, 64, 64), 1, blur))
        for encoder in ("riesz3d", "glcm3d"):
            hits = archive.search(query, (8, 8, 32, 32), slice=6, encoder=encoder)
            assert hits[0].source == f"{name}.nii"
