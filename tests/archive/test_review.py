"""Sources that format 1 stored wrongly are indexed again by the next ``add``."""

import sqlite3
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import factories
from radiology_factories import create_dataset, generate_voxels, save_dataset
from slidekin import Archive
from slidekin.readers import discovery
from slidekin.readers.discovery import Candidate, Discovery
from slidekin.reports.images import encode_jpeg

pytestmark = pytest.mark.usefixtures("shared_reader")

LABEL_JPEG = encode_jpeg(
    factories.compose_on_glass(512, 256, {(0, 0): generate_voxels((1, 99, 99))[0, ..., None]})
)


@pytest.fixture
def archive(tmp_path):
    return Archive.create(tmp_path / "archive", "colour_moments")


def execute_sql(archive, statement, *parameters):
    with closing(sqlite3.connect(archive.path / "catalogue.sqlite")) as connection, connection:
        connection.execute(statement, parameters)
        connection.execute("UPDATE sources SET reader_version = 0")
        connection.execute("UPDATE state SET value = hex(randomblob(8)) WHERE key = 'revision'")


def assert_label_is_gone(archive):
    for file in filter(Path.is_file, archive.path.rglob("*")):
        assert LABEL_JPEG[-900:-850] not in file.read_bytes()


def test_image_with_burned_in_annotation_leaves_no_pixels(archive, tmp_path):
    path = save_dataset(
        tmp_path / "a.dcm", create_dataset(generate_voxels()[0], BurnedInAnnotation="YES")
    )
    archive.add(path)
    assert archive.thumbnail("a.dcm") is None
    assert "base64" not in archive.search(path).to_html()
    execute_sql(archive, "INSERT INTO thumbnails VALUES (0, ?)", LABEL_JPEG)
    archive.add()
    assert archive.thumbnail("a.dcm") is None
    assert_label_is_gone(archive)


@pytest.mark.parametrize(
    ("statement", "parameters", "mark_count"),
    [
        ("UPDATE thumbnails SET jpeg = ? WHERE first_tile = 0", [LABEL_JPEG], 1),
        ("UPDATE sources SET mpp = NULL, own_mpp = NULL WHERE first_tile = 0", [], 1),
        ("UPDATE sources SET width = 800 WHERE first_tile = 0", [], 0),
    ],
    ids=["pixels", "scale", "size"],
)
def test_only_a_misread_source_is_indexed_again(archive, slides, statement, parameters, mark_count):
    archive.add([slides / "a.tif", slides / "b.tif"], metadata=slides / "cases.csv")
    expected = archive.source("a.tif")
    archive.mark(archive.query("b.tif"), 1, 2, "Ann")
    box = archive.query_tile(1).region
    execute_sql(archive, statement, *parameters)
    result = archive.add()
    assert result.added == [str(slides / "a.tif")] and archive.source("a.tif") == expected
    assert [archive.query_tile(mark.id).region for mark in archive.marks()] == [box] * mark_count
    assert any("marks deleted" in w.message for w in result.warnings) == (mark_count == 0)
    assert_label_is_gone(archive)
    assert archive.add().added == []


def test_channel_files_that_were_sources_of_their_own_become_one(archive, data, monkeypatch):
    directory = (data.parent / "failing-inputs/file-per-channel").resolve()
    separate = {path: Candidate(path, path, (path,)) for path in sorted(directory.glob("*.tif"))}
    with monkeypatch.context() as patch:
        patch.setattr(discovery, "discover_images", lambda _: Discovery(separate))
        assert archive.add(directory).source_count == 4
    execute_sql(archive, "SELECT 1")
    archive.add()
    assert len(archive.sources()) == 1 and archive.check().ok


def test_missing_scenes_are_added(archive, tmp_path):
    scans = factories.generate_tissue(512, 512), factories.generate_tissue(512, 256, seed=1)
    archive.add(factories.write_scenes(tmp_path / "a.ome.tif", scans))
    archive.remove("a.ome.tif#1")
    execute_sql(archive, "UPDATE sources SET scene_count = 1")
    archive.add()
    assert [source.name for source in archive.sources()] == ["a.ome.tif", "a.ome.tif#1"]


@pytest.mark.parametrize("name", ["smear.tif", "smear.png"])
def test_smear_with_too_few_tiles_is_indexed_again(tmp_path, name):
    pixels = np.full((1024, 1024, 3), factories.GLASS_LEVEL, np.uint8)
    for centre in np.random.default_rng(0).integers(64, 960, (60, 2)).tolist():
        cv2.circle(pixels, centre, 11, (130, 180, 200), -1)
    Image.fromarray(pixels).save(tmp_path / name)
    archive = Archive.create(tmp_path / "archive", "colour_moments")
    tile_count = archive.add(tmp_path / name, mpp=2).tiles
    execute_sql(archive, "UPDATE sources SET tiles = tiles - 1")
    assert archive.add().added == []
    execute_sql(archive, "UPDATE sources SET tiles = 2")
    assert archive.add().added == [str(tmp_path / name)]
    assert archive.source(name).tiles == tile_count > 20
