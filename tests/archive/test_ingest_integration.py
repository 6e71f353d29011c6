"""Integration of ingest with image kinds, series, derived encoders and exports."""

import shutil

import h5py
import numpy as np
import pytest
from PIL import Image

import factories
from slidekin import Archive, SlidekinError


@pytest.fixture(scope="module")
def eyepiece(data, tmp_path_factory):
    """A grey photo of tissue in a round black field, which could be a slice of a body."""
    field = np.asarray(Image.open(min(data.glob("monuseg/images/*"))).convert("L"))
    path = tmp_path_factory.mktemp("eyepiece") / "eyepiece.png"
    Image.fromarray(field * (np.hypot(*np.mgrid[-500:500, -500:500]) < 475)).save(path)
    return path


def get_kinds(archive):
    return {source.name: source.kind for source in archive.sources()}


def test_only_an_unambiguous_radiograph_is_radiology_among_slides(data, slides, eyepiece, tmp_path):
    archive = Archive.create(tmp_path / "archive", "colour_moments")
    archive.add([slides / "a.tif", slides / "b.tif", eyepiece])
    archive.add(data / "mias/images/mdb002.jpg")
    assert get_kinds(archive)["eyepiece.png"] == "slide"
    assert get_kinds(archive)["mdb002.jpg"] == "radiology"


def test_microscope_scale_overrides_the_inferred_kind(data, tmp_path):
    path = data / "mias/images/mdb002.jpg"
    archive = Archive.create(tmp_path / "archive", "colour_moments", mask="none")
    assert archive.add(path).tiles == 1
    assert archive.add(path, mpp=0.5).tiles == 4
    sized_archive = Archive.create(tmp_path / "sized", "colour_moments", tile_um=100, mask="none")
    sized_archive.add(path)
    assert get_kinds(archive) == get_kinds(sized_archive) == {"mdb002.jpg": "slide"}


def test_series_stays_one_source_without_its_first_file_and_is_removed_as_one(data, tmp_path):
    directory = shutil.copytree(data / "radiology-files/mr-head-series", tmp_path / "head")
    directory.chmod(0o755)
    archive = Archive.create(tmp_path / "archive", "colour_moments")
    archive.add(directory)
    (directory / archive.source("head").path).unlink()
    archive.add(directory)
    assert [(source.name, source.slices) for source in archive.sources()] == [("head", 10)]
    with pytest.raises(SlidekinError, match="QuPath"):
        archive.heatmap(archive.query("head"), "head").to_geojson(tmp_path / "map.geojson")
    with pytest.raises(SlidekinError, match="no source"):
        archive.remove(tmp_path)
    assert archive.remove(directory, sorted(directory.iterdir())[4]) == ["head"]


def test_derived_features_export_and_local_features_give_heat_maps(tmp_path):
    slide = factories.write_slide(tmp_path / "a.tif", factories.generate_tissue(1024, 512), mpp=0.5)
    archive = Archive.create(tmp_path / "archive", ["lbp+colour_moments", "local_lbp"])
    archive.add(slide)
    with h5py.File(archive.export_features(tmp_path / "out").written[0]) as file:
        assert np.array_equal(file["features"], archive.tiles("a.tif").features)
    query = archive.query_tile(1, encoder="local_lbp")
    assert archive.heatmap(query, "a.tif").likeness.tolist() == [0, 1]


def test_add_features_refuses_ragged_rows_and_accepts_a_numeric_name(tmp_path):
    archive = Archive.create(tmp_path / "archive", encoder=None)
    with pytest.raises(SlidekinError, match="as many values"):
        archive.add_features("ragged", [[1, 2], [3]])
    archive.add_features(7, [[1, 2]])
    assert archive.source("7").tiles == 1
