import shutil

import pytest
from PIL import Image

import factories
from slidekin import Archive, SlidekinError
from slidekin.store import writer

BOX = 512, 0, 512, 512


@pytest.fixture
def archive(cases, tmp_path):
    return Archive.open(shutil.copytree(cases.path, tmp_path / "archive"))


def collect_grades(marks):
    return {(mark.judge, mark.id): mark.grade for mark in marks}


def test_marks_are_set_changed_and_cleared_for_each_judge(archive):
    query, other = archive.query("a.tif", BOX), archive.query("a.tif")
    archive.mark(query, 7, 2, "Ann")
    archive.mark(query, 7, 1, " ann ")
    archive.mark(query, 8, 0, "Ann")
    archive.mark(query, 7, 0, "O'Hare; --")
    archive.mark(other, 9, 2, "Ann")
    archive.mark(query, 8, None, "Ann")
    assert collect_grades(archive.marks(query)) == {("Ann", 7): 1, ("O'Hare; --", 7): 0}
    assert collect_grades(archive.marks(judge="ANN")) == {("Ann", 7): 1, ("Ann", 9): 2}
    assert len(archive.marks()) == 3


@pytest.mark.parametrize(
    "arguments",
    [
        (24, 2, "Ann"),
        (-1, 2, "Ann"),
        (2**70, 2, "Ann"),
        (1, 3, "Ann"),
        (1, True, "Ann"),
        (1, 2, " "),
    ],
)
def test_invalid_mark_is_rejected(archive, arguments):
    with pytest.raises(SlidekinError):
        archive.mark(archive.query("a.tif"), *arguments)
    assert archive.marks() == []


def test_marking_needs_no_lock_and_keeps_indexes_open(archive):
    query, reader = archive.query("a.tif"), archive.get_reader()
    with writer.open_writer(archive.path, 0):
        archive.mark(query, 7, 2, "Ann")
    assert len(archive.marks(query)) == 1
    assert archive.get_reader() is reader


def test_marks_survive_compaction_and_are_removed_with_their_sources(archive):
    query = archive.query("a.tif")
    for tile in (6, 12, 18):
        archive.mark(query, tile, 2, "Ann")
    archive.mark(archive.query("b.tif"), 18, 2, "Ann")
    archive.remove("b.tif")
    archive.compact()
    assert [(mark.id, mark.source) for mark in archive.marks()] == [(12, "c.tif"), (18, "d.tif")]
    assert [hit.id for hit in archive.search(query, k=2, rerank="feedback")] == [12, 18]
    assert b"b.tif" not in (archive.path / "catalogue.sqlite").read_bytes()


def test_marks_identify_a_query_by_content(archive, slides, tmp_path):
    pixels = factories.generate_tissue(256, 256, 9)
    Image.fromarray(pixels).save(tmp_path / "new.png")
    archive.mark(archive.query(tmp_path / "new.png"), 1, 2, "Ann")
    archive.mark(archive.query(pixels), 2, 2, "Ann")
    archive.mark(archive.query("a.tif", BOX), 3, 2, "Ann")

    def list_marked_ids(*query_arguments):
        reopened = Archive.open(archive.path)
        return [mark.id for mark in reopened.marks(reopened.query(*query_arguments))]

    assert list_marked_ids(shutil.copy(tmp_path / "new.png", tmp_path / "renamed.png")) == [1]
    assert list_marked_ids(pixels.copy()) == [2]
    assert list_marked_ids(shutil.copy(slides / "a.tif", tmp_path / "copy.tif"), BOX) == [3]
    assert list_marked_ids("b.tif", BOX) == list_marked_ids("a.tif", (0, 0, 512, 512)) == []
    Image.fromarray(pixels[::-1]).save(tmp_path / "new.png")
    assert list_marked_ids(tmp_path / "new.png") == list_marked_ids(pixels[::-1]) == []


def test_marks_from_the_cli_affect_a_later_search(cli, archive):
    arguments = archive.path, "a.tif"
    cli("mark", *arguments, "--relevant", 20, "--not", 0, "--judge", "Ann")
    hits = cli("search", *arguments, "--rerank", "feedback", "-k", 24)["hits"]
    assert (hits[0]["id"], hits[-1]["id"]) == (20, 0)


def test_exported_marks_are_scored_by_evaluate(cli, archive, tmp_path):
    query = archive.query("a.tif", BOX)
    query_tile_id = archive.search(query, k=1)[0].id
    for judge in ("Ann", "Dr B/C"):
        archive.mark(query, query_tile_id, 2, judge)
        archive.mark(query, 20, 0, judge)
    archive.mark(archive.query(factories.generate_tissue(256, 256)), 1, 2, "Ann")
    archive.export_marks(tmp_path / "out")
    files = cli("marks", archive.path, "--qrels", tmp_path / "out")
    assert files["left_out"] == 1
    judges = [word for path in files["qrels"].values() for word in ("--qrels", path)]
    scores = cli("evaluate", files["items"], *judges)
    assert (len(judges), scores["queries"], scores["map"]) == (4, 1, 1)


def test_export_marks_does_not_overwrite_a_user_table(archive, tmp_path):
    archive.mark(archive.query("a.tif"), 7, 2, "Ann")
    (tmp_path / "items.csv").write_text("id,path,label,split,x,y,width,height\n")
    with pytest.raises(SlidekinError, match="overwritten"):
        archive.export_marks(tmp_path)
