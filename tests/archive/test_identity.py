import shutil
from pathlib import Path

import pytest

import factories
from radiology_factories import generate_voxels, write_series
from slidekin import Archive, ReadError, SlidekinError

pytestmark = pytest.mark.usefixtures("shared_reader")


@pytest.fixture
def lab(tmp_path):
    directory = tmp_path / "study/labA"
    for index in range(1, 5):
        factories.write_patch(directory / f"{index}.bmp", index)
    rows = "".join(f"{index}.bmp,P{index}\n" for index in range(1, 5))
    (directory / "cases.csv").write_text(f"file,patient\n{rows}")
    return directory


@pytest.fixture
def archive(lab):
    archive = Archive.create(lab.parent / "archive", "colour_moments")
    archive.add(lab, metadata=lab / "cases.csv")
    return archive


def get_patients(archive):
    return {source.name: source.metadata.get("patient") for source in archive.sources()}


def apply_table(archive, path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return archive.add(metadata=path)


ORIGINAL = {f"{index}.bmp": f"P{index}" for index in range(1, 5)}


@pytest.mark.parametrize("title", ["filename", "scan", "image"])
def test_column_of_file_names_outranks_row_numbers(archive, lab, title):
    rows = "1,3.bmp,Q3\n2,1.bmp,Q1\n3,2.bmp,Q2\n4,9.bmp,Q9\n"
    result = apply_table(archive, lab / "t.csv", f"id,{title},patient\n{rows}")
    assert get_patients(archive) == {"1.bmp": "Q1", "2.bmp": "Q2", "3.bmp": "Q3", "4.bmp": "P4"}
    assert result.unmatched == ["line 5: 9.bmp"]


@pytest.mark.parametrize(
    "row", ["filename\n1,X,9.bmp", "filename\n1,X,9", "scan\n1,X,9.svs", "slide\n1,X,S9"]
)
def test_row_numbers_are_not_the_key_when_no_file_name_matches(archive, lab, row):
    assert len(apply_table(archive, lab / "t.csv", f"id,patient,{row}\n").unmatched) == 1
    assert get_patients(archive) == ORIGINAL


@pytest.mark.parametrize("title", ["slide", "case"])
def test_two_possible_keys_that_disagree_are_refused(archive, lab, title):
    with pytest.raises(ReadError, match="could both name the images") as error:
        apply_table(archive, lab / "t.csv", f"id,{title},patient\n1,3,Q3\n2,1,Q1\n3,9,Q9\n")
    assert "'id'" in str(error.value) and f"'{title}'" in str(error.value)
    assert get_patients(archive) == ORIGINAL


def test_repeated_numbers_are_not_a_rival_key(archive, lab):
    apply_table(archive, lab / "t.csv", "id,grade,patient\n1,2,Q1\n2,2,Q2\n3,1,Q3\n")
    assert get_patients(archive)["1.bmp"] == "Q1"


@pytest.mark.parametrize(
    ("image", "text"),
    [
        ("1.bmp", "file,patient\n1.bmp,X"),
        ("1.bmp", "slide,patient\n1,X"),
        ("1.png", "slide,patient\n1,X"),
        ("scans/1.bmp", "file,patient\n1.bmp,X"),
        ("1.bmp", "file,patient\n{directory}/1.bmp,X"),
        ("scans/1.bmp", "filename,path,patient\n1.bmp,{directory}/scans/1.bmp,X"),
    ],
)
def test_table_of_another_laboratory_does_not_match(archive, lab, image, text):
    directory = lab.parent / "labB"
    other_image = factories.write_patch(directory / image, 99)
    result = apply_table(archive, directory / "cases.csv", text.format(directory=directory))
    assert get_patients(archive) == ORIGINAL
    assert str(other_image) in result.unmatched[0]


def test_table_beside_a_copy_of_the_image_matches(archive, lab, tmp_path):
    shutil.copy(lab / "1.bmp", tmp_path)
    apply_table(archive, tmp_path / "t.csv", "file,patient\n1.bmp,X\n")
    assert get_patients(archive)["1.bmp"] == "X"


def test_paths_of_another_machine_match_by_their_longest_suffix(archive, tmp_path):
    rows = "D:\\labB\\1.bmp,B1\nD:\\labA\\1.bmp,A1\n"
    result = apply_table(archive, tmp_path / "t.csv", f"path,patient\n{rows}")
    assert (get_patients(archive)["1.bmp"], len(result.unmatched)) == ("A1", 1)
    result = apply_table(archive, tmp_path / "t.csv", "path,organ\nD:\\scans\\2.bmp,X\n")
    assert "file name alone" in result.warnings[0].message


def test_path_in_another_directory_does_not_change_stored_values(archive, tmp_path):
    result = apply_table(archive, tmp_path / "t.csv", "path,patient\nD:\\labB\\1.bmp,B1\n")
    assert get_patients(archive) == ORIGINAL
    assert "whose patient it would change" in result.unmatched[0]


@pytest.mark.parametrize(
    ("stems", "cells", "expected"),
    [
        (["7"], ["007"], [None]),
        (["007"], ["07"], [None]),
        (["007"], ["7"], ["7"]),
        (["007", "07"], ["7"], [None, None]),
        (["007", "7"], ["007", "7"], ["007", "7"]),
        (["007", "008"], ["7", "008"], [None, "008"]),
    ],
)
def test_only_dropped_zeros_are_restored(tmp_path, stems, cells, expected):
    archive = Archive.create(tmp_path / "archive", "colour_moments")
    archive.add(
        [factories.write_patch(tmp_path / f"{s}.bmp", seed) for seed, s in enumerate(stems)]
    )
    rows = "".join(f"{cell},{cell}\n" for cell in cells)
    apply_table(archive, tmp_path / "t.csv", f"file,patient\n{rows}")
    assert list(get_patients(archive).values()) == expected


@pytest.mark.parametrize("requested", ["", "2.bmp", "3.bmp"])
def test_chain_of_renames_keeps_metadata_and_marks(archive, lab, requested):
    archive.mark(archive.query("1.bmp"), 1, 2, "Ann")
    for old, new in ((3, 5), (2, 3), (1, 2)):
        (lab / f"{old}.bmp").rename(lab / f"{new}.bmp")
    result = archive.add(lab / requested)
    assert (result.added, result.warnings, len(result.relinked)) == ([], [], 3)
    assert get_patients(archive) == {"2.bmp": "P1", "3.bmp": "P2", "5.bmp": "P3", "4.bmp": "P4"}
    (mark,) = archive.marks(archive.query(lab / "2.bmp"))
    assert (mark.source, mark.query.name, mark.query.path) == ("3.bmp", "2.bmp", str(lab / "2.bmp"))


def test_old_table_after_a_swap_is_reported(archive, lab):
    for old, new in (("1", "0"), ("2", "1"), ("0", "2")):
        (lab / f"{old}.bmp").rename(lab / f"{new}.bmp")
    warnings = archive.add(lab, metadata=lab / "cases.csv").warnings
    assert [Path(w.path).name for w in warnings if "another patient" in w.message] == [
        "1.bmp",
        "2.bmp",
    ]


@pytest.mark.parametrize("by_path", [False, True])
def test_reused_file_name_denotes_the_new_file(archive, lab, by_path):
    (lab / "1.bmp").rename(lab / "b.bmp")
    archive.add(lab)
    factories.write_patch(lab / "1.bmp", 99)
    archive.add(lab)
    assert get_patients(archive)["1.bmp"] is None
    archive.remove(lab / "1.bmp" if by_path else "1.bmp")
    assert get_patients(archive) == {"b.bmp": "P1", "2.bmp": "P2", "3.bmp": "P3", "4.bmp": "P4"}


def test_removal_that_could_denote_two_sources_is_refused(archive, lab, monkeypatch):
    archive.add(factories.write_patch(lab.parent / "labB/1.bmp", 99))
    monkeypatch.chdir(lab.parent / "labB")
    with pytest.raises(SlidekinError, match=r"1\.bmp or labB/1\.bmp"):
        archive.remove("1.bmp")
    (lab / "2.bmp").replace(lab / "3.bmp")
    with pytest.raises(SlidekinError, match=r"2\.bmp or 3\.bmp"):
        archive.remove(lab / "3.bmp")


def test_copied_study_adopts_its_own_files(archive, lab, tmp_path):
    study = shutil.copytree(lab.parent, tmp_path / "copy", copy_function=shutil.copyfile)
    copy = Archive.open(study / "archive")
    apply_table(copy, study / "labA/t.csv", "file,organ\n1.bmp,colon\n")
    (study / "labA/2.bmp").rename(study / "labA/b.bmp")
    assert copy.add(study / "labA").added == []
    assert sorted(get_patients(copy).values()) == ["P1", "P2", "P3", "P4"]
    assert {Path(source.path).parent for source in copy.sources()} == {study / "labA"}
    assert copy.source("1.bmp").metadata["organ"] == "colon"


def test_copy_has_the_metadata_of_its_original_and_is_left_out_with_it(archive, lab):
    result = archive.add(shutil.copy(lab / "1.bmp", lab / "twin.bmp"))
    assert get_patients(archive)["twin.bmp"] == "P1" and "copy" in result.warnings[0].message
    apply_table(archive, lab / "t.csv", "file,patient\ntwin.bmp,\n")
    for query in ("1.bmp", "twin.bmp"):
        for column in ("patient", "source"):
            hits = archive.search(query, leave_out=column)
            assert {hit.source for hit in hits} == {"2.bmp", "3.bmp", "4.bmp"}


def test_overwritten_file_is_reported_until_it_is_added_again(archive, lab, cli):
    archive.mark(archive.query("2.bmp"), 0, 2, "Ann")
    path = str(factories.write_patch(lab / "1.bmp", 99))
    assert cli("check", archive.path, status=1)["changed"] == [path]
    hits = archive.search("2.bmp")
    assert [hit.source for hit in hits if hit.path is None] == ["1.bmp"]
    assert [warning.path for warning in hits.warnings] == [path]
    result = apply_table(archive, lab / "t.csv", "file,patient\n1.bmp,X\n")
    assert get_patients(archive) == ORIGINAL and "not applied" in result.warnings[0].message
    replaced, marks_deleted = archive.add(lab).warnings
    assert "keeps its metadata" in replaced.message and "marks deleted" in marks_deleted.message
    assert archive.check().ok and archive.search("2.bmp").warnings == []


def test_every_tile_option_is_part_of_the_query(archive, cli):
    hits = cli("search", archive.path, "--tile", 1, "--tile", 3, "-k", 2)["hits"]
    assert {hit["id"] for hit in hits} == {1, 3}
    hits = archive.search(archive.query_tile([1, 3]), leave_out="patient")
    assert {hit.id for hit in hits} == {0, 2}


def test_repeated_single_valued_option_is_refused(archive, cli):
    regions = "--region", "0,0,9,9", "--region=5,5,9,9"
    assert "--region" in cli("search", archive.path, "1.bmp", *regions, status=2)["error"]
    tables = "--metadata", "a.csv", "--metadata", "b.csv"
    assert "--metadata" in cli("cells", "add", archive.path, ".", *tables, status=2)["error"]


@pytest.mark.parametrize("edit", ["none", "rename before", "rename after", "overwrite"])
def test_query_name_does_not_outlive_its_source(archive, tmp_path, edit):
    path = factories.write_patch(tmp_path / "JaneDoe.bmp", 99)
    archive.mark(archive.query(path), 0, 2, "Ann")
    if edit == "rename before":
        path = path.rename(tmp_path / "anonymous.bmp")
    if edit == "overwrite":
        factories.write_patch(path, 98)
    archive.add(path)
    if edit == "rename after":
        archive.add(path.rename(tmp_path / "anonymous.bmp"))
        assert len(archive.marks()) == 1
    else:
        archive.remove(path)
        assert archive.marks() == []
    archive.compact()
    for file in filter(Path.is_file, archive.path.rglob("*")):
        assert b"janedo" not in file.read_bytes().lower()


def test_reused_series_directory_name_denotes_the_new_series(tmp_path):
    archive = Archive.create(tmp_path / "archive", "colour_moments")
    write_series(tmp_path / "head", generate_voxels())
    archive.add(tmp_path / "head")
    archive.add((tmp_path / "head").rename(tmp_path / "moved"))
    write_series(tmp_path / "head", generate_voxels()[:4])
    archive.add(tmp_path / "head")
    assert [(s.name, s.slices) for s in archive.sources()] == [("moved", 6), ("head", 4)]
