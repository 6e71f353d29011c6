"""After ``remove`` and ``compact``, no file of an archive holds a copy of a removed vector."""

import inspect
import io
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import factories
from slidekin import Archive, SlidekinError
from slidekin.archive import staleness
from slidekin.encoders.registry import ENCODERS, load_encoder, load_transformer
from slidekin.hashing import word_tree
from slidekin.indexes.registry import INDEXES, LOCAL_INDEXES
from slidekin.rerank.registry import RERANKERS

QUICK_OPTIONS = {"steps": 10, "hidden": 16}
COLUMN_COUNT = 32
DERIVERS = [name for name in ENCODERS if load_transformer(name)]
JOINED = "lbp+glcm"


def read_stored_arrays(archive):
    """Return every array in every file, whether or not the catalogue refers to it."""
    arrays = []
    for path in filter(lambda path: path.is_file(), archive.path.rglob("*")):
        assert path.suffix == ".npy" or path.name in ("catalogue.sqlite", "writer.lock")
        if path.suffix == ".npy":
            arrays.append(np.load(path))
    with closing(sqlite3.connect(archive.path / "catalogue.sqlite")) as connection:
        for (blob,) in connection.execute("SELECT npz FROM models"):
            arrays += dict(np.load(io.BytesIO(blob))).values()
    return arrays


def count_copies(archive, vectors):
    """Count the ``vectors`` stored as raw bytes, or as a row or column up to scale and offset."""
    content = b"".join(path.read_bytes() for path in archive.path.rglob("*") if path.is_file())
    is_copied = np.array([vector.tobytes() in content for vector in vectors])
    if vectors.dtype == np.uint8:
        return is_copied.sum()
    width = vectors.shape[1]
    for array in read_stored_arrays(archive):
        for axis in np.flatnonzero(np.array(array.shape) == width):
            if array.dtype.kind in "fiu":
                rows = np.moveaxis(array, axis, -1).reshape(-1, width)
                is_copied |= (standardise(vectors) @ standardise(rows).T > 0.99).any(axis=1)
    return is_copied.sum()


def standardise(rows):
    rows = rows - rows.mean(axis=1, keepdims=True, dtype=np.float64)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-30)


def make_feature_archive(path, metric="l2"):
    """Return an archive of noise, in which no two vectors are alike, and the source to remove."""
    archive = Archive.create(path, encoder=None, metric=metric)
    sources = np.random.default_rng(0).normal(size=(4, 60, COLUMN_COUNT)).astype(np.float32)
    for source_index, features in enumerate(sources):
        archive.add_features(
            f"s{source_index}", features, metadata={"label": f"class{source_index % 2}"}
        )
    return archive, sources[1]


def store_index(archive, name):
    method = INDEXES.load(name)
    parameters = inspect.signature(method).parameters
    options = {option: value for option, value in QUICK_OPTIONS.items() if option in parameters}
    archive.index(name, target="label" if getattr(method, "supervised", False) else None, **options)


def read_state(archive, name):
    (record,) = (record for record in archive.get_reader().snapshot.indexes if record.name == name)
    return {key: array.load() for key, array in record.state.items()}


def remove_as_first_release(archive, source):
    """The first release refitted nothing after ``remove`` or ``compact``."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(staleness, "is_fitted_on_removed_tiles", lambda *_: False)
        archive.remove(source)
        archive.compact()


@pytest.fixture(scope="module")
def patches(tmp_path_factory):
    directory = tmp_path_factory.mktemp("patches")
    for seed in range(3):
        Image.fromarray(factories.generate_tissue(128, 128, seed)).save(directory / f"{seed}.png")
    return [directory / f"{seed}.png" for seed in range(3)]


def make_image_archive(path, encoders, patches):
    """Derivers are fitted on the first patch alone, so their state is as near a copy as can be."""
    archive = Archive.create(path, encoders)
    archive.add(patches[0])
    archive.add(patches[1:])
    return archive


def get_private_descriptors(archive, encoder):
    """Return the descriptors of 0.png that are in no other patch."""
    width = load_encoder(encoder).width
    removed, *others = (
        {
            row.tobytes()
            for row in archive.tiles(f"{n}.png", encoder).features.astype("u1").reshape(-1, width)
        }
        for n in range(3)
    )
    private = sorted(removed.difference(*others) - {bytes(width)})
    return np.frombuffer(b"".join(private), np.uint8).reshape(-1, width)


@pytest.mark.parametrize("is_first_release", [False, True])
@pytest.mark.parametrize("name", [name for name in INDEXES if name not in LOCAL_INDEXES])
def test_index_is_as_if_the_removed_source_had_never_been_added(tmp_path, name, is_first_release):
    archive, removed = make_feature_archive(tmp_path / "archive")
    store_index(archive, name)
    assert count_copies(archive, removed) == len(removed)
    if is_first_release:
        remove_as_first_release(archive, "s1")
    else:
        archive.remove("s1")
    assert archive.compact() == []
    assert count_copies(archive, removed) == 0
    assert archive.check().ok

    # The comparison also rules out copies in a form that ``count_copies`` cannot recognise.
    reference = Archive.create(tmp_path / "reference", encoder=None, metric="l2")
    for source in archive.sources():
        features = archive.tiles(source.name).features
        reference.add_features(source.name, features, metadata=source.metadata)
    store_index(reference, name)
    np.testing.assert_equal(read_state(archive, name), read_state(reference, name))


def test_search_for_copies_finds_the_anchors_of_an_unpurged_index(tmp_path):
    archive, removed = make_feature_archive(tmp_path)
    store_index(archive, "klsh")
    remove_as_first_release(archive, "s1")
    assert count_copies(archive, removed) > len(removed) / 2


def test_online_index_is_refitted_without_a_source_added_after_its_fit(tmp_path):
    archive, _ = make_feature_archive(tmp_path)
    store_index(archive, "osh")
    expected = read_state(archive, "osh")
    archive.add_features("later", np.full((1, COLUMN_COUNT), 9.0))
    archive.remove("later")
    archive.compact()
    np.testing.assert_equal(read_state(archive, "osh"), expected)


def test_index_that_never_saw_the_removed_source_is_not_refitted(tmp_path):
    archive, removed = make_feature_archive(tmp_path)
    store_index(archive, "klsh")
    expected = read_state(archive, "klsh")
    archive.add_features("retained", 2 + removed)
    archive.add_features("later", 3 + removed)
    archive.remove("later")
    archive.compact()
    np.testing.assert_equal(read_state(archive, "klsh"), expected)


def test_index_that_cannot_be_refitted_is_deleted_with_a_warning(tmp_path):
    archive, removed = make_feature_archive(tmp_path)
    store_index(archive, "ksh")
    archive.remove("s1", "s3")
    assert (archive.search_features(removed, index="ksh").ids >= 0).all()
    (warning,) = archive.compact()
    assert "the ksh index of features was deleted" in warning
    assert "at least two different labels" in warning
    assert count_copies(archive, removed) == 0


@pytest.mark.parametrize("name", LOCAL_INDEXES)
def test_vocabulary_keeps_no_removed_descriptor(tmp_path, patches, name):
    archive = Archive.create(tmp_path, "sift")
    archive.add(patches)
    archive.index(name)
    removed = get_private_descriptors(archive, "sift")
    remove_as_first_release(archive, "0.png")
    assert count_copies(archive, removed) > 0
    assert archive.compact() == []
    assert count_copies(archive, removed) == 0


@pytest.mark.parametrize("is_first_release", [False, True])
@pytest.mark.parametrize("name", DERIVERS)
def test_codebook_keeps_no_removed_descriptor(tmp_path, patches, name, is_first_release):
    (part,) = load_transformer(name).input_names
    with pytest.MonkeyPatch.context() as patch:
        if is_first_release:
            patch.setattr(word_tree, "fit_codebook", lambda d, n, r: word_tree.fit_tree(d, n, 1, r))
        archive = make_image_archive(tmp_path, [name, part], patches)
    removed = get_private_descriptors(archive, part)
    codebook = archive.get_reader().snapshot.states[name]["centres"].load().tobytes()
    assert any(descriptor.tobytes() in codebook for descriptor in removed) == is_first_release
    archive.remove("0.png")
    assert archive.compact() == []
    assert count_copies(archive, removed) == 0
    assert archive.search(patches[2], k=1)[0].distance == pytest.approx(0, abs=1e-5)
    assert archive.check().ok


def test_joined_features_are_refitted_once_their_slides_can_be_read(tmp_path, patches):
    moved = patches[1].copy(tmp_path / "1.png")
    archive = make_image_archive(
        tmp_path / "archive", [JOINED, "lbp", "glcm"], [patches[0], moved, patches[2]]
    )
    archive.index("lsh")
    removed = np.hstack([archive.tiles("0.png", part).features for part in ("lbp", "glcm")])
    archive.remove("0.png")
    moved.unlink()
    (warning,) = archive.compact()
    assert f"the feature set {JOINED}" in warning
    assert "1.png" in warning
    assert count_copies(archive, removed) == 1

    patches[1].copy(moved)
    assert archive.compact() == []
    assert count_copies(archive, removed) == 0
    for index in ("exact", "lsh"):
        (hit,) = archive.search(patches[2], k=1, index=index)
        assert (hit.source, hit.distance) == ("2.png", pytest.approx(0, abs=1e-4))
    assert archive.check().ok


@pytest.mark.parametrize("encoder", [JOINED, DERIVERS[0]])
def test_emptied_archive_holds_no_array_and_can_be_used_again(tmp_path, patches, encoder):
    archive = make_image_archive(tmp_path, encoder, patches)
    archive.index("klsh")
    archive.remove(patches)
    archive.compact()
    assert read_stored_arrays(archive) == []
    with pytest.raises(SlidekinError, match="add images first"):
        archive.search(patches[0])
    archive.add(patches[1:])
    assert archive.search(patches[2], k=1)[0].source == "2.png"


@pytest.mark.parametrize("name", RERANKERS)
def test_reranker_keeps_nothing_of_a_removed_source(tmp_path, name):
    archive, removed = make_feature_archive(tmp_path)
    archive.add_features("JaneDoe", removed)
    archive.search(archive.query_tile(60), text="class1 JaneDoe", rerank=name)
    archive.remove("s1", "JaneDoe")
    archive.compact()
    assert count_copies(archive, removed) == 0
    catalogue = (tmp_path / "catalogue.sqlite").read_bytes().replace(b"\0", b"")
    assert b"janedoe" not in catalogue.lower()


def test_format_1_archive_is_purged_of_a_source_that_the_first_release_removed(tmp_path, cli):
    fixture = Path(__file__).parents[1] / "store" / "format-1.tar.xz"
    shutil.unpack_archive(fixture, tmp_path, filter="data")
    archive = Archive.open(tmp_path / "archive")
    (segment,) = archive.get_reader().snapshot.segments.values()
    removed = segment.arrays["features/sift"].read(2, 4).astype(np.uint8).reshape(-1, 128)
    removed = removed[removed.any(axis=1)]
    assert any(
        row.tobytes() in read_state(archive, "vocabulary")["centres"].tobytes() for row in removed
    )
    (warning,) = cli("compact", archive.path)["warnings"]
    assert f"the feature set {JOINED}" in warning["message"]  # The slides are not in the fixture.
    assert count_copies(archive, removed) == 0
    assert archive.check().ok
