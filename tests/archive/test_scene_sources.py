import base64
import re
from pathlib import Path

import numpy as np
import pytest

import factories
from slidekin import Archive, find_floaters

pytestmark = pytest.mark.usefixtures("shared_reader")

SCANS = [
    factories.generate_tissue(768, 512, seed=1),
    factories.generate_tissue(512, 512, seed=2),
    factories.generate_tissue(512, 256, seed=3),
]
NAMES = ["a.ome.tif", "a.ome.tif#1", "a.ome.tif#2"]
BOX = 256, 0, 256, 256


@pytest.fixture
def path(tmp_path):
    return factories.write_scenes(tmp_path / "a.ome.tif", SCANS)


@pytest.fixture
def archive(path, tmp_path):
    archive = Archive.create(tmp_path / "archive", "colour_moments")
    result = archive.add(path)
    assert (result.added, result.source_count, result.tiles) == ([str(path)], 3, 12)
    return archive


def list_names(archive):
    return [source.name for source in archive.sources()]


def test_each_scene_is_a_source_that_shows_its_own_pixels(archive, path):
    assert [(s.name, s.scene, s.tiles) for s in archive.sources()] == list(
        zip(NAMES, range(3), (6, 4, 2), strict=True)
    )
    assert archive.add(path).unchanged == [str(path)]
    for scene, pixels in enumerate(SCANS):
        expected = pixels[:256, 256:512]
        for query in (archive.query(expected, mpp=1), archive.query(f"{path}#{scene}", BOX)):
            hits = archive.search(query, k=1)
            assert (hits[0].source, hits[0].scene, hits[0].region) == (NAMES[scene], scene, BOX)
            assert hits.warnings == []
        encoded = re.findall(r"data:image/jpeg;base64,([\w+/=]+)", hits.to_html())
        images = [factories.decode_image(base64.b64decode(text)) for text in encoded]
        crops = [image for image in images if image.shape == expected.shape]
        assert len(crops) == 2
        assert all(np.abs(crop.astype(int) - expected).mean() < 6 for crop in crops)
        with archive.open_slide(NAMES[scene]) as slide:
            assert np.array_equal(slide.read_thumbnail(slide.bounds, 999), pixels)


def test_query_without_a_scene_says_which_was_used(archive, path):
    for result in (archive.search(path), archive.search(path, BOX), find_floaters(archive, path)):
        assert "scene 0 was used" in result.warnings[0].message
    assert find_floaters(archive, NAMES[1]).scene == 1


def test_row_of_a_file_applies_to_every_scene(path, tmp_path):
    (tmp_path / "t.csv").write_text("file,patient,organ\na.ome.tif,P1,colon\na.ome.tif#2,P1,skin\n")
    archive = Archive.create(tmp_path / "archive", "colour_moments")
    archive.add(path, metadata=tmp_path / "t.csv")
    assert [source.metadata["organ"] for source in archive.sources()] == ["colon", "colon", "skin"]
    (tmp_path / "t.csv").write_text("file,patient\na,P2\n")
    archive.add(metadata=tmp_path / "t.csv")
    assert [source.metadata["patient"] for source in archive.sources()] == ["P2"] * 3


def test_scenes_are_relinked_and_removed_with_their_file(archive, path):
    renamed = path.rename(path.with_name("b.ome.tif"))
    assert archive.relink(renamed) == [str(renamed)]
    assert archive.remove("b.ome.tif#1") == ["b.ome.tif#1"]
    assert archive.add(renamed).tiles == 4
    assert archive.remove(f"{renamed}#0") == ["b.ome.tif"]
    assert archive.remove("b.ome.tif") == ["b.ome.tif#2", "b.ome.tif#1"]
    assert archive.add(renamed).source_count == len(archive.remove(renamed)) == 3


def test_replaced_file_keeps_no_old_scene_and_an_empty_scene_hides_none(archive, path):
    factories.write_scenes(path, [factories.compose_on_glass(768, 512, {}), SCANS[2]])
    result = archive.add(path)
    assert (result.added, result.empty, list_names(archive)) == ([str(path)], [], [NAMES[1]])
    assert "scene 0 is empty" in [warning.message for warning in result.warnings]
    assert archive.add(path).unchanged == [str(path)] and archive.check().ok


def test_marks_and_exports_tell_scenes_apart(archive, tmp_path):
    archive.mark(archive.query(NAMES[1], BOX), 0, 2, "Ann")
    assert [len(archive.marks(archive.query(name, BOX))) for name in NAMES] == [0, 1, 0]
    written = archive.export_features(tmp_path / "features").written
    assert len({Path(file).name for file in written}) == 3
    hits = archive.search(NAMES[1], k=99)
    assert len(hits.to_geojson(tmp_path / "qupath")) == 3
    hits.to_csv(tmp_path / "hits.csv")
    assert "scene" in (tmp_path / "hits.csv").read_text().splitlines()[0]


def test_backfill_reads_each_scene(archive):
    archive.add_encoder("colour_histogram")
    query = archive.query(NAMES[2], BOX, encoder="colour_histogram")
    assert archive.tiles(NAMES[2], "colour_histogram").features[1] == pytest.approx(
        query.features[0]
    )
