"""Every release must open a format 1 archive without data loss. Never regenerate the fixture.

It holds three synthetic slides, of which one is removed but not yet compacted.
"""

import shutil
from pathlib import Path

import pytest

import factories
from slidekin import Archive
from slidekin.store import catalogue

SIZE = 1024, 512


@pytest.fixture
def archive(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.xz"), tmp_path, filter="data")
    return Archive.open(tmp_path / "archive")


def test_format_1_archive_opens_with_all_contents(archive):
    assert archive.check().ok
    assert [(s.name, s.tiles, s.mpp, s.metadata) for s in archive.sources()] == [
        ("a.tif", 2, 0.5, {"organ": "colon"}),
        ("c.tif", 2, 0.5, {"organ": "skin"}),
    ]
    assert [feature_set.name for feature_set in archive.feature_sets] == [
        "texture",
        "lbp+glcm",
        "sift",
    ]
    assert factories.decode_image(archive.thumbnail("a.tif")).shape == (256, 512, 3)
    assert [(mark.id, mark.grade, mark.judge) for mark in archive.marks()] == [(5, 2, "judge")]
    assert [hit.source for hit in archive.search(text="skin")] == ["c.tif"]


@pytest.mark.parametrize(
    "options",
    [
        *({"index": name} for name in ("exact", "partitioned", "barcode", "origin", "lsh")),
        {"encoder": "lbp+glcm"},
        {"encoder": "sift"},
    ],
    ids=str,
)
def test_current_encoders_find_format_1_tiles_in_every_index(archive, options):
    (hit,) = archive.search(
        factories.generate_tissue(*SIZE, seed=2), (512, 0, 512, 512), 1, mpp=0.5, **options
    )
    assert (hit.source, hit.id, hit.region) == ("c.tif", 5, (512, 0, 512, 512))


def test_format_1_archive_supports_add_and_compact(archive, tmp_path):
    archive.add(
        factories.write_slide(tmp_path / "d.tif", factories.generate_tissue(*SIZE, seed=3), mpp=0.5)
    )
    archive.compact()
    assert archive.check().ok
    assert archive.tiles("d.tif").ids.tolist() == [6, 7]


@pytest.mark.parametrize("first_write", ["mark", "compact"])
def test_format_1_archive_is_migrated_on_write_but_not_on_read(archive, first_write):
    def get_format():
        with catalogue.connect(archive.path) as connection:
            return catalogue.get_format(connection)

    sources, marks = archive.sources(), archive.marks()
    hits = archive.search(archive.query_tile(0))
    assert archive.check().ok and get_format() == 1
    if first_write == "mark":
        archive.mark(hits.query, 1, 0, "another judge")
    else:
        archive.compact()
    migrated = Archive.open(archive.path)
    assert get_format() == catalogue.FORMAT_VERSION and migrated.check().ok
    assert (migrated.sources(), migrated.marks(judge="judge")) == (sources, marks)
    assert migrated.search(migrated.query_tile(0)) == hits
