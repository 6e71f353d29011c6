"""Pixel sizes, padded and sparse pyramid levels, and the coordinates exported to QuPath."""

import json
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

import factories
from slide_factories import (
    compute_difference,
    get_aperio_options,
    pad_to_tiles,
    read_metadata,
    read_pixels,
    reduce_image,
    select_tile_boxes,
    write_dicom_levels,
    write_sparse_page,
)
from slidekin import Region, Slide
from slidekin.exchange.outlines import Outline
from slidekin.exchange.qupath import Annotation, build_feature_collection

TISSUE = factories.generate_tissue(512, 512)
SECTION = factories.compose_on_glass(1200, 880, {(640, 320): TISSUE})


@pytest.mark.parametrize(
    ("unit", "size"),
    [
        *(("m", 5e-7), ("dm", 5e-6), ("cm", 5e-5), ("mm", 5e-4), ("µm", 0.5), ("μm", 0.5)),
        *(("nm", 500), ("pm", 5e5), ("Å", 5000), ("\u212b", 5000), ("Mm", 5e-13)),
        *(("in", 0.5 / 25_400), ("thou", 0.5 / 25.4), ("pt", 0.5 * 72 / 25_400)),
    ],
)
def test_ome_unit_gives_the_pixel_size(tmp_path, unit, size):
    metadata = {"PhysicalSizeX": size, "PhysicalSizeXUnit": unit}
    tifffile.imwrite(tmp_path / "a.ome.tif", TISSUE[:32, :32], metadata=metadata)
    assert read_metadata(tmp_path / "a.ome.tif").mpp == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("unit", "pixels_per_unit"),
    [
        *((unit, 2) for unit in ("micron", "Microns", "um", "\\u00B5m", "micrometers")),
        *(("cm", 2e4), ("mm", 2e3), ("nm", 2e-3), ("meter", 2e6), ("inches", 50_800)),
    ],
)
def test_imagej_unit_gives_the_pixel_size(tmp_path, unit, pixels_per_unit):
    options = {"resolution": (pixels_per_unit,) * 2, "metadata": {"unit": unit}}
    tifffile.imwrite(tmp_path / "a.tif", TISSUE[:32, :32], imagej=True, **options)
    assert read_metadata(tmp_path / "a.tif").mpp == pytest.approx(0.5)


def test_an_unknown_unit_gives_no_scale_and_a_warning(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", TISSUE, imagej=True, metadata={"unit": "cubit"})
    with Slide.open(tmp_path / "a.tif") as slide:
        assert slide.mpp is None
        assert "'cubit'" in slide.warnings[0]


def write_non_square_pixels(path, mpp_x, mpp_y):
    """Write 512 x 512 µm of tissue."""
    pixels = cv2.resize(
        TISSUE, (round(512 / mpp_x), round(512 / mpp_y)), interpolation=cv2.INTER_CUBIC
    )
    if path.suffix == ".png":
        Image.fromarray(pixels).save(path, dpi=(25_400 / mpp_x, 25_400 / mpp_y))
    elif ".ome" in path.name:
        metadata = {
            "PhysicalSizeX": mpp_x,
            "PhysicalSizeY": mpp_y * 1000,
            "PhysicalSizeYUnit": "nm",
        }
        tifffile.imwrite(path, pixels, metadata=metadata)
    else:
        factories.write_slide(path, pixels, resolution=(1e4 / mpp_x, 1e4 / mpp_y), resolutionunit=3)
    return path


@pytest.mark.parametrize("name", ["a.ome.tif", "a.tif", "a.png"])
@pytest.mark.parametrize(("mpp_x", "mpp_y"), [(0.5, 1), (1, 0.5), (1, 0.8)])
def test_non_square_pixels_give_square_tiles(tmp_path, name, mpp_x, mpp_y):
    with Slide.open(write_non_square_pixels(tmp_path / name, mpp_x, mpp_y)) as slide:
        boxes = select_tile_boxes(slide)
        assert boxes[:, 2:] * slide.mpp == pytest.approx(np.full((4, 2), 256), abs=1)
        last_tile = slide.read(Region(*boxes[-1].tolist()), 256, 256)
        assert compute_difference(last_tile, TISSUE[256:, 256:]) < 4
        assert "square pixels" in slide.warnings[0]


def test_nearly_square_pixels_are_not_resampled(tmp_path):
    with Slide.open(write_non_square_pixels(tmp_path / "a.ome.tif", 1, 1.004)) as slide:
        assert (slide.width, slide.height, slide.mpp, slide.warnings) == (512, 510, 1, ())


def export_corners(path, region):
    """Return a box's top left and bottom right in QuPath, having checked that it imports again."""
    collection = json.loads(json.dumps(build_feature_collection([Annotation(region)], path)))
    ring = collection["features"][0]["geometry"]["coordinates"][0]
    assert Outline(path, [[np.array(ring, float)]]).transform_to_slide(path).region == region
    return ring[0], ring[2]


def test_geojson_is_in_the_stored_pixels_if_they_are_not_square(tmp_path):
    path = write_non_square_pixels(tmp_path / "a.ome.tif", 0.5, 1)
    assert export_corners(path, Region(512, 512, 512, 512)) == ([512, 256], [1024, 512])


@pytest.mark.parametrize(
    ("name", "compression"), [("a.tif", "jpeg"), ("a.tif", "zlib"), ("a.svs", "jpeg")]
)
@pytest.mark.parametrize(("row_count", "column_count"), [(0, 0), (1, 2), (2, 0)])
def test_geojson_is_relative_to_the_bounds_of_a_sparse_tiff(
    tmp_path, name, compression, row_count, column_count
):
    missing = {(r, c) for r in range(4) for c in range(4) if r < row_count or c < column_count}
    with tifffile.TiffWriter(tmp_path / name) as file:
        write_sparse_page(file, TISSUE, missing | {(3, 3)}, compression=compression, metadata=None)
    with openslide.OpenSlide(tmp_path / name) as slide:
        x, y = (int(slide.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
    assert (x, y) == (128 * column_count, 128 * row_count)
    assert export_corners(tmp_path / name, Region(300, 310, 50, 50))[0] == [300 - x, 310 - y]


@pytest.mark.parametrize("compression", ["jpeg", "zlib"])
@pytest.mark.parametrize("is_svs", [True, False])
@pytest.mark.parametrize(
    "missing", [{2: {(1, 3), (3, 4)}}, {4: {(0, 1), (1, 2)}}, {2: {(1, 2)}, 4: {(0, 1)}}], ids=str
)
def test_an_empty_tile_in_a_reduced_level_is_redrawn(tmp_path, missing, is_svs, compression):
    options = {
        "compression": compression,
        **(get_aperio_options() if is_svs else {"metadata": None}),
    }
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for factor in (1, 2, 4):
            pixels, flag = reduce_image(SECTION, factor), int(factor > 1 and not is_svs)
            write_sparse_page(file, pixels, missing.get(factor, ()), subfiletype=flag, **options)
    with Slide.open(tmp_path / "a.tif") as slide, ThreadPoolExecutor(3) as pool:
        images = pool.map(
            lambda factor: slide.read_thumbnail(slide.bounds, 1200 // factor), (2, 4, 8)
        )
        for factor, pixels in zip((2, 4, 8), images, strict=True):
            assert compute_difference(pixels, reduce_image(SECTION, factor)) < 2


def test_an_svs_tile_that_covers_an_empty_one_is_redrawn_as_in_openslide(tmp_path):
    levels = [
        (TISSUE, ()),
        (reduce_image(TISSUE, 2), {(0, 1)}),
        (np.zeros((128, 128, 3), np.uint8), ()),
    ]
    with tifffile.TiffWriter(tmp_path / "a.svs") as file:
        for pixels, missing in levels:
            write_sparse_page(file, pixels, missing, compression="jpeg", **get_aperio_options())
    with openslide.OpenSlide(tmp_path / "a.svs") as slide:
        expected = np.asarray(slide.read_region((0, 0), 2, (128, 128)).convert("RGB"))
    assert compute_difference(read_pixels(tmp_path / "a.svs", 0, 128), expected) < 4


def assert_levels_are_aligned(path):
    with Slide.open(path) as slide:
        for factor in (2, 4, 8, 16):
            pixels = slide.read(Region(0, 0, 1200, 880), 1200 // factor, 880 // factor)
            assert compute_difference(pixels, reduce_image(SECTION, factor)) < 2.5


@pytest.mark.parametrize("spacing", ["stated", "absent", "constant"])
@pytest.mark.parametrize(
    ("frame_px", "factors", "is_base_padded"),
    [(256, (2, 4, 8), True), (128, (4, 16), False), (240, (2, 8), True)],
)
def test_padded_dicom_levels_are_aligned(tmp_path, spacing, frame_px, factors, is_base_padded):
    def get_mpp(factor):
        return {"stated": 0.2427 * factor, "absent": None, "constant": 0.25}[spacing]

    levels = [(pad_to_tiles(SECTION, frame_px) if is_base_padded else SECTION, get_mpp(1))]
    levels += [(pad_to_tiles(reduce_image(SECTION, f), frame_px), get_mpp(f)) for f in factors]
    path = write_dicom_levels(tmp_path, levels, frame_px)
    assert_levels_are_aligned(path)
    if spacing == "stated":
        assert [level.downsample_x for level in read_metadata(path).reader.levels] == [1, *factors]


def test_padded_tiff_levels_are_aligned(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(SECTION, tile=(256, 256), subifds=3)
        for factor in (2, 4, 8):
            file.write(
                pad_to_tiles(reduce_image(SECTION, factor), 256), tile=(256, 256), subfiletype=1
            )
    assert_levels_are_aligned(tmp_path / "a.ome.tif")


@pytest.mark.parametrize("value", ["YES", "NO"])
def test_a_dicom_slide_reports_burned_in_annotation(tmp_path, value):
    path = write_dicom_levels(tmp_path, [(TISSUE, 0.5)], 256, BurnedInAnnotation=value)
    slide = read_metadata(path)
    assert slide.has_burned_in_annotation == (value == "YES")
    assert any("BurnedInAnnotation" in warning for warning in slide.warnings) == (value == "YES")
