import csv
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import slidekin
from doc_examples import run_examples
from radiology_factories import (
    PATIENT_NAME,
    create_dataset,
    generate_voxels,
    save_dataset,
    write_nifti,
    write_series,
)
from slidekin import Archive, Region, SlidekinError
from slidekin.readers.discovery import discover_images

HEAD, KNEE, SPINE = (generate_voxels((6, 96, 64), seed) for seed in range(3))


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scans")
    write_series(directory / "head", HEAD, name="IM{}")
    write_nifti(directory / "knee.nii.gz", np.concatenate([0 * KNEE[:1], KNEE]))
    write_nifti(directory / "spine.nii", SPINE)
    save_dataset(
        directory / "hand.dcm", create_dataset(generate_voxels((1, 80, 70), 4)[0], Modality="DX")
    )
    (directory / "cases.csv").write_text("name,patient\nhead,p1\nknee,p1\nspine,p2\n")
    return directory


def create_archive(directory, scans, **tiling):
    archive = Archive.create(directory, "hog", **tiling)
    assert not archive.add(scans, metadata=scans / "cases.csv").failed
    return archive


@pytest.fixture(scope="module")
def slice_archive(scans, tmp_path_factory):
    return create_archive(tmp_path_factory.mktemp("whole"), scans)


@pytest.fixture(scope="module")
def grid_archive(scans, tmp_path_factory):
    return create_archive(tmp_path_factory.mktemp("gridded"), scans, tile_px=32)


def test_each_nonblank_slice_is_one_tile(slice_archive):
    actual = {s.name: (s.kind, s.slices, s.tiles, s.mpp) for s in slice_archive.sources()}
    assert actual == {
        "hand.dcm": ("radiology", 1, 1, None),
        "head": ("radiology", 6, 6, 1000),
        "knee.nii.gz": ("radiology", 7, 6, 1000),
        "spine.nii": ("radiology", 6, 6, 1000),
    }


def test_a_slice_is_found_from_a_name_a_directory_its_file_or_an_array(slice_archive, scans):
    with slice_archive.open_slide("head") as slide:
        assert (slide.slices, slide.slice_height) == (6, 96)
    fourth = discover_images([scans / "head"]).candidates.popitem()[1].files[4]
    queries = [("head", 4), (scans / "head", 4), (fourth, None), (HEAD[4].astype(np.uint8), None)]
    for query_input, slice_index in queries:
        hit = slice_archive.search(query_input, slice=slice_index)[0]
        assert (hit.source, hit.slice, hit.y, hit.region) == ("head", 4, 0, (0, 384, 64, 96))
        assert hit.distance < 1e-3
    assert slice_archive.search("hand.dcm")[0].slice is None


def test_a_region_is_found_inside_its_slice(grid_archive, tmp_path):
    assert grid_archive.source("head").tiles == 6 * 6
    outside = write_series(tmp_path, HEAD[1:5])
    for query_input, slice_index in [("head", 3), (tmp_path, 2), (outside[2], None)]:
        hit = grid_archive.search(query_input, (32, 64, 32, 32), slice=slice_index)[0]
        assert (hit.source, hit.slice, hit.x, hit.y) == ("head", 3, 32, 64)
    assert grid_archive.search("head", hit.region)[0].id == hit.id
    assert grid_archive.query("head", hit.region).slice == 3


def test_no_tile_of_a_query_crosses_from_one_slice_to_the_next(grid_archive):
    assert grid_archive.query("head", (0, 80, 32, 32)).boxes.tolist() == [
        [0, 80, 32, 16],
        [0, 96, 32, 16],
    ]


def test_a_whole_volume_ranks_volumes(slice_archive, tmp_path):
    noisy = write_nifti(tmp_path / "again.nii", SPINE + generate_voxels(SPINE.shape, 9, 0) // 32)
    hits = slice_archive.search(noisy, by="source")
    assert (len(hits.query.boxes), len(hits), hits[0].source) == (6, 4, "spine.nii")


def test_a_case_is_as_near_as_its_volumes_together(slice_archive, tmp_path):
    mixed = write_nifti(tmp_path / "a.nii", np.concatenate([HEAD[:2], KNEE[:2], SPINE[:1]]))
    assert slice_archive.search(mixed, by="source")[0].distance > 0.1
    hits = slice_archive.search(mixed, by="patient")
    assert (len(hits), hits[0].metadata["patient"]) == (3, "p1")
    assert hits[0].distance < 1e-3
    case = slice_archive.query_case({"patient": "p1"})
    assert len(case.boxes) == 12
    others = slice_archive.search(case, by="patient", leave_out="patient")
    assert {hit.source for hit in others} == {"spine.nii", "hand.dcm"}


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda a: a.search("head", slice=6), "slices are 0 to 5"),
        (lambda a: a.search("head", slice=-1), "no slice -1"),
        (lambda a: a.search("hand.dcm", slice=1), "a single image"),
        (lambda a: a.search("head", (0, 100, 9, 9), slice=0), "outside the slice"),
        (lambda a: a.search("knee.nii.gz", slice=0), "blank"),
        (lambda a: a.search("head", by="ward"), "by tile, by source or by a column"),
        (lambda a: a.query_case("patient=p9"), "no case"),
        (lambda a: a.search("head").to_geojson(a.path / "out"), "cannot be exported to QuPath"),
    ],
)
def test_invalid_queries_are_refused(slice_archive, operation, message):
    with pytest.raises(SlidekinError, match=message):
        operation(slice_archive)


def test_reports_and_tables_name_the_slice_and_never_the_patient(grid_archive, tmp_path):
    hits = grid_archive.search("head", (32, 64, 32, 32), slice=3)
    page = hits.to_html()
    assert page.count("<b>head, slice 3</b>") >= 2
    assert set(re.findall('viewBox="(.*?)"', page)) <= {"0 0 64 96", "0 0 70 80"}
    hits.to_csv(tmp_path / "hits.csv")
    first = next(csv.DictReader((tmp_path / "hits.csv").read_text().splitlines()))
    assert (first["slice"], first["y"]) == ("3", "64")
    stored = b"".join(path.read_bytes() for path in grid_archive.path.rglob("*") if path.is_file())
    assert PATIENT_NAME[:8].encode() not in stored + page.encode()


def test_a_series_that_grows_or_moves_is_still_one_source(tmp_path):
    paths = write_series(tmp_path / "head", HEAD)
    delayed_path = paths[0].rename(tmp_path / "late")
    archive = Archive.create(tmp_path / "archive", "hog")
    archive.add(paths[1:3])
    delayed_path.rename(paths[0])
    assert archive.add(tmp_path / "head").tiles == 6
    assert len(archive.add((tmp_path / "head").rename(tmp_path / "moved")).relinked) == 1
    assert [(source.name, source.slices) for source in archive.sources()] == [("head", 6)]


def test_radiographs_are_one_tile_unless_the_kind_is_overridden(data, tmp_path):
    mammogram = data / "mias/images/mdb002.jpg"
    inferred = Archive.create(tmp_path / "guessed")
    assert inferred.add(mammogram).tiles == 1
    assert inferred.feature_sets[0].name == "densenet121"
    coloured = (np.asarray(Image.open(mammogram))[..., None] * [1, 0.5, 0.2]).astype(np.uint8)
    assert inferred.query(coloured).boxes.tolist() == [[0, 0, 1024, 1024]]
    assert inferred.query(mammogram, Region(300, 500, 200, 100)).boxes.tolist() == [
        [300, 500, 200, 100]
    ]
    overridden = Archive.create(tmp_path / "overruled", "hog", kind="slide", mask="none")
    assert overridden.add(mammogram).tiles == 4
    assert len(overridden.query(data / "mias/images/mdb003.jpg").boxes) == 4


def test_evaluate_takes_each_dicom_row_as_its_own_slice(data, tmp_path):
    scores = slidekin.evaluate(data / "radiology-files/labels.csv", encoder="hog", target="group")
    assert len(scores.hits) == 33
    assert (np.abs(scores.hits[:19, 0] - np.arange(19)) == 1).mean() > 0.8
    assert set(scores.hits[:8, 0]) <= set(range(8))


def test_body_parts_are_retrieved_with_the_default_encoder(data):
    scores = slidekin.evaluate(data / "vqa-rad/labels.csv")
    assert scores.settings["encoder"] == "densenet121"
    assert scores["eta_p"] >= 0.97


def test_documentation_examples_run(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("ct-head-series", "mr-head-series"):
        shutil.copytree(data / "radiology-files" / name, tmp_path / "scans" / name)
    shutil.copy(data / "radiology-files/nifti/pcasl.nii.gz", tmp_path / "scans")
    (tmp_path / "cases.csv").write_text(
        "name,patient\nct-head-series,p1\nmr-head-series,p1\npcasl,p2\n"
    )
    run_examples("radiology.md")
    assert "ct-head-series, slice 3" in (tmp_path / "hits.html").read_text()
