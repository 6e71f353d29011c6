"""Floater detection on slides that are composed from parts of the real atlas slides."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile

import factories
from doc_examples import run_examples
from slidekin import Archive, ReadError, SlidekinError, find_floaters

HOST, ORIGIN = "endometrial-polyp_HE.tif", "myxoidliposarcoma_HE.tif"
FLOATER_CENTRE = 4000, 2500


def extract_disc(data, name, x, y, size_px, degrees=0):
    """Return a circular crop of an atlas slide, rotated by ``degrees``."""
    pixels = tifffile.imread(data / "atlas-slides/slides" / name)[y : y + size_px, x : x + size_px]
    rotation = cv2.getRotationMatrix2D((size_px / 2, size_px / 2), degrees, 1)
    pixels = cv2.warpAffine(pixels, rotation, (size_px, size_px))
    pixels[np.hypot(*(np.mgrid[:size_px, :size_px] - size_px / 2)) > size_px / 2 - 2] = (
        factories.GLASS_LEVEL
    )
    return pixels


@pytest.fixture(scope="module")
def biopsy(data):
    return {
        (100, 100): extract_disc(data, HOST, 0, 0, 2000),
        (2400, 100): extract_disc(data, HOST, 2200, 300, 1400, 80),
        (1800, 2000): extract_disc(data, HOST, 1000, 2400, 1200, 200),
    }


@pytest.fixture(scope="module")
def scene(data, biopsy):
    return factories.compose_on_glass(
        4800, 3300, biopsy | {(3400, 1900): extract_disc(data, ORIGIN, 900, 900, 1200, 37)}
    )


@pytest.fixture(scope="module")
def slide(scene, tmp_path_factory):
    return factories.write_slide(tmp_path_factory.mktemp("floaters") / "a & <b>.tif", scene)


@pytest.fixture(scope="module")
def result(atlas, slide):
    return find_floaters(atlas, slide)


@pytest.fixture
def atlas_copy(atlas, tmp_path):
    shutil.copytree(atlas.path, tmp_path / "cases")
    return Archive.open(tmp_path / "cases")


def get_only_suspect(fragments):
    [suspect] = [fragment for fragment in fragments if fragment.suspect]
    centre = suspect.x + suspect.width / 2, suspect.y + suspect.height / 2
    assert centre == pytest.approx(FLOATER_CENTRE, abs=100)
    return suspect


def test_rotated_floater_with_the_host_stain_is_traced(result, data):
    suspect = get_only_suspect(result)
    assert len(result) == 4
    assert Path(suspect.origin).samefile(data / "atlas-slides/slides" / ORIGIN)
    assert [hit.source for hit in suspect.matches] == [ORIGIN] * 3
    assert all((fragment.score > 0.5) == fragment.suspect for fragment in result)


def test_floater_is_traced_when_the_host_is_not_stored(atlas_copy, slide):
    atlas_copy.remove(HOST)
    assert get_only_suspect(find_floaters(atlas_copy, slide)).origin_source == ORIGIN


def test_stored_slide_is_not_the_origin_of_its_own_floater(atlas_copy, slide):
    atlas_copy.remove(HOST)
    atlas_copy.add(slide)
    assert get_only_suspect(find_floaters(atlas_copy, slide.name)).origin_source == ORIGIN


def test_slide_at_another_scale_is_tiled_in_microns(atlas, scene, tmp_path):
    path = factories.write_slide(tmp_path / "10x.tif", cv2.pyrDown(scene), mpp=1)
    [suspect] = [fragment for fragment in find_floaters(atlas, path) if fragment.suspect]
    assert suspect.origin_source == ORIGIN
    assert suspect.region == pytest.approx((1700, 950, 600, 600), abs=50)


def test_floater_with_no_stored_origin_is_flagged(atlas_copy, data, biopsy, tmp_path):
    floater_name = "amyloid_crystalviolet.tif"
    atlas_copy.remove(floater_name)
    components = biopsy | {(3400, 1900): extract_disc(data, floater_name, 1400, 1400, 1200)}
    path = factories.write_slide(
        tmp_path / "slide.tif", factories.compose_on_glass(4800, 3300, components)
    )
    suspect = get_only_suspect(find_floaters(atlas_copy, path))
    assert suspect.origin is None
    assert suspect.verdict == "foreign, origin not in this archive"


def test_fragments_of_one_biopsy_are_not_flagged(atlas_copy, biopsy, tmp_path):
    atlas_copy.remove(HOST)
    path = factories.write_slide(
        tmp_path / "slide.tif", factories.compose_on_glass(4000, 3300, biopsy)
    )
    assert [fragment.verdict for fragment in find_floaters(atlas_copy, path)] == ["own tissue"] * 3


@pytest.mark.parametrize("count", [0, 1])
def test_slide_with_fewer_than_two_fragments_has_no_suspect(atlas, tmp_path, count):
    components = {(200, 200): factories.generate_tissue(600, 600)} if count else {}
    result = find_floaters(
        atlas,
        factories.write_slide(
            tmp_path / "a.tif", factories.compose_on_glass(1200, 1200, components)
        ),
    )
    assert [fragment.suspect for fragment in result] == [False] * count
    assert f"0 suspects among {count} fragment" in result.to_html()


def test_report_shows_the_suspect_with_its_matches_and_escapes_names(result):
    page = result.to_html()
    assert f"foreign, likely from {ORIGIN}" in page
    assert page.count("<img") == 5
    assert "a &amp; &lt;b&gt;.tif" in page
    assert "<b>.tif" not in page


def test_floaters_command_writes_json_keys_and_geojson(cli, atlas, slide, result, tmp_path):
    fragments = cli("floaters", atlas.path, slide, "--geojson", tmp_path / "a.geojson")["fragments"]
    for key in ("x", "y", "width", "height", "suspect", "origin", "score"):
        assert [fragment[key] for fragment in fragments] == pytest.approx(
            [getattr(fragment, key) for fragment in result]
        )
    features = json.loads((tmp_path / "a.geojson").read_text())["features"]
    for feature, fragment in zip(features, result, strict=True):
        assert feature["geometry"]["coordinates"][0][0] == [fragment.x, fragment.y]
        assert (feature["properties"]["classification"]["name"] == "Suspect") == fragment.suspect


def test_outputs_do_not_overwrite_the_slide(result, slide):
    for write in (result.report, result.to_geojson):
        with pytest.raises(SlidekinError, match="overwritten"):
            write(slide)


def test_missing_slide_or_directory_is_rejected(atlas, tmp_path):
    with pytest.raises(ReadError, match="no such file"):
        find_floaters(atlas, tmp_path / "absent.tif")
    with pytest.raises(ReadError, match="directory"):
        find_floaters(atlas, tmp_path)


def test_archive_of_local_descriptors_is_rejected(slide, tmp_path):
    with pytest.raises(SlidekinError, match="first encoder"):
        find_floaters(Archive.create(tmp_path, "sift"), slide)


@pytest.mark.usefixtures("atlas_copy")
def test_documentation_examples_run(slide, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(slide, "biopsy.tif")
    run_examples("floaters.md")
    assert ORIGIN in Path("floaters.html").read_text()
