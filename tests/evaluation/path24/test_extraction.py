import csv

import cv2
import numpy as np
import pytest
from PIL import Image

import factories
from slidekin import Region, Slide, SlidekinError
from slidekin.evaluation.path24 import CONFIGURATIONS, extract
from slidekin.evaluation.path24.extraction import Thumbnail
from slidekin.evaluation.path24.scans import read_scans

HEADER = "path,x,y,width,height"


def write_table(directory, *rows, header=HEADER):
    (directory / "boxes.csv").write_text("\n".join([header, *rows]))
    return directory / "boxes.csv"


def read_patch_rows(directory):
    with (directory / "patches.csv").open() as file:
        return list(csv.DictReader(file))


def test_selected_regions_match_naive_sliding_window(boxes):
    scan = read_scans(boxes)[1]
    with Slide.open(scan.path) as slide:
        thumbnail = Thumbnail(slide, scan)
    assert thumbnail.pixels.shape == (150, 150, 3)
    assert (thumbnail.pixels[101:, 76:124] == 255).all()  # Resampling blends the edges.
    assert len(set(CONFIGURATIONS)) == 28
    for configuration, regions in zip(
        CONFIGURATIONS, thumbnail.select_regions(*CONFIGURATIONS), strict=True
    ):
        background = ~thumbnail.get_tissue_mask(configuration.segmenter)
        starts = range(0, 101, 40 if configuration.overlap else 50)
        assert regions == [
            Region(5 * x, 5 * y, 250, 250)
            for y in starts
            for x in starts
            if background[y : y + 50, x : x + 50].sum() <= round(2500 * configuration.background)
        ]


def test_extracted_dataset_has_path24c_layout(cli, boxes, tmp_path):
    result = cli("path24", "extract", boxes, tmp_path / "set")
    assert [(s["label"], s["training"], s["test"]) for s in result["slides"]] == [
        ("s0", 5, 1),
        ("s1", 6, 1),
        ("s2", 4, 2),
    ]
    assert {p.name for p in (tmp_path / "set").iterdir()} == {"training", "test", "patches.csv"}
    files = {str(p.relative_to(tmp_path / "set")) for p in tmp_path.glob("set/*/s?/*.jpg")}
    assert files == {row["path"] for row in read_patch_rows(tmp_path / "set")}
    assert len(files) == 19
    for name in files:
        with Image.open(tmp_path / "set" / name) as image:
            assert image.size == (1000, 1000)


def test_training_files_contain_no_test_pixels(tmp_path):
    outputs = []
    for seed in (5, 6):
        pixels = factories.generate_tissue(750, 500, seed=1)
        pixels[111:361, 133:383] = factories.generate_tissue(250, 250, seed)
        directory = tmp_path / str(seed)
        factories.write_slide(directory / "a.tif", pixels, mpp=2, compression="zlib")
        extract(write_table(directory, "a.tif,133,111,250,250"), directory / "set", overlap=0.2)
        outputs.append({p.relative_to(directory): p.read_bytes() for p in directory.rglob("*.jpg")})
    assert len(outputs[0]) > 4
    assert outputs[0].keys() == outputs[1].keys()
    differing = [str(name) for name in outputs[0] if outputs[0][name] != outputs[1][name]]
    assert differing == ["set/test/s0/s0_0.jpg"]


def test_slide_at_40x_gives_patches_at_20x(tmp_path):
    pixels = factories.generate_tissue(2000, 1000, seed=1)
    factories.write_slide(tmp_path / "a.tif", cv2.resize(pixels, (4000, 2000)), mpp=0.25)
    extract(write_table(tmp_path, "a.tif,0,0,2000,2000"), tmp_path / "set")
    for name, expected in (("test", pixels[:, :1000]), ("training", pixels[:, 1000:])):
        [file] = tmp_path.glob(f"set/{name}/s0/*")
        assert np.abs(np.asarray(Image.open(file), int) - expected).mean() < 4


def test_box_of_other_size_is_replaced_by_centred_patch(boxes, tmp_path):
    slide = boxes.parent / "a.tif"
    [scan] = read_scans(write_table(tmp_path, f"{slide},300,300,50,50", f"{slide},400,500,350,250"))
    assert scan.tests == (Region(200, 200, 250, 250), Region(450, 500, 250, 250))
    assert scan.resized_count == 2
    assert {*scan.tests, Region(400, 500, 350, 250)} <= set(scan.whitened_regions)


def test_missing_pixel_size_requires_explicit_mpp(tmp_path):
    factories.write_slide(tmp_path / "a.tif", factories.generate_tissue(500, 500))
    table = write_table(tmp_path, "a.tif,0,0,250,250")
    with pytest.raises(SlidekinError, match=r"a\.tif: it records no pixel size; pass --mpp"):
        read_scans(table)
    assert read_scans(table, mpp=2)[0].patch_px == 250
    table = write_table(tmp_path, "a.tif,0,0,250,250,4", header=f"{HEADER},mpp")
    assert read_scans(table, mpp=2)[0].patch_px == 125


@pytest.mark.parametrize("style", ["white on black", "ones", "drawn on transparent"])
def test_masked_artefacts_are_excluded(boxes, tmp_path, style):
    mask = np.zeros((30, 30), np.uint8)
    mask[20:] = 1
    images = {
        "white on black": mask * 255,
        "ones": mask,
        "drawn on transparent": np.dstack([0 * mask, 255 * mask]),
    }
    Image.fromarray(images[style]).save(tmp_path / "a.png")
    extract(
        write_table(tmp_path, f"{boxes.parent}/a.tif,0,250,250,250"),
        tmp_path / "set",
        artefacts=tmp_path,
    )
    assert [row["slide_y"] for row in read_patch_rows(tmp_path / "set")] == ["250"] * 3


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [("typo.png", (30, 30), "name matches 0"), ("a.png", (30, 60), "aspect ratio")],
)
def test_mask_that_matches_no_slide_is_rejected(boxes, tmp_path, name, size, cause):
    Image.new("L", size).save(tmp_path / name)
    with pytest.raises(SlidekinError, match=cause):
        extract(boxes, tmp_path / "set", artefacts=tmp_path)
    assert not list(tmp_path.glob("set/*"))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("{slide},query,900,0,250,250,", "line 2: .* lies outside"),
        ("{slide},query,,,,,", "line 2: a test box needs"),
        ("{slide},qeury,0,0,250,250,", "line 2: the split is 'qeury'"),
        ("{slide},index,0,0,250,250,", "no test box"),
        ("{slide},query,0,0,250,250,0", "line 2: mpp must be"),
        ("{slide},query,0,0,250,250,0.25", "smaller than one patch"),
        ("{slide},query,0,0,250,250,50", "coarser than 1x"),
        ("gone.tif,query,0,0,250,250,", "line 2: there is no file gone.tif"),
    ],
)
def test_invalid_table_is_rejected_with_cause(boxes, tmp_path, row, cause):
    header = "path,split,x,y,width,height,mpp"
    with pytest.raises(SlidekinError, match=cause):
        read_scans(write_table(tmp_path, row.format(slide=boxes.parent / "a.tif"), header=header))


def test_background_percentage_is_rejected(boxes, tmp_path):
    with pytest.raises(SlidekinError, match="background must be a fraction"):
        extract(boxes, tmp_path, background=70)


def test_existing_output_is_not_modified(boxes, tmp_path):
    (tmp_path / "patches.csv").write_text("mine")
    for output in (tmp_path, tmp_path / "patches.csv"):
        with pytest.raises(SlidekinError, match="new or empty directory"):
            extract(boxes, output)
    assert [p.read_text() for p in tmp_path.iterdir()] == ["mine"]
