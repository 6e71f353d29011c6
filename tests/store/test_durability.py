import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from slidekin import Archive, SlidekinError
from slidekin.store import writer

ROWS = np.random.default_rng(0).random((400, 16), np.float32)


@pytest.fixture
def archive(tmp_path):
    archive = Archive.create(tmp_path / "archive", encoder=None)
    for source_index, name in enumerate("abc"):
        archive.add_features(name, ROWS[100 * source_index :][:100])
    return archive


def get_state(archive):
    neighbour_ids = [
        archive.search_features(ROWS[::50], 5, index=name).ids for name in ("exact", "origin")
    ]
    return [source.name for source in archive.sources()], np.array(neighbour_ids).tolist()


@pytest.mark.parametrize(
    "operation",
    [
        lambda archive: archive.add_features("d", ROWS[300:]),
        lambda archive: archive.add_features("a", ROWS[300:]),
        lambda archive: archive.remove("a", "c"),
        lambda archive: archive.index("barcode"),
        lambda archive: archive.compact(),
    ],
    ids=["add and merge", "replace", "remove", "index", "compact"],
)
def test_interruption_at_any_step_leaves_old_or_new_state(
    archive, operation, tmp_path, monkeypatch
):
    archive.index("origin")
    before, copies = get_state(archive), []

    def wrap_with_copy(step):
        def copy_and_step(*arguments):
            copies.append(shutil.copytree(archive.path, tmp_path / str(len(copies))))
            return step(*arguments)

        return copy_and_step

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", wrap_with_copy(os.fsync))
        patch.setattr(writer.Transaction, "finish", wrap_with_copy(writer.Transaction.finish))
        patch.setattr(writer.Writer, "delete_orphans", wrap_with_copy(writer.Writer.delete_orphans))
        operation(archive)
    assert len(copies) > 4
    for copy in map(Archive.open, copies):
        assert copy.check().ok
        assert get_state(copy) in (before, get_state(archive))


def test_stored_arrays_are_standard_npy_files(archive):
    arrays = [np.load(file, allow_pickle=False) for file in archive.path.glob("segments/*.npy")]
    assert any(np.array_equal(array, ROWS[:100]) for array in arrays)


@pytest.mark.parametrize("corruption", ["flip", "truncate", "delete"])
def test_check_lists_sources_with_corrupt_arrays(archive, cli, corruption):
    snapshot = archive.get_reader().snapshot
    path = snapshot.segments[snapshot.find_record("b").segment].arrays["features/features"].path
    content = path.read_bytes()
    path.write_bytes(content[:500] + (b"\xff\xff" + content[502:] if corruption == "flip" else b""))
    if corruption == "delete":
        path.unlink()
    report = cli("check", archive.path, status=1)
    assert report["damaged"] == ["b"] and str(path) in report["problems"][0]
    with pytest.raises(SlidekinError, match="slidekin check"):
        archive.compact()
    archive.remove("b")
    archive.add_features("b", ROWS[100:200])
    assert archive.check().ok


def test_corrupt_index_is_rebuilt_from_features(archive):
    before = get_state(archive)
    next(iter(archive.get_reader().snapshot.segments[0].index_arrays.values()))[
        "codes"
    ].path.unlink()
    assert (archive.check().damaged, archive.check().damaged_indexes) == ([], ["exact"])
    archive.index("exact")
    assert archive.check().ok and get_state(Archive.open(archive.path)) == before


def test_newer_format_and_corrupt_catalogue_are_rejected(archive):
    with closing(sqlite3.connect(archive.path / "catalogue.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(SlidekinError, match=r"format 99.*upgrade slidekin"):
        Archive.open(archive.path)
    (archive.path / "catalogue.sqlite").write_bytes(b"junk" * 1000)
    with pytest.raises(SlidekinError, match=r"catalogue\.sqlite: file is not a database"):
        Archive.open(archive.path)
