import csv
import shutil
from itertools import product

import cv2
import numpy as np
import pytest
from PIL import Image

from doc_examples import run_examples
from radiology_factories import create_dataset, generate_voxels, save_dataset, write_nifti
from slidekin import Archive, Region, Slide, SlidekinError
from slidekin.applications.mammograms import (
    add_regions,
    circle,
    classify,
    graph_cut,
    priors,
    regions,
    segment,
)
from slidekin.applications.mammograms.breast import sample_breast_region
from slidekin.applications.mammograms.tables import read_entries
from slidekin.encoders.registry import load_encoder

MASS_COUNT = 6


def create_mammogram(seed, centre=None):
    """Half an oval of tissue and a marker; around ``centre``, a bright oval mass and its mask."""
    breast = cv2.ellipse(np.zeros((320, 256)), (0, 160), (190, 150), 0, 0, 360, 1, -1)
    mask = np.zeros(breast.shape, np.uint8)
    if centre:
        cv2.ellipse(mask, centre, (30, 16), 25 * seed, 0, 360, 1, -1)
    tissue = (
        70
        + generate_voxels(breast.shape, seed, 4) / 3
        + 28 * cv2.GaussianBlur(1.0 * mask, (0, 0), 2)
    )
    pixels = (breast * tissue).astype(np.uint8)
    pixels[10:50, 215:250] = 255
    return pixels, mask > 0


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


@pytest.fixture(scope="module")
def mammogram_directory(tmp_path_factory):
    directory, lines = tmp_path_factory.mktemp("films"), ["path,label,patient,mask"]
    for seed in range(MASS_COUNT):
        pixels, mask = create_mammogram(seed, (90, 130 + 10 * seed))
        Image.fromarray(pixels).save(directory / f"mass{seed}.png")
        Image.fromarray(mask.view(np.uint8)).save(directory / f"mask{seed}.png")
        Image.fromarray(create_mammogram(10 + seed)[0]).save(directory / f"normal{seed}.png")
        lines += [
            f"mass{seed}.png,benign,p{seed // 2},mask{seed}.png",
            f"normal{seed}.png,{'NORM' if seed % 2 else 'Normal'},n{seed},",
        ]
    (directory / "films.csv").write_text("\n".join(lines))
    return directory


@pytest.fixture(scope="module")
def mask_archive(mammogram_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("outlined")
    result = add_regions(
        directory, mammogram_directory / "films.csv", encoder=["convergence", "sift"]
    )
    assert (result.masses, result.normal, result.drawn, result.failed) == (
        MASS_COUNT,
        MASS_COUNT,
        MASS_COUNT,
        [],
    )
    return Archive.open(directory)


def test_the_cut_is_the_best_of_all_labellings():
    random = np.random.default_rng(0)
    labellings = np.array(list(product((False, True), repeat=12)))
    for _ in range(20):
        evidence, image = random.normal(0, 2, (3, 4)), random.normal(size=(3, 4))
        first, second, costs = graph_cut.build_edges(image, 1)
        candidates = np.vstack([labellings, graph_cut.compute_min_cut(evidence, image, 1).ravel()])
        objective = (
            candidates @ evidence.ravel() - (candidates[:, first] != candidates[:, second]) @ costs
        )
        assert objective[-1] > objective.max() - 0.05


def test_convergence_is_one_around_a_blob_and_invariant_to_brightness_and_rotation():
    blob = 255 * np.exp(-(regions.compute_radii(128) ** 2) / 2)
    noise = generate_voxels((128, 128), blur=3)
    tiles = np.array([blob, 255 - blob, noise, np.rot90(noise) / 2 + 50]).round().astype(np.uint8)
    bright, dark, original, rotated = load_encoder("convergence").encode(
        tiles[..., None].repeat(3, -1)
    )
    assert bright.min() > 0.9
    assert dark[:6].max() < -0.95
    assert np.abs(original - rotated).max() < 0.05


def test_normal_regions_lie_in_the_breast_at_the_masses_sizes(mask_archive):
    pixels, random = create_mammogram(0)[0], np.random.default_rng(0)
    for x, y, size_px, _ in (
        sample_breast_region(Slide.from_pixels(pixels), 36, random) for _ in range(50)
    ):
        disc = (
            cv2.circle(np.zeros(pixels.shape), (x + size_px // 2, y + size_px // 2), 16, 1, -1) > 0
        )
        assert 0 < pixels[disc].min() <= pixels[disc].max() < 255
    assert sample_breast_region(Slide.from_pixels(pixels), 250, random) is None
    sizes = {"mass": [], "normal": []}
    for row in (source.metadata for source in mask_archive.sources()):
        sizes[row["finding"]].append(max(Region.from_values(row["region"].split(","))[2:]))
    assert sorted(sizes["mass"]) == sorted(sizes["normal"])


def test_adding_again_changes_nothing(mask_archive, mammogram_directory, tmp_path):
    result = add_regions(
        shutil.copytree(mask_archive.path, tmp_path / "a"), mammogram_directory / "films.csv"
    )
    assert (result.added, result.masses, result.normal) == (0, MASS_COUNT, MASS_COUNT)


@pytest.mark.parametrize("moved", [False, True])
def test_neither_the_query_image_nor_its_patient_votes(
    mask_archive, mammogram_directory, tmp_path, moved
):
    path = (
        shutil.copy(mammogram_directory / "mass0.png", tmp_path / "new.png")
        if moved
        else mammogram_directory / "mass0.png"
    )
    arguments = mask_archive, path, circle(90, 130, 30), 20
    assert len(classify(*arguments).hits) == 2 * MASS_COUNT - 1
    hits = classify(*arguments, leave_out="patient").hits
    assert len(hits) == 2 * MASS_COUNT - 2
    assert "p0" not in {hit.metadata["patient"] for hit in hits}


def test_local_descriptors_are_searched_by_the_adaptive_tree(
    mask_archive, mammogram_directory, tmp_path
):
    assert (
        mask_archive.get_reader().snapshot.get_index("sift", "vocabulary").options["weighting"]
        == "adaptive"
    )
    stored = mask_archive.sources()[0]
    Image.open(stored.metadata["film"]).save(copy_path := tmp_path / "twin.bmp")
    verdict = classify(
        mask_archive, copy_path, stored.metadata["region"].split(","), encoder="sift"
    )
    assert (verdict.hits[0].source, verdict.finding) == (stored.name, "mass")


def test_a_retrieved_shape_is_translated_and_rotated_onto_the_mass():
    def create_example(centre, angle):
        mask = cv2.ellipse(np.zeros((224, 224), np.uint8), centre, (70, 35), angle, 0, 360, 1, -1)
        return 50 + 150 * mask, mask > 0

    crop, mask = create_example((126, 100), 90)
    shape = priors.learn_priors(crop, [create_example((112, 112), 0)]).shape
    assert compute_dice(cv2.resize(shape, (224, 224)) > 0.5, mask) > 0.95


def test_priors_from_real_masks_improve_the_outline(mask_archive, tmp_path):
    scores = []
    for seed in range(20, 26):
        pixels, mask = create_mammogram(seed, (80, 170))
        Image.fromarray(pixels).save(tmp_path / "new.png")
        segmentation = [
            segment(mask_archive, tmp_path / "new.png", circle(84, 167, 32), k) for k in (10, 0)
        ]
        assert [item.true_outlines for item in segmentation] == [MASS_COUNT, 0]
        scores.append([compute_dice(item.mask, mask) for item in segmentation])
    with_priors, without = np.mean(scores, axis=0)
    assert with_priors > max(0.8, without)


def test_segment_rejects_a_filter_for_another_finding(mask_archive, mammogram_directory):
    query = mask_archive, mammogram_directory / "mass0.png", circle(90, 130, 30), 20
    for where in ("finding=normal", {"Finding": ["mass", "Normal"]}):
        with pytest.raises(SlidekinError, match="finding=normal cannot apply"):
            segment(*query, where=where)
    hits = segment(*query, where="Finding=Mass").hits
    assert [hit.metadata["finding"] for hit in hits] == ["mass"] * (MASS_COUNT - 1)


def test_a_mask_is_saved_at_full_size_and_never_overwrites_an_image(
    mask_archive, mammogram_directory, tmp_path
):
    segmentation = segment(mask_archive, mammogram_directory / "mass0.png", (-10, 100, 60, 60))
    for _ in range(2):
        segmentation.save_mask(tmp_path / "mask.png")
    assert np.array_equal(Image.open(tmp_path / "mask.png"), segmentation.mask)
    assert segmentation.mask.shape == (320, 256)
    with pytest.raises(SlidekinError, match="overwritten"):
        segmentation.save_overlay(mammogram_directory / "mass0.png")


def test_bad_rows_are_named_and_the_rest_are_indexed(mammogram_directory, tmp_path):
    Image.new("L", (9, 9), 1).save(tmp_path / "small.png")
    Image.new("L", (256, 320)).save(tmp_path / "empty.png")
    write_nifti(tmp_path / "volume.nii", generate_voxels())
    valid_path = mammogram_directory / "mass0.png"
    (tmp_path / "t.csv").write_text(
        f"path,label,x,y,width,height,mask\n{valid_path},mass,60,100,60,50,\n{valid_path},mass,900,9,60,60,\n"
        f"gone.png,mass,1,1,9,9,\n{valid_path},mass,,,,,small.png\n{valid_path},mass,,,,,empty.png\n"
        f"volume.nii,mass,1,1,9,9,\n{valid_path},mass,220,280,20,20,\n{mammogram_directory}/mass1.png,mass,,,,,\n"
    )
    result = add_regions(tmp_path / "archive", tmp_path / "t.csv")
    causes = "not lie on", "No such file", "9 x 9", "is empty", "a volume", "is blank"
    assert all(cause in item.error for cause, item in zip(causes, result.failed, strict=True))
    assert (result.masses, result.unplaced) == (1, [str(mammogram_directory / "mass1.png")])
    with pytest.raises(SlidekinError, match="no normal regions"):
        classify(
            Archive.open(tmp_path / "archive"),
            mammogram_directory / "mass1.png",
            circle(90, 140, 30),
        )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("path,label\na.png,normal", "no row gives a region"),
        ("path,x,y,radius\na.png,1,1,9", "no column label"),
        ("path,label,x,y,radius\na.png,negative,1,1,9", "line 2: the label 'negative' is not"),
        ("path,label,x,y,radius\na.png,mass,1,1,0", "line 2: a circle"),
        ("path,label,x,y,radius\na.png,mass,1,,9", "line 2: y must be a number"),
    ],
)
def test_a_bad_table_is_refused_before_the_archive_is_created(tmp_path, table, message):
    (tmp_path / "t.csv").write_text(table)
    with pytest.raises(SlidekinError, match=message):
        add_regions(tmp_path / "archive", tmp_path / "t.csv")
    assert not (tmp_path / "archive").exists()


def test_documentation_examples_run_and_mias_is_classified_correctly(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mias").symlink_to(data / "mias")
    run_examples("mammograms.md")
    assert "Vote on finding" in (tmp_path / "vote.html").read_text(encoding="utf-8")
    assert np.asarray(Image.open("mask.png"))[581, 674]
    archive = Archive.open("masses")
    rows = [source.metadata for source in archive.sources()]
    lesions = csv.DictReader((data / "mias/lesions.csv").read_text().splitlines())
    assert len(rows) == 2 * sum(row["abnormality"] != "CALC" for row in lesions)
    is_correct = [
        classify(archive, row["film"], row["region"].split(","), leave_out="group").finding
        == row["finding"]
        for row in rows
    ]
    assert np.mean(is_correct) >= 0.85


def test_removing_a_region_deletes_its_crop_and_mask_but_no_user_s_file(
    mammogram_directory, mask_archive, tmp_path
):
    archive = Archive.open(shutil.copytree(mask_archive.path, tmp_path / "copy"))
    mass = next(s.name for s in archive.sources() if s.metadata["finding"] == "mass")
    user_file = shutil.copy(mammogram_directory / "mass0.png", archive.path / "regions/own.png")
    archive.add(user_file)
    archive.remove(mass, "own.png")
    assert not list(archive.path.glob(f"*/{mass}"))
    assert user_file.exists()
    assert len(list(mask_archive.path.glob(f"*/{mass}"))) == 2


@pytest.mark.parametrize(
    ("columns", "cells", "expected"),
    [
        ("label,abnormality", "malignant,CALC", "calcification"),
        ("label,CLASS", "benign,calc", "calcification"),
        ("label,abnormality type", "BENIGN_WITHOUT_CALLBACK,calcification", "calcification"),
        ("label,finding_categories", "cancer,['Suspicious Calcification']", "calcification"),
        ("label,lesion", "mass,Micro-calcifications", "calcification"),
        ("label,calc type", "malignant,PLEOMORPHIC", "calcification"),
        ("label,mass,calcification", "benign,0,1", "calcification"),
        ("label", "Microcalcification", "calcification"),
        ("label,mass,calcification", "benign,1,1", "mass"),
        ("label,calcification", "mass,yes", "mass"),
        ("label,calcification", "benign,No", "mass"),
        ("label,type,associated", "malignant,SPIC,calcifications", "mass"),
        ("label,notes", "benign,no calcifications", "mass"),
        ("label,abnormality", "malignant,CIRC", "mass"),
        ("label,abnormality", "normal,NORM", "normal"),
    ],
)
def test_the_type_of_lesion_is_read_from_any_column(tmp_path, columns, cells, expected):
    (tmp_path / "t.csv").write_text(f"path,x,y,radius,{columns}\ncalc.png,9,9,9,{cells}")
    assert [entry.finding for entry in read_entries([tmp_path / "t.csv"], None)] == [expected]


def test_mias_calcifications_are_not_masses(data):
    entries = read_entries([data / "mias/lesions.csv"], None)
    assert sum(entry.finding == "calcification" for entry in entries) == 16
    for entry in entries:
        assert (entry.finding == "calcification") == (entry.metadata["abnormality"] == "CALC")
        assert bool(entry.warnings) == (entry.metadata["abnormality"] in ("ARCH", "ASYM"))


def test_a_stored_mass_that_is_a_calcification_is_corrected_and_does_not_vote(
    mask_archive, mammogram_directory, tmp_path
):
    archive = Archive.open(shutil.copytree(mask_archive.path, tmp_path / "archive"))
    (tmp_path / "t.csv").write_text(
        "path,label,abnormality,mask\n"
        f"{mammogram_directory}/mass1.png,benign,CALC,{mammogram_directory}/mask1.png"
    )
    result = add_regions(archive.path, tmp_path / "t.csv")
    assert (result.added, result.masses, result.calcifications) == (0, MASS_COUNT - 1, 1)
    query = archive, mammogram_directory / "mass0.png", circle(90, 130, 30), 20
    assert len(classify(*query).hits) == 2 * MASS_COUNT - 2
    assert len(segment(*query).hits) == MASS_COUNT - 2


def test_no_crop_of_a_mammogram_with_burned_in_annotation_is_stored(tmp_path):
    for seed, annotation in enumerate(["NO", "YES", "YES"]):
        file = create_dataset(
            create_mammogram(seed)[0], Modality="MG", BurnedInAnnotation=annotation
        )
        save_dataset(tmp_path / f"{seed}.dcm", file)
    (tmp_path / "t.csv").write_text(
        "path,label,x,y,radius\n0.dcm,mass,90,130,30\n1.dcm,mass,90,130,30\n2.dcm,normal,,,"
    )
    result = add_regions(tmp_path / "archive", tmp_path / "t.csv")
    assert [failure.path[-5:] for failure in result.failed] == ["1.dcm", "2.dcm"]
    assert all("BurnedInAnnotation" in failure.error for failure in result.failed)
    assert {path.name[0] for path in (tmp_path / "archive").rglob("*.png")} == {"0"}


@pytest.mark.parametrize("missing", ["", "NA", "NaN", "NULL"])
def test_missing_value_markers_mean_no_region(tmp_path, missing):
    (tmp_path / "t.csv").write_text("path,label,x,y,radius,mask\na.png,normal" + f",{missing}" * 4)
    [entry] = read_entries([tmp_path / "t.csv"], None)
    assert (entry.region, entry.mask) == (None, None)
