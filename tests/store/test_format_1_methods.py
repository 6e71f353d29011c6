"""What release 0.1.0 stored with each encoder, index and application gives the same results.

``make_format_1_methods.py`` made the fixture. Never replace it.
"""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import slidekin
from slidekin import Archive
from slidekin.applications import cells, mammograms
from slidekin.encoders.device import TorchEncoder
from slidekin.encoders.registry import get_trainable_network

FIXTURE = Path(__file__).with_name("format-1-methods.tar.xz")
with tarfile.open(FIXTURE) as fixture_file:
    EXPECTED = json.load(fixture_file.extractfile("./expected.json"))
# The fixture's networks ran in float32. OpenVINO may use bfloat16, which has 8 significant bits.
NETWORKS = ("texture", "densenet121", "inception_v3", "vgg16")
NETWORK_TOLERANCE, FLOAT32_TOLERANCE = 0.05, 1e-3
# Arrays that are still read, and the arrays that a new fit stores in their place.
SUCCESSOR_ARRAYS = {"effort": {"tier_parameters", "tier_limits"}}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The unpacked fixture. A test that writes to an archive uses ``writable_root``."""
    directory = tmp_path_factory.mktemp("format-1-methods")
    shutil.unpack_archive(FIXTURE, directory, filter="data")
    return directory


@pytest.fixture
def writable_root(root, tmp_path):
    return shutil.copytree(root, tmp_path / "copy", ignore=shutil.ignore_patterns("models"))


def list_array_names(archive, index):
    with closing(sqlite3.connect(archive.path / "catalogue.sqlite")) as connection:
        query = "SELECT a.name FROM arrays a JOIN indexes i ON a.index_id = i.id WHERE i.name = ?"
        return {name for (name,) in connection.execute(query, [index])}


@pytest.mark.parametrize("name", EXPECTED["sources"])
def test_archive_opens_with_all_sources(root, name):
    archive = Archive.open(root / name)
    assert archive.check().ok
    sources = [[s.name, s.tiles, s.kind, s.metadata] for s in archive.sources()]
    assert sources == EXPECTED["sources"][name]


@pytest.mark.parametrize("name", EXPECTED["searches"])
def test_stored_recipe_is_accepted_and_gives_released_hits(root, name):
    search = EXPECTED["searches"][name]
    archive = Archive.open(root / search["archive"])
    hits = archive.search(root / search["query"], search["region"], k=8, **search["options"])
    assert hits
    assert sorted([hit.id, hit.source, list(hit.region)] for hit in hits) == sorted(
        hit[:3] for hit in search["hits"]
    )
    tolerance = NETWORK_TOLERANCE if name in NETWORKS else FLOAT32_TOLERANCE
    expected_distances = {tile_id: distance for tile_id, *_, distance in search["hits"]}
    assert {hit.id: hit.distance for hit in hits} == pytest.approx(expected_distances, tolerance)


@pytest.mark.parametrize("name", EXPECTED["indexes"])
def test_stored_index_gives_released_neighbours(root, name):
    archive, expected = Archive.open(root / "indexes"), EXPECTED["indexes"][name]
    nearest = archive.search_features(EXPECTED["index_queries"], k=5, index=name)
    assert nearest.ids.tolist() == expected["ids"]
    np.testing.assert_allclose(nearest.distances, expected["distances"], FLOAT32_TOLERANCE, 1e-5)


def test_stored_indexes_cover_new_features(writable_root):
    archive = Archive.open(writable_root / "indexes")
    # Growth by more than a quarter makes osh update its stored sketch.
    features = np.random.default_rng(1).normal(128, 40, (160, 24))
    ids = archive.add_features("new", features, metadata={"label": "new"})
    assert archive.check().ok
    for name in EXPECTED["indexes"]:
        nearest = archive.search_features(features[:1], 160, where={"label": "new"}, index=name)
        assert sorted(nearest.ids[0]) == list(ids), name


def test_refitted_indexes_take_released_options_and_store_released_array_names(writable_root):
    archive = Archive.open(writable_root / "indexes")
    for name, expected in EXPECTED["indexes"].items():
        released_names = list_array_names(archive, name)
        archive.index(name, **expected["options"])
        expected_names = {new for old in released_names for new in SUCCESSOR_ARRAYS.get(old, [old])}
        assert expected_names <= list_array_names(archive, name), name


@pytest.mark.parametrize(
    ("path", "region", "grades"),
    [("query.png", None, {2: 2, 4: 0}), ("images/a.png", (64, 0, 64, 64), {2: 2, 4: 1})],
)
def test_stored_marks_belong_to_their_query(root, path, region, grades):
    archive = Archive.open(root / "images")
    marks = archive.marks(archive.query(root / "inputs" / path, region, encoder="lbp"))
    assert {mark.id: mark.grade for mark in marks} == grades
    assert {mark.judge for mark in marks} == {"first judge", "second judge"}


def test_stored_nuclei_give_released_vote(root):
    nuclei = cells.find_nuclei(root / "inputs/field.png", mpp=0.25)
    verdict = cells.classify(Archive.open(root / "cells"), nuclei, "label")
    shares = {tally.value: tally.share for tally in verdict.tallies}
    assert shares == pytest.approx(EXPECTED["cells"]["shares"], FLOAT32_TOLERANCE)


def test_stored_cell_fingerprints_match_same_images_and_options(writable_root):
    images, options = writable_root / "inputs/fields", EXPECTED["cells"]["options"]
    result = cells.add_cells(writable_root / "cells", images, **options)
    assert (len(result.unchanged), result.added, result.failed) == (2, [], [])


def test_stored_mammogram_regions_give_released_vote(root):
    archive, expected = Archive.open(root / "mammograms"), EXPECTED["mammograms"]
    region = mammograms.circle(70, 128, 24)
    verdict = mammograms.classify(archive, root / "inputs/mammogram.png", region)
    assert verdict.finding == expected["finding"]
    assert verdict.mass_share == pytest.approx(expected["mass_share"], FLOAT32_TOLERANCE)
    distances = {hit.source: hit.distance for hit in verdict.hits}
    assert distances == pytest.approx(expected["distances"], FLOAT32_TOLERANCE)


def test_stored_mammogram_regions_are_not_added_again(writable_root):
    table = writable_root / "inputs/mammograms/regions.csv"
    result = mammograms.add_regions(writable_root / "mammograms", table)
    assert (result.added, result.masses, result.normal) == (0, 2, 2)


@pytest.mark.parametrize("method", EXPECTED["models"])
def test_trained_model_gives_released_recipe_and_features(root, method):
    encoder = TorchEncoder(get_trainable_network(root / "models" / method), "cpu")
    tile, expected = np.array(Image.open(root / "inputs/patches/0.png")), EXPECTED["models"][method]
    assert encoder.recipe == expected["recipe"]
    np.testing.assert_allclose(encoder.encode(tile[None])[0], expected["features"], atol=1e-4)


@pytest.mark.parametrize("method", ["cnn", "autoencoder", "dbn"])
def test_training_writes_released_config_and_tensor_names(root, tmp_path, method):
    released = root / "models" / method
    slidekin.train(root / "inputs/patches/labels.csv", tmp_path, method, epochs=1, size_px=32)
    released_config, config = (
        json.loads((directory / "config.json").read_text()) for directory in (released, tmp_path)
    )
    assert released_config.items() <= config.items()
    released_shapes, shapes = (
        {name: tensor.shape for name, tensor in load_file(directory / "model.safetensors").items()}
        for directory in (released, tmp_path)
    )
    assert shapes == released_shapes


def test_finished_training_is_recognised_by_its_settings_and_example_digest(root):
    table = root / "inputs/patches/labels.csv"
    result = slidekin.train(table, root / "models/cnn", "cnn", epochs=1, size_px=32)
    assert (result.epochs_run, len(result.history)) == (0, 1)
