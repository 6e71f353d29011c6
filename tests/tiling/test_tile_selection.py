import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import factories
from slidekin import ReadError, Region, Slide
from slidekin.core.types import Tiling
from slidekin.tiling import grid
from slidekin.tiling.tile_selection import compute_tile_size, select_tiles


def select_boxes(pixels, mpp=None, **tiling):
    slide, tiling = Slide.from_pixels(pixels), Tiling(**tiling)
    tile_px = compute_tile_size(tiling, slide.width, slide.height, mpp, slide.kind)
    return sorted(map(tuple, select_tiles(slide, tiling, mpp, tile_px).boxes.tolist()))


@given(length=st.integers(1, 5000), tile_px=st.integers(16, 700), overlap=st.floats(0, 0.9))
def test_tiles_lie_inside_and_leave_less_than_a_quarter_tile_uncovered(length, tile_px, overlap):
    starts = grid.compute_tile_starts(0, length, tile_px, overlap)
    assert starts[0] == 0 and starts[-1] + min(tile_px, length) <= length
    assert ((np.diff(starts) > 0) & (np.diff(starts) <= tile_px)).all()
    assert length - starts[-1] - tile_px < tile_px / 4


def test_coverage_is_the_masked_fraction_of_each_tile():
    mask = np.random.default_rng(0).random((40, 60)) < 0.4
    xs, ys = np.array([100, 300]), np.array([50, 150, 250])
    expected = [[mask[y : y + 20, x : x + 20].mean() for x in (0, 20)] for y in (0, 10, 20)]
    np.testing.assert_allclose(
        grid.compute_coverage(mask, Region(100, 50, 600, 400), xs, ys, 200), expected
    )


@pytest.mark.parametrize("border", [factories.GLASS_LEVEL, 0])
def test_only_tiles_with_tissue_are_retained(border):
    pixels = factories.compose_on_glass(
        3072, 2048, {(1024, 512): factories.generate_tissue(1024, 512)}
    )
    pixels[:, :400] = border
    assert select_boxes(pixels) == [(1024, 512, 512, 512), (1536, 512, 512, 512)]


def test_tile_size_follows_the_scale_and_overlap_shortens_the_step():
    pixels = factories.generate_tissue(1024, 512)
    assert {box[2] for box in select_boxes(pixels, mpp=1.0)} == {256}
    assert {box[2] for box in select_boxes(pixels, mpp=1.0, tile_um=None, tile_px=128)} == {128}
    assert [box[0] for box in select_boxes(pixels, overlap=0.5)] == [0, 256, 512]


def test_a_patch_is_one_tile_and_a_blank_image_has_none():
    assert (
        select_boxes(factories.generate_tissue(150, 90))
        == select_boxes(factories.generate_tissue(150, 90), 0.5)
        == [(0, 0, 150, 90)]
    )
    assert (
        select_boxes(factories.compose_on_glass(150, 90, {}))
        == select_boxes(factories.compose_on_glass(2000, 2000, {}))
        == []
    )


def test_too_many_tiles_are_refused_before_any_is_read():
    with pytest.raises(ReadError, match="past the limit"):
        select_boxes(factories.compose_on_glass(2100, 2100, {}), mpp=256)
