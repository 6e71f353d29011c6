"""Sample files of layouts that are easy to misread, each against a correctly read twin."""

import numpy as np
import pytest
import tifffile

from slide_factories import compute_difference, read_pixels, reduce_image, select_tile_boxes
from slidekin import Slide
from slidekin.readers.discovery import discover_images


@pytest.fixture
def samples(data):
    return data.parent / "failing-inputs"


@pytest.mark.parametrize(
    ("name", "scene"),
    [
        *(
            ("macro-before-scan.ome.tif", 0),
            ("two-scenes.ome.tif", 1),
            ("oblong-pixels.ome.tif", 0),
        ),
        *(("imagej-microns.tif", 0), ("imagej-cm.tif", 0), ("channels-blue-green-red.ome.tif", 0)),
    ],
)
def test_file_shows_the_reference_tissue_in_four_tiles(samples, name, scene):
    expected = reduce_image(read_pixels(samples / "reference.tif"), 4)
    pixels = reduce_image(read_pixels(samples / name, scene, 512), 4)
    assert compute_difference(pixels, expected) < 3
    with Slide.open(samples / name, scene) as slide:
        assert (select_tile_boxes(slide)[:, 2:] * slide.mpp).tolist() == [[256, 256]] * 4


@pytest.mark.parametrize(("name", "page"), [("zstack-by-level.svs", 2), ("zstack-by-plane.svs", 3)])
def test_z_stack_gives_its_middle_plane(samples, name, page):
    expected = tifffile.imread(samples / name, key=page)
    assert compute_difference(read_pixels(samples / name), expected) < 1


def test_padded_dicom_tiles_lie_on_the_tissue(samples):
    with Slide.open(samples / "padded-levels-dicom/level-0.dcm") as slide:
        boxes = select_tile_boxes(slide)
    assert 8 <= len(boxes) <= 10
    assert np.hypot(*(boxes[:, :2] + 128 - 900).T).max() < 400


@pytest.mark.parametrize("name", ["multiplex-30.ome.tif", "file-per-channel"])
def test_fluorescence_is_one_source_with_tiles_on_the_tissue(samples, name):
    (path,) = discover_images([samples / name]).candidates
    with Slide.open(path) as slide:
        assert len(select_tile_boxes(slide)) == 24
    assert read_pixels(path)[128:256, 128:256].std() > 25


def test_exposures_of_16_bit_rgb_give_the_same_image(samples):
    images = [read_pixels(samples / f"rgb16-glass-{glass}.tif") for glass in (32_000, 33_500)]
    assert compute_difference(*images) < 1


def test_most_cells_of_the_smear_lie_in_a_tile(samples):
    is_cell = read_pixels(samples / "thin-smear.tif").min(axis=2) < 200
    with Slide.open(samples / "thin-smear.tif") as slide:
        covered = sum(
            is_cell[y : y + h, x : x + w].sum() for x, y, w, h in select_tile_boxes(slide)
        )
    assert covered > 0.95 * is_cell.sum()
