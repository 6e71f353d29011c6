"""Small files are read, and feature files committed, several at a time."""

import h5py
import numpy as np
import pytest
from PIL import Image

from slidekin import Archive
from slidekin.applications.cells import add_cells
from slidekin.archive.ingest import segment_writer

CRASH_ON_OPEN = """
import os, sys
def inject_fault(event, arguments):
    if event == "open" and str(arguments[0]).endswith(("21.png", "22.png", "47.png")):
        os._exit(1)
sys.addaudithook(inject_fault)
"""


def test_crash_in_a_group_of_small_files_fails_only_its_file(
    tmp_path, monkeypatch, install_sitecustomize
):
    (directory := tmp_path / "patches").mkdir()
    noise = np.random.default_rng(0).integers(0, 40, (32, 32, 3), np.uint8)
    for index in range(96):
        Image.fromarray(noise + np.uint8([2 * index, 0, 200])).save(directory / f"{index:02}.png")
    monkeypatch.setenv("SLIDEKIN_THREADS", "1")
    reference = Archive.create(tmp_path / "reference", "colour_moments")
    reference.add(directory)
    install_sitecustomize(CRASH_ON_OPEN)
    archive = Archive.create(tmp_path / "archive", "colour_moments")
    result = archive.add(directory)
    assert [failure.path[-6:] for failure in result.failed] == ["21.png", "22.png", "47.png"]
    assert len(result.added) == 93
    for source in archive.sources():
        actual, expected = archive.tiles(source.name), reference.tiles(source.name)
        assert np.array_equal(actual.features, expected.features)
    query = reference.query(np.asarray(Image.open(directory / "23.png")))
    assert archive.search(query)[0].source == "23.png"


@pytest.mark.parametrize("interval_s", [0, 60])
def test_import_does_not_depend_on_the_commit_interval(tmp_path, monkeypatch, interval_s):
    monkeypatch.setattr(segment_writer, "_COMMIT_INTERVAL_S", interval_s)
    archive = Archive.create(tmp_path / "archive", None)
    features = np.random.default_rng(0).random((9, 3, 4), np.float32)
    for indices, mpp in ((range(0, 9, 3), None), (range(9), 0.5)):
        for index in indices:
            with h5py.File(tmp_path / f"{index}.h5", "w") as file:
                file["features"], file["coords"] = features[index], [[0, 0], [8, 0], [16, 0]]
        result = archive.import_features(tmp_path, mpp=mpp)
    assert (len(result.added), len(result.unchanged)) == (6, 3)
    assert archive.check().ok
    for index in range(9):
        assert archive.source(str(index)).mpp == 0.5
        assert np.array_equal(archive.tiles(str(index)).features, features[index])


def test_decoder_crash_in_add_cells_fails_only_its_file(tmp_path, install_sitecustomize):
    pixels = np.full((96, 96, 3), (235, 150, 190), np.uint8)
    for index in (20, 21, 23):
        pixels[index : index + 24, 30:54] = 80, 50, 130
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    install_sitecustomize(CRASH_ON_OPEN)
    fractions = []
    result = add_cells(tmp_path / "nuclei", tmp_path, progress=lambda _, f: fractions.append(f))
    (failure,) = result.failed
    assert failure.error == f"{tmp_path / '21.png'}: its decoder crashed (exit status 1)"
    assert [s.name for s in Archive.open(tmp_path / "nuclei").sources()] == ["20.png", "23.png"]
    assert fractions == [1 / 3, 1]
