"""Tile selection on separate cells and on blank glass."""

import cv2
import numpy as np
import pytest
from PIL import Image

import factories
from slide_factories import select_tile_boxes
from slidekin import Slide

PAPANICOLAOU = [(130, 180, 200), (230, 150, 170), (140, 190, 180)]


def draw_cells(size_px, radius_px, coverage, colours, background=factories.GLASS_LEVEL):
    """Return an image of a round deposit, and the centres of its cells."""
    random, deposit_radius = np.random.default_rng(0), 0.42 * size_px
    count = int(coverage * (deposit_radius / radius_px) ** 2)
    points = (
        deposit_radius * np.sqrt(random.random(count)) * np.exp(2j * np.pi * random.random(count))
    )
    centres = (np.column_stack([points.real, points.imag]) + size_px / 2).astype(int)
    pixels = np.full((size_px, size_px, 3), background, np.uint8)
    for index, centre in enumerate(centres.tolist()):
        cv2.circle(pixels, centre, radius_px, colours[index % len(colours)], -1)
        cv2.circle(pixels, centre, radius_px // 4, (70, 50, 120), -1)
    return pixels, centres


def match_cells_to_tiles(pixels, centres, mpp):
    """Return whether each centre (row) lies in each selected tile (column)."""
    boxes = select_tile_boxes(Slide.from_pixels(pixels), mpp)
    offsets = centres[:, None] - boxes[:, :2]
    return ((offsets >= 0) & (offsets < boxes[:, 2:])).all(axis=2)


@pytest.mark.parametrize("coverage", [0.02, 0.1])
@pytest.mark.parametrize(
    ("colours", "background", "radius_px", "mpp"),
    [
        (PAPANICOLAOU, factories.GLASS_LEVEL, 11, 2),
        (PAPANICOLAOU, factories.GLASS_LEVEL, 11, None),
        ([(215, 225, 240), (240, 215, 225)], 250, 11, 2),
        ([(215, 225, 240), (240, 215, 225)], 250, 11, None),
        ([(110, 80, 170)], 225, 7, 1),
        ([(225, 160, 165)], factories.GLASS_LEVEL, 4, 1),
        ([(20, 200, 60)], 4, 7, 2),
    ],
    ids=[
        "Papanicolaou",
        "unknown scale",
        "pale",
        "pale at unknown scale",
        "Giemsa",
        "red cells",
        "fluorescence",
    ],
)
def test_most_cells_of_a_smear_lie_in_a_tile(colours, background, radius_px, mpp, coverage):
    pixels, centres = draw_cells(2048, radius_px, coverage, colours, background)
    is_inside = match_cells_to_tiles(pixels, centres, mpp)
    assert is_inside.any(axis=1).mean() > 0.85
    assert is_inside.any(axis=0).mean() > 0.85


@pytest.mark.parametrize("coverage", [0.04, 0.1])
def test_large_cells_of_unknown_scale_lie_in_a_tile(coverage):
    is_inside = match_cells_to_tiles(*draw_cells(2048, 24, coverage, PAPANICOLAOU), None)
    assert is_inside.any(axis=1).mean() > 0.9
    assert is_inside.any(axis=0).all()


def test_dust_is_not_a_smear():
    pixels = np.full((2048, 2048, 3), factories.GLASS_LEVEL, np.uint8)
    for centre in np.random.default_rng(0).integers(0, 2048, (300, 2)).tolist():
        cv2.circle(pixels, centre, 6, (90, 88, 85), -1)
    assert not len(select_tile_boxes(Slide.from_pixels(pixels), 2))


def test_debris_beside_a_section_is_not_a_smear():
    pixels, _ = draw_cells(2048, 8, 0.01, PAPANICOLAOU)
    pixels[:, :1024] = factories.generate_tissue(1024, 2048)
    assert select_tile_boxes(Slide.from_pixels(pixels), 2)[:, 0].max() < 1024


@pytest.mark.parametrize("mpp", [None, 0.5, 4])
@pytest.mark.parametrize("size_px", [64, 224, 512, 1100])
@pytest.mark.parametrize(("level", "noise"), [(242, 0.5), (242.5, 1), (254, 2), (3, 3)])
def test_noisy_blank_glass_has_no_tiles(size_px, level, noise, mpp):
    samples = np.random.default_rng(0).normal(level, noise, (size_px, size_px, 3))
    pixels = samples.round().clip(0, 255).astype(np.uint8)
    assert not len(select_tile_boxes(Slide.from_pixels(pixels), mpp))


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:0"])
@pytest.mark.parametrize("quality", [50, 75, 90, 95])
@pytest.mark.parametrize("noise", [2, 3])
def test_a_blank_jpeg_with_colour_noise_has_no_tiles(tmp_path, noise, quality, subsampling):
    pixels = np.random.default_rng(0).normal(238, noise, (512, 512, 3)).round().astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.jpg", quality=quality, subsampling=subsampling)
    with Slide.open(tmp_path / "a.jpg") as slide:
        assert slide.resolve_kind(None, "radiology") == "slide"
        assert not len(select_tile_boxes(slide))


def test_a_patch_with_one_faint_cell_or_faint_tissue_is_not_blank():
    noise = np.random.default_rng(0).normal(242, 0.5, (256, 256, 3)).round().astype(np.uint8)
    one_cell = cv2.circle(noise.copy(), (100, 100), 5, (232, 225, 235), -1)
    for pixels in (one_cell, noise - (255 - factories.generate_tissue(256, 256)) // 16):
        assert len(select_tile_boxes(Slide.from_pixels(pixels))) == 1


@pytest.mark.parametrize(
    ("colour", "noise", "tile_count"), [((240, 230, 200), 0.5, 0), ((230, 170, 200), 3, 1)]
)
def test_tinted_glass_is_blank_but_a_uniform_stain_is_not(colour, noise, tile_count):
    pixels = np.random.default_rng(0).normal(colour, noise, (256, 256, 3)).round().astype(np.uint8)
    assert len(select_tile_boxes(Slide.from_pixels(pixels))) == tile_count
