import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import factories
from slidekin import Slide
from slidekin.tiling.clusters import _label_pixels, compute_gmm_mask, compute_kmeans_mask

both_methods = pytest.mark.parametrize("compute_mask", [compute_kmeans_mask, compute_gmm_mask])


def generate_section(x, y):
    pixels = factories.compose_on_glass(
        300, 200, {(x, y): factories.generate_tissue(150, 100, seed=1)}
    )
    noise = np.random.default_rng(0).normal(0, 1.5, pixels.shape)
    expected = np.zeros((200, 300), bool)
    expected[y : y + 100, x : x + 150] = True
    return (pixels + noise).round().clip(0, 255).astype(np.uint8), expected


@both_methods
@pytest.mark.parametrize("position", [(20, 80), (150, 0)], ids=["glass corner", "tissue corner"])
def test_mask_separates_tissue_from_glass(compute_mask, position):
    pixels, expected = generate_section(*position)
    mask = compute_mask(pixels, None)
    assert mask[expected].mean() > 0.8
    assert mask[~expected].mean() < 0.02


@both_methods
def test_corner_cluster_is_background_even_if_it_is_not_the_lightest(compute_mask):
    pixels, expected = generate_section(20, 80)
    pixels[~expected] -= 90
    mask = compute_mask(pixels, None)
    assert mask[expected].mean() > 0.8
    assert mask[~expected].mean() < 0.02


@both_methods
@pytest.mark.parametrize("border", [0, 255])
def test_glass_is_still_background_when_a_border_fills_the_corner(compute_mask, border):
    tissue = factories.generate_tissue(150, 100, seed=1)
    pixels = factories.compose_on_glass(300, 200, {(20, 80): tissue})
    pixels[:60] = border
    mask = compute_mask(pixels, None)
    assert not mask[:78].any()
    assert mask[80:180, 20:170].mean() > 0.8


@both_methods
def test_a_view_that_is_all_tissue_is_retained(compute_mask):
    pixels = (factories.generate_tissue(200, 200) * np.array([0.9, 0.6, 0.8])).astype(np.uint8)
    assert compute_mask(pixels, None).all()


@both_methods
@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (120, 120)])
def test_a_blank_view_has_no_tissue(compute_mask, shape):
    assert not compute_mask(np.full((*shape, 3), 255, np.uint8), None).any()


@both_methods
def test_ignored_pixels_are_background_and_do_not_affect_the_fit(compute_mask):
    pixels, _ = generate_section(20, 80)
    ignore = np.zeros((200, 300), bool)
    ignore[90:140, 30:80] = ignore[:50, 250:] = True
    other = pixels.copy()
    other[ignore] = (0, 200, 0)
    mask = compute_mask(pixels, None, ignore)
    assert not mask[ignore].any()
    assert (mask == compute_mask(other, None, ignore)).all()


@given(arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9), st.just(3))))
def test_labelling_colours_equals_labelling_each_pixel(pixels):
    def predict(colours):
        return (colours @ [1, 2, 3] % 5).astype(int)

    assert (_label_pixels(pixels, predict) == predict(pixels.astype(float))).all()


def test_gmm_keeps_fat_that_kmeans_loses_as_the_paper_found(data):
    with Slide.open(data / "slide-thumbnails/atlas_colon-submucosal-lipoma_HE.jpg") as slide:
        pixels = slide.read_thumbnail(slide.bounds, 600)
    assert compute_gmm_mask(pixels, None).mean() > 1.1 * compute_kmeans_mask(pixels, None).mean()


@pytest.mark.parametrize("mask", ["kmeans", "gmm"])
def test_add_and_tiles_accept_cluster_masks_by_name(cli, tmp_path, mask):
    pixels = factories.compose_on_glass(
        1536, 1024, {(0, 512): factories.generate_tissue(1024, 512, seed=1)}
    )
    slide = factories.write_slide(tmp_path / "a.tif", pixels, mpp=0.5)
    preview = cli("tiles", slide, "--mask", mask, "-o", tmp_path / "a.png")
    assert preview["tiles"] == [[0, 512, 512, 512], [512, 512, 512, 512]]
    assert cli("add", tmp_path / "archive", slide, "--mask", mask)["tiles"] == 2
