import csv
import shutil

import numpy as np
import pytest
from PIL import Image

import factories
from doc_examples import run_examples
from slidekin import Archive, SlidekinError
from slidekin.applications.cells import add_cells, classify, find_nuclei, voting

ROUND, LONG = (12, 11), (22, 8)
TABLE = "file,organ,patient\na.png,Round,p1\nb.png,Round,p1\nc.png,Round,p2\nd.png,Long,p3\n"


@pytest.fixture(scope="module")
def cell_directory(scene, tmp_path_factory):
    """Four labelled images of 36 nuclei, a query with 24 long ones, and the outputs of cells.md."""
    cell_directory = tmp_path_factory.mktemp("cells")
    (cell_directory / "fields").mkdir()
    for seed, name in enumerate("abcd"):
        pixels = scene(384, 384, LONG if name == "d" else ROUND, seed)[0]
        Image.fromarray(pixels).save(cell_directory / "fields" / f"{name}.png")
    (cell_directory / "fields.csv").write_text(TABLE)
    pixels, labels = map(
        np.hstack, zip(scene(256, 384, LONG, 8), scene(128, 384, ROUND, 9), strict=True)
    )
    Image.fromarray(pixels).save(cell_directory / "new.png")
    Image.fromarray(labels > 0).save(cell_directory / "new_mask.png")
    factories.write_slide(cell_directory / "slide.tif", scene(1024, 768)[0], 0.25)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(cell_directory)
        run_examples("cells.md")
    return cell_directory


@pytest.fixture
def archive(cell_directory):
    return Archive.open(cell_directory / "nuclei")


@pytest.mark.parametrize("index", [None, "ksh", "itq"])
def test_each_nucleus_votes_for_its_class(cell_directory, archive, index):
    nuclei = find_nuclei(cell_directory / "new.png")
    verdict = classify(archive, nuclei, "Organ", index=index)
    assert [(tally.value, tally.nuclei) for tally in verdict.tallies] == [
        ("Long", 24),
        ("Round", 12),
    ]
    assert np.array_equal(verdict.tally_indices, nuclei.centres[:, 0] > 256)


def test_overlay_and_csv_agree_on_each_vote(cell_directory, archive, tmp_path):
    classify(archive, find_nuclei(cell_directory / "new.png"), "organ").to_csv(
        tmp_path / "votes.csv"
    )
    overlay = np.asarray(Image.open(cell_directory / "vote.png"))
    rows = list(csv.DictReader((tmp_path / "votes.csv").read_text().splitlines()))
    assert len(rows) == 36
    for row in rows:
        red = overlay[round(float(row["centre_y"])), round(float(row["centre_x"])), 0]
        assert row["vote"] == ("Round" if red > 128 else "Long")


def test_vote_is_corrected_for_class_frequency(cell_directory, archive):
    assert (
        classify(archive, find_nuclei(cell_directory / "new.png"), "organ", k=100).label == "Long"
    )


def test_query_image_and_its_copy_are_excluded(cell_directory, archive, tmp_path):
    for path in (
        cell_directory / "fields/d.png",
        shutil.copy(cell_directory / "fields/d.png", tmp_path),
    ):
        assert classify(archive, find_nuclei(path), "organ").label == "Round"


def test_left_out_patient_is_excluded_from_vote_and_index_fit(cell_directory, archive, monkeypatch):
    training_features, build_searcher = [], voting.build_memory_searcher
    monkeypatch.setattr(
        voting,
        "build_memory_searcher",
        lambda *args: training_features.append(args[1]) or build_searcher(*args),
    )
    nuclei = find_nuclei(cell_directory / "fields/a.png")
    verdict = classify(archive, nuclei, "patient", index="ksh", leave_out="patient")
    assert [tally.value for tally in verdict.tallies] == ["p2"]
    expected = [archive.tiles(name).features for name in ("c.png", "d.png")]
    assert np.array_equal(training_features, [np.vstack(expected)])


def test_vote_without_sources_or_nuclei_is_rejected(cell_directory, archive):
    nuclei = find_nuclei(cell_directory / "new.png")
    with pytest.raises(SlidekinError, match="left to vote"):
        classify(archive, nuclei, "organ", where="organ=liver")
    with pytest.raises(SlidekinError, match="no nuclei"):
        classify(archive, find_nuclei(np.full((9, 9, 3), 255, np.uint8), mpp=0.5), "organ")


def test_incompatible_features_are_rejected(cell_directory, archive, tmp_path):
    masked = find_nuclei(cell_directory / "new.png", mask=cell_directory / "new_mask.png")
    with pytest.raises(SlidekinError, match="leave the masks out"):
        classify(archive, masked, "organ")
    result = add_cells(
        tmp_path / "masked", sorted(cell_directory.glob("new*")), masks=cell_directory
    )
    assert (len(result.added), result.tiles, result.failed) == (1, 36, [])
    with pytest.raises(SlidekinError, match="give masks here too"):
        add_cells(tmp_path / "masked", cell_directory / "fields")
    Archive.create(tmp_path / "precomputed", encoder=None).add_features("a", masked.features)
    for archive_path in (
        tmp_path / "precomputed",
        Archive.create(tmp_path / "slides", "texture").path,
    ):
        with pytest.raises(SlidekinError, match="nuclei need a new one"):
            add_cells(archive_path, cell_directory / "fields")


def test_repeated_add_processes_only_changed_images(cell_directory, tmp_path):
    fields, path = (
        shutil.copytree(cell_directory / "fields", tmp_path / "fields"),
        tmp_path / "nuclei",
    )
    assert add_cells(path, fields).tiles == 144
    fields = fields.rename(tmp_path / "moved")
    shutil.copy(cell_directory / "new.png", fields / "a.png")
    (fields / "broken.png").write_bytes(b"\x89PNG")
    Image.new("RGB", (99, 99), (240, 170, 200)).save(fields / "bare.png")
    second_result = add_cells(path, fields)
    outcomes = (
        second_result.added,
        second_result.unchanged,
        second_result.relinked,
        second_result.empty,
        second_result.failed,
    )
    assert list(map(len, outcomes)) == [1, 3, 3, 1, 1]
    (tmp_path / "table.csv").write_text("file,organ,mpp\nb.png,colon,\nc.png,skin,0.5\n")
    third_result = add_cells(path, fields, metadata=tmp_path / "table.csv")
    archive = Archive.open(path)
    assert third_result.added == [str(fields / "c.png")]
    assert (archive.source("b.png").mpp, archive.source("c.png").mpp) == (None, 0.5)
    assert archive.source("b.png").metadata == {"organ": "colon"}
    assert np.array_equal(archive.tiles("b.png").boxes, find_nuclei(fields / "b.png").boxes)
    assert archive.check().ok


def test_classify_command_prints_json_with_null_mpp(cell_directory, cli):
    document = cli(
        "cells",
        "classify",
        cell_directory / "nuclei",
        cell_directory / "new.png",
        "--vote",
        "organ",
    )
    assert (document["label"], document["nuclei"], document["mpp"]) == ("Long", 36, None)
    assert document["vote"][1] == {"value": "Round", "share": pytest.approx(1 / 3), "nuclei": 12}
