import cv2
import numpy as np
import pytest
from kymatio.scattering2d.frontend.numpy_frontend import ScatteringNumPy2D
from scipy.spatial.distance import cdist
from skimage.feature import local_binary_pattern

import factories
from slidekin.encoders.registry import load_encoder
from slidekin.encoders.words import lbp, scattering, surf

LOCAL = ["sift", "surf", "local_lbp", "local_scattering"]
TILES = np.stack([factories.generate_tissue(128, 128, seed) for seed in range(3)])
GREY = cv2.cvtColor(TILES[0], cv2.COLOR_RGB2GRAY)


def compute_descriptors(name, tile):
    """Return the descriptors of ``tile``, shaped (grid rows, grid columns, width)."""
    encoder = load_encoder(name)
    width, row = encoder.recipe["hints"]["descriptor_width"], encoder.encode(tile[None])
    grid_size = round((row.size / width) ** 0.5)
    return row.reshape(grid_size, grid_size, width).astype(float)


@pytest.mark.parametrize("name", LOCAL)
def test_rows_are_bytes_and_do_not_depend_on_the_batch(name):
    rows = load_encoder(name).encode(TILES)
    assert rows.dtype == np.uint8
    assert rows.shape[1] <= 16_384
    np.testing.assert_array_equal(rows[2], compute_descriptors(name, TILES[2]).ravel())


@pytest.mark.parametrize("name", LOCAL)
def test_descriptors_are_equivariant_to_a_quarter_rotation(name):
    original = compute_descriptors(name, TILES[0])
    rotated = compute_descriptors(name, np.rot90(TILES[0]))
    width = original.shape[-1]
    distances = cdist(np.rot90(original).reshape(-1, width), rotated.reshape(-1, width))
    assert np.median(distances.diagonal()) < 0.25 * np.median(distances)


@pytest.mark.parametrize("name", ["sift", "surf"])
def test_faint_blob_has_descriptors_everywhere_and_a_uniform_tile_has_none(name):
    y, x = np.mgrid[:128, :128]
    blob = (120 + 20 * np.exp(-((x - 60) ** 2 + (y - 70) ** 2) / 8000)).astype(np.uint8)
    assert not cv2.SIFT.create().detect(blob)
    assert compute_descriptors(name, np.dstack([blob] * 3)).any(axis=-1).all()
    assert not compute_descriptors(name, np.full((128, 128, 3), 201, np.uint8)).any()


@pytest.mark.parametrize("name", ["sift", "surf"])
def test_descriptors_are_robust_to_brightness_and_contrast(name):
    original = compute_descriptors(name, TILES[0])
    low_contrast = compute_descriptors(name, TILES[0] // 2 + 100)
    assert np.median(np.abs(original - low_contrast)) <= 1


def test_surf_sums_match_direct_haar_responses():
    image, (x, y, angle), scale = GREY.astype(float), (60, 50, 0.7), surf.SCALE_PX
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    expected = np.zeros((4, 4, 4))
    for v, u in np.ndindex(20, 20):
        step = np.array([u, v]) - 9.5
        left, top = np.round([x, y] + scale * rotation @ step - scale + 0.5).astype(int)
        box = image[top : top + 2 * scale, left : left + 2 * scale]
        haar = box[:, scale:].sum() - box[:, :scale].sum(), box[scale:].sum() - box[:scale].sum()
        response = rotation.T @ haar * np.exp(-(step @ step) / (2 * 3.3**2))
        expected[v // 5, u // 5] += [*response, *np.abs(response)]
    actual = surf.compute_haar_sums(GREY, np.array([[x, y, angle]]))
    np.testing.assert_allclose(actual[0], expected.ravel(), atol=1e-6)


def test_local_lbp_counts_match_scikit_image():
    rings = [local_binary_pattern(GREY, 8, radius, "uniform") for radius in lbp.RADII]
    counts = [np.bincount(ring[28:52, 40:64].astype(int).ravel(), minlength=10) for ring in rings]
    actual = (compute_descriptors("local_lbp", TILES[0])[2, 3] / 255 * 24) ** 2
    np.testing.assert_allclose(actual, np.concatenate(counts), atol=2)


def test_scattering_matches_kymatio_averaged_over_rotations():
    transform = ScatteringNumPy2D(3, (32, 32), pre_pad=True, out_type="list")
    image, by_path = GREY[:48, :48], {}
    for path in transform(image.astype(np.float32)):
        rotation = (path["theta"][1] - path["theta"][0]) % 8 if len(path["j"]) == 2 else 0
        by_path.setdefault((len(path["j"]), path["j"][::-1], rotation), []).append(path["coef"])
    expected = [np.mean(by_path[key], axis=0) for key in sorted(by_path)]
    np.testing.assert_allclose(
        scattering.compute_coefficients(image)[:, :-1, :-1], expected, rtol=0.02
    )
