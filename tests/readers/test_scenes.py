"""Which images, focal planes and files of a TIFF are read."""

import struct
from itertools import permutations

import cv2
import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

import factories
from slide_factories import (
    LABEL,
    compute_difference,
    get_aperio_options,
    iterate_tiles,
    read_metadata,
    read_pixels,
    reduce_image,
    write_dicom_levels,
    write_ome_file_set,
    write_ome_images,
)
from slidekin import ReadError, Slide
from slidekin.readers.discovery import discover_images
from slidekin.readers.ndpi import count_focal_planes

SCAN, SMALL_SCAN = factories.generate_tissue(400, 384), factories.generate_tissue(290, 260, seed=1)
TILED_JPEG = {"tile": (128, 128), "compression": "jpeg"}


def assert_scenes(path, expected, warning_count=0):
    with Slide.open(path) as slide:
        assert (slide.scene_count, len(slide.warnings)) == (len(expected), warning_count)
    for scene, pixels in enumerate(expected):
        assert compute_difference(read_pixels(path, scene), pixels) < 3


@pytest.mark.parametrize(
    "options", [TILED_JPEG, {"tile": (64, 64), "compression": "lzw"}, {}], ids=str
)
@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_associated_images_are_skipped_in_any_order(tmp_path, order, options):
    images = [("macro image", LABEL, 1), ("scan", SCAN, 1), ("Label", LABEL[:, :300], None)]
    path = write_ome_images(tmp_path / "a.ome.tif", [images[i] for i in order], **options)
    assert_scenes(path, [SCAN])
    assert read_metadata(path).mpp == 1


@pytest.mark.parametrize(
    ("name", "label_mpp", "scan_mpp", "warning_count"),
    [
        ("a.czi - label image", 1, 1, 0),
        ("SlidePreview", None, None, 0),
        ("OVERVIEW", 2, 0.5, 0),
        ("case7_macro", 1, 1, 1),
        (None, 1, 1, 1),
        (None, 40, 0.5, 1),
        (None, 10, 0.25, 1),
        (None, 40, None, 1),
        (None, None, 0.5, 1),
    ],
)
def test_a_macro_image_is_recognised_by_name_or_scale(
    tmp_path, name, label_mpp, scan_mpp, warning_count
):
    images = [(name, LABEL, label_mpp), (None, SCAN, scan_mpp)]
    assert_scenes(write_ome_images(tmp_path / "a.tif", images, **TILED_JPEG), [SCAN], warning_count)


def test_a_smaller_image_without_name_or_scale_is_skipped_with_a_warning(tmp_path):
    images = [(None, LABEL[:200, :200], None), (None, SCAN, None)]
    assert_scenes(write_ome_images(tmp_path / "a.tif", images), [SCAN], warning_count=1)


def draw_macro_image(width, height):
    """Return a noisy photo of a glass slide, with print and a reduced copy of the scan."""
    pixels = np.random.default_rng(0).normal(230, 2, (height, width, 3)).astype(np.uint8)
    cv2.putText(pixels, "JANE DOE", (10, 100), cv2.FONT_HERSHEY_SIMPLEX, 2, (0, 0, 0), 4)
    pixels[-96:, -100:] = reduce_image(SCAN, 4)
    return pixels


@pytest.mark.parametrize("is_ome", [False, True])
@pytest.mark.parametrize("options", [TILED_JPEG, {}], ids=str)
@pytest.mark.parametrize("size_px", [(1280, 430), (700, 600)], ids=str)
@pytest.mark.parametrize("order", [1, -1])
def test_a_larger_macro_image_without_name_or_scale_is_skipped(
    tmp_path, order, size_px, options, is_ome
):
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=is_ome) as file:
        for pixels in [draw_macro_image(*size_px), SCAN][::order]:
            file.write(pixels, metadata={} if is_ome else None, **options)
    assert_scenes(tmp_path / "a.tif", [SCAN], warning_count=1)


def test_a_label_in_strips_that_repeats_the_resolution_of_the_scan_is_skipped(tmp_path):
    resolution = {"resolution": (1e4, 1e4), "resolutionunit": "CENTIMETER", "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(SCAN, **TILED_JPEG, **resolution)
        file.write(draw_macro_image(350, 300), **resolution)
    assert_scenes(tmp_path / "a.tif", [SCAN], warning_count=1)


def test_the_focal_planes_of_an_ndpi_are_reported(tmp_path, data):
    (original,) = (data / "slide-formats").glob("*.ndpi")
    assert count_focal_planes(original) == 1
    assert not read_metadata(original).warnings
    content = bytearray(original.read_bytes())
    with tifffile.TiffFile(original) as file:
        for index, z_offset in ((2, -1200), (3, 1200)):
            struct.pack_into("<i", content, file.pages[index].tags[65424].valueoffset, z_offset)
    (tmp_path / "a.ndpi").write_bytes(content)
    (warning,) = read_metadata(tmp_path / "a.ndpi").warnings
    assert "3 focal planes" in warning


@pytest.mark.parametrize("name", ["macrophages", "labelled CD3", "double label IF"])
def test_a_scan_whose_name_resembles_a_label_is_read(tmp_path, name):
    images = [("label", LABEL, None), (name, SCAN, 1)]
    assert_scenes(write_ome_images(tmp_path / "a.tif", images), [SCAN])


def test_a_file_with_only_a_label_is_refused(tmp_path):
    with pytest.raises(ReadError, match="only label"):
        Slide.open(write_ome_images(tmp_path / "a.tif", [("label", LABEL, None)], **TILED_JPEG))


@pytest.mark.parametrize(
    "tags",
    [
        {"description": "Macro"},
        {"description": "x\nlabel 800x300"},
        {"extratags": [(285, 2, 0, "label")]},
    ],
    ids=str,
)
@pytest.mark.parametrize("is_palette", [False, True])
def test_a_plain_tiff_does_not_give_its_first_page_if_that_is_a_label(tmp_path, tags, is_palette):
    indexed = Image.fromarray(SCAN).quantize()
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(LABEL, metadata=None, **TILED_JPEG, **tags)
        if is_palette:
            colour_map = np.array(indexed.getpalette(), np.uint16).reshape(256, 3).T * 257
            file.write(np.asarray(indexed), colormap=colour_map, metadata=None)
        else:
            file.write(SCAN, metadata=None, **TILED_JPEG)
    assert_scenes(tmp_path / "a.tif", [SCAN])


def test_a_label_file_beside_its_slide_is_skipped_unless_requested(tmp_path):
    for name in ("a.svs", "a_label.jpg", "A.Macro.png", "b.ome.tif", "b-label.tif", "c_label.png"):
        (tmp_path / name).write_bytes(b"content")
    result = discover_images([tmp_path])
    assert [path.name for path in result.candidates] == ["a.svs", "b.ome.tif", "c_label.png"]
    assert len(result.warnings) == 3
    assert discover_images([tmp_path / "a_label.jpg"]).candidates


@pytest.mark.parametrize(
    ("names", "mpps"),
    [
        ((None,) * 3, (1, 1, 1)),
        ((None,) * 3, (0.25, 0.5, 2)),
        (("Scene 1", "Scene 2", "ROI3"), (None,) * 3),
    ],
    ids=str,
)
def test_every_scene_is_read_with_the_largest_first(tmp_path, names, mpps):
    scans = [SMALL_SCAN, SCAN, reduce_image(SCAN[::-1], 2)]
    images = [("label", LABEL, None), *zip(names, scans, mpps, strict=True)]
    path = write_ome_images(tmp_path / "a.ome.tif", images, **TILED_JPEG)
    for scene, index in enumerate((1, 0, 2)):
        with Slide.open(path, scene) as slide:
            assert (slide.scene, slide.scene_count, slide.mpp) == (scene, 3, mpps[index])
        assert compute_difference(read_pixels(path, scene), scans[index]) < 5
    with pytest.raises(ReadError, match="scene must be from 0 to 2, got 3"):
        Slide.open(path, 3)


@pytest.mark.parametrize(
    "second",
    [SMALL_SCAN, SCAN[::-1], SMALL_SCAN[:192, :200]],
    ids=["smaller", "same size", "half size"],
)
def test_a_plain_tiff_with_two_scans_has_two_scenes(tmp_path, second):
    resolution = {"resolution": (1e4, 1e4), "resolutionunit": "CENTIMETER", "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for pixels in (SCAN, second):
            file.write(pixels, **TILED_JPEG, **resolution)
    assert_scenes(tmp_path / "a.tif", [SCAN, second])


@pytest.mark.parametrize(
    "options", [{"metadata": None, "subfiletype": 1}, {"metadata": None}, {}], ids=str
)
@pytest.mark.parametrize("factors", [(2, 4), (2, 10)], ids=str)
def test_pyramid_levels_that_repeat_the_resolution_are_not_scenes(tmp_path, options, factors):
    resolution = {"resolution": (1e4, 1e4), "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(SCAN, **TILED_JPEG, **resolution, **options | {"subfiletype": 0})
        for factor in factors:
            file.write(reduce_image(SCAN, factor), **TILED_JPEG, **resolution, **options)
    assert_scenes(tmp_path / "a.tif", [SCAN])


def write_aperio_page(file, pixels, offset_z, compression):
    options = {"tile": (128, 128), **get_aperio_options(offset_z)}
    if compression != "APERIO_JP2000_YCBC":
        file.write(pixels, compression=compression, **options)
        return
    ycbcr = np.asarray(Image.fromarray(pixels).convert("YCbCr"))
    tiles = (
        imagecodecs.jpeg2k_encode(np.ascontiguousarray(tile), codecformat="j2k", mct=False)
        for tile in iterate_tiles(
            np.pad(ycbcr, [(0, -n % 128) for n in ycbcr.shape[:2]] + [(0, 0)]), 128
        )
    )
    file.write(
        tiles,
        shape=pixels.shape,
        dtype=np.uint8,
        compression=compression,
        photometric="rgb",
        **options,
    )


@pytest.mark.parametrize("compression", ["jpeg", "lzw", "APERIO_JP2000_YCBC"])
@pytest.mark.parametrize("is_by_level", [True, False])
@pytest.mark.parametrize(
    ("offsets", "has_thumbnail"), [((-1, 0, 1), True), ((0, 2, -2, 1, -1), False)]
)
def test_the_middle_focal_plane_of_an_svs_is_read(
    tmp_path, offsets, has_thumbnail, is_by_level, compression
):
    pages = [(factor, offset) for offset in offsets for factor in (1, 4)]
    with tifffile.TiffWriter(tmp_path / "a.svs") as file:
        for index, (factor, offset) in enumerate(sorted(pages, key=lambda p: p[0] * is_by_level)):
            pixels = cv2.blur(SCAN, (25, 25)) if offset else SCAN
            write_aperio_page(file, reduce_image(pixels, factor), offset, compression)
            if has_thumbnail and index == 0:
                file.write(reduce_image(SCAN, 8), **get_aperio_options())
        file.write(
            LABEL, description="Aperio Image Library\nlabel 800x300", metadata=None, subfiletype=1
        )
    assert_scenes(tmp_path / "a.svs", [SCAN], warning_count=1)
    assert compute_difference(read_pixels(tmp_path / "a.svs", 0, 100), reduce_image(SCAN, 4)) < 5
    with Slide.open(tmp_path / "a.svs") as slide:
        assert slide.mpp == 0.5
        assert f"{len(offsets)} focal planes" in slide.warnings[0]


def test_ycbcr_jpeg_2000_agrees_with_openslide(tmp_path):
    with tifffile.TiffWriter(tmp_path / "flat.svs") as file:
        write_aperio_page(file, SCAN, 0, "APERIO_JP2000_YCBC")
    with tifffile.TiffWriter(tmp_path / "stack.svs") as file:
        for offset in (0, 1):
            write_aperio_page(file, SCAN, offset, "APERIO_JP2000_YCBC")
    with openslide.OpenSlide(tmp_path / "flat.svs") as slide:
        expected = np.asarray(slide.read_region((0, 0), 0, slide.dimensions).convert("RGB"))
    assert compute_difference(read_pixels(tmp_path / "stack.svs"), expected) < 1


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"axes": "ZYXS"}, **TILED_JPEG},
        {"imagej": True, "metadata": {"axes": "ZYXS"}},
        {"volumetric": True, "tile": (1, 64, 64), "compression": "zlib"},
        {"volumetric": True, "tile": (2, 64, 64), "compression": "zlib"},
        {"imagej": True, "metadata": {"axes": "ZYXS"}, "truncate": True},
        {"volumetric": True},
    ],
    ids=str,
)
def test_the_middle_focal_plane_of_other_tiffs_is_read(tmp_path, options):
    stack = np.stack([SCAN // 2, SCAN, SCAN // 3])
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="rgb", **options)
    assert_scenes(tmp_path / "a.tif", [SCAN], warning_count=1)


def test_the_optical_paths_of_a_dicom_slide_are_reported(tmp_path):
    path = write_dicom_levels(tmp_path, [(SCAN, 1)], 128, NumberOfOpticalPaths=3)
    assert read_metadata(path).warnings == ("only one of its 3 optical paths was read",)


def test_a_dicom_label_without_its_slide_is_refused(tmp_path):
    image_type = ["ORIGINAL", "PRIMARY", "LABEL", "NONE"]
    with pytest.raises(ReadError, match="only label"):
        Slide.open(write_dicom_levels(tmp_path, [(LABEL, 20)], 128, ImageType=image_type))


def test_skipped_time_points_and_animation_frames_are_reported(tmp_path):
    frames = np.stack([SCAN, SCAN // 2])
    tifffile.imwrite(tmp_path / "a.ome.tif", frames, metadata={"axes": "TYXS"})
    Image.fromarray(SCAN).save(
        tmp_path / "a.png", append_images=[Image.fromarray(frames[1])], save_all=True
    )
    for name in ("a.ome.tif", "a.png"):
        assert_scenes(tmp_path / name, [SCAN], warning_count=1)


@pytest.mark.parametrize("suffix", [".ome.tif", ".TIFF"])
@pytest.mark.parametrize("metadata_name", [None, "set.companion.ome", "s0_c0"])
def test_an_image_with_a_file_for_each_channel_is_one_source(tmp_path, suffix, metadata_name):
    images = [("a", SCAN), ("b", SMALL_SCAN), ("label", LABEL[..., :1])]
    metadata_name = metadata_name + suffix if metadata_name == "s0_c0" else metadata_name
    paths = write_ome_file_set(
        tmp_path,
        [(name, pixels.transpose(2, 0, 1)) for name, pixels in images],
        suffix,
        metadata_name,
    )
    candidates = discover_images([tmp_path]).candidates
    assert list(candidates) == [paths[0], paths[3]]
    assert candidates[paths[3]].files[:3] == tuple(paths[3:6])
    assert list(discover_images([paths[2], paths[6]]).candidates) == [paths[0]]
    for index, expected in ((0, SCAN), (1, SCAN), (5, SMALL_SCAN), (6, SCAN)):
        assert_scenes(paths[index], [expected])


def test_a_missing_channel_file_is_named(tmp_path):
    paths = write_ome_file_set(tmp_path, [("a", SCAN.transpose(2, 0, 1))])
    paths[0].unlink()
    (path,) = discover_images([tmp_path]).candidates
    with pytest.raises(ReadError, match=r"missing: s0_c0\.ome\.tif"):
        Slide.open(path)


def test_a_renamed_copy_of_a_single_file_is_a_source_of_its_own(tmp_path):
    (path,) = write_ome_file_set(tmp_path, [("a", SCAN[None, ..., 0])])
    copy = path.copy(tmp_path / "copy.ome.tif")
    assert [c.files for c in discover_images([tmp_path]).candidates.values()] == [(copy,), (path,)]
