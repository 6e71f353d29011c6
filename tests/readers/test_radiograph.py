import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw

import factories
from slidekin import Slide


def classify_file(path, dominant_kind=None):
    with Slide.open(path) as slide:
        return slide.resolve_kind(None, dominant_kind)


@pytest.mark.parametrize("pattern", ["mias/images/*", "vqa-rad/images/*", "chest-xray-notes/*/*"])
def test_real_radiographs_and_scans_are_radiology(data, pattern):
    paths = list(data.glob(pattern))
    ambiguous = [path for path in paths if classify_file(path) != "radiology"]
    assert len(ambiguous) <= 0.04 * len(paths)
    assert all(classify_file(path, dominant_kind="radiology") == "radiology" for path in ambiguous)


@pytest.mark.parametrize(
    "pattern", ["kather2016/*/1*.jpg", "monuseg/images/*", "slide-thumbnails/**/*.*g"]
)
def test_real_tissue_is_not(data, pattern):
    assert {classify_file(path) for path in data.glob(pattern)} == {"slide"}


def test_a_tint_coloured_marks_and_a_16_bit_tiff_change_nothing(data, tmp_path):
    radiograph = np.asarray(Image.open(min(data.glob("chest-xray-notes/*/*"))))
    marked = Image.fromarray((radiograph[..., None] * [0.93, 0.97, 1]).astype(np.uint8))
    ImageDraw.Draw(marked).ellipse((100, 100, 400, 400), outline="red", width=12)
    assert Slide.from_pixels(marked).kind == "radiology"
    tifffile.imwrite(tmp_path / "a.tif", radiograph * np.uint16(16))
    assert classify_file(tmp_path / "a.tif") == "radiology"


def test_grey_microscopy_fluorescence_and_blanks_stay_slides(data, tmp_path):
    fields = [Image.open(path).convert("L") for path in data.glob("monuseg/images/*")]
    assert {Slide.from_pixels(field).kind for field in fields} == {"slide"}
    on_black = np.pad(255 - np.asarray(fields[0]), 500)
    assert classify_file(factories.write_slide(tmp_path / "tiled.tif", on_black)) == "slide"
    green = (on_black[..., None] * [0.1, 1, 0.2]).astype(np.uint8)
    blanks = [np.full((64, 64), level, np.uint8) for level in (0, 128, 255)]
    assert {Slide.from_pixels(pixels).kind for pixels in (green, *blanks)} == {"slide"}


def test_small_grey_patches_and_fluorescent_nuclei_stay_slides(data):
    for path in sorted(data.glob("monuseg/images/*"))[::4]:
        field = np.asarray(Image.open(path))
        fluorescence = (340 - 2.0 * field[..., 0]).clip(0, 255)
        dim_green = fluorescence[..., None] * [0, 0.12, 0]
        for pixels in (field[300:396, 300:396, 1], fluorescence, dim_green):
            assert Slide.from_pixels(pixels.astype(np.uint8)).kind == "slide"


@pytest.mark.parametrize("surround", ["padding", "disc", "rotation", "inverted disc"])
def test_grey_tissue_in_a_black_surround_is_a_slide(data, surround):
    kinds = []
    for path in sorted(data.glob("monuseg/images/*")):
        field = np.asarray(Image.open(path).convert("L"))
        disc = cv2.circle(np.zeros_like(field), (500, 500), 450, 1, -1)
        images = {
            "padding": np.pad(field, 250),
            "disc": field * disc,
            "rotation": np.asarray(Image.fromarray(field).rotate(30, expand=True)),
            "inverted disc": (255 - field) * disc,
        }
        kinds.append(Slide.from_pixels(images[surround]).kind)
    assert kinds.count("slide") >= 22


def test_most_small_grey_patches_in_a_black_surround_are_slides(data):
    paths = sorted((data / "breakhis").rglob("*.jpg"))[::16]
    patches = [np.pad(np.asarray(Image.open(path).convert("L")), 40) for path in paths]
    kinds = [Slide.from_pixels(patch).kind for patch in patches]
    assert kinds.count("slide") >= 0.92 * len(paths) > 0
