import shutil
import tempfile

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from scipy.spatial.distance import cdist

from slidekin import Archive, SlidekinError


def generate_vectors(count, seed=0, columns=20):
    return np.random.default_rng(seed).random((count, columns), np.float32)


@pytest.fixture
def archive(tmp_path):
    return Archive.create(tmp_path / "vectors", encoder=None, metric="l1")


def test_ids_count_rows_in_the_order_of_adding(archive):
    rows = generate_vectors(300)
    assert archive.add_features("a", rows[:100]) == range(100)
    assert archive.add_features("b", rows[100:]) == range(100, 300)
    result = archive.search_features(rows[[5, 250]], k=3, index="exact")
    assert (result.ids == cdist(rows[[5, 250]], rows, "cityblock").argsort()[:, :3]).all()
    assert result.distances[:, 0].tolist() == [0, 0]


def test_hamming_codes_are_searched_and_short_results_are_padded(tmp_path):
    archive = Archive.create(tmp_path, encoder=None, metric="hamming")
    archive.add_features("a", np.array([[0b1111, 0], [0, 1]], np.uint8))
    result = archive.search_features(np.array([0, 0], np.uint8), k=3)
    assert (result.ids.tolist(), result.distances.tolist()) == ([[1, 0, -1]], [[1, 4, np.inf]])


def test_filter_that_excludes_the_nearest_rows_still_gives_k(archive):
    archive.add_features("near", generate_vectors(900), metadata={"site": "a"})
    archive.add_features("far", generate_vectors(100) + 5, metadata={"site": "b"})
    assert (archive.search_features(generate_vectors(4, 1), where={"site": "b"}).ids >= 900).all()


def test_segments_stay_few_however_many_sources_are_added(archive):
    for index in range(70):
        archive.add_features(str(index), generate_vectors(3, index))
    assert len(archive.get_reader().snapshot.segments) <= 9
    assert archive.search_features(generate_vectors(3, 33), k=1).ids.ravel().tolist() == [
        99,
        100,
        101,
    ]


def test_compaction_frees_space_and_keeps_an_open_view_valid(archive):
    archive.add_features("gone", generate_vectors(20_000))
    archive.add_features("kept", generate_vectors(20_000, 1))
    reader = archive.get_reader()
    archive.remove("gone")
    archive.compact()
    assert sum(file.stat().st_size for file in archive.path.rglob("*.npy")) < 20_000 * 180
    assert (reader.get_features("features", np.arange(3)) == generate_vectors(3)).all()


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        (generate_vectors(2, columns=21), "have 20 values, not 21"),
        (np.full((2, 20), np.nan), "finite"),
        (np.zeros((2, 3, 20)), "must be shaped"),
        (np.zeros((0, 20)), "at least one row"),
    ],
)
def test_invalid_features_are_refused_and_nothing_is_lost(archive, features, cause):
    archive.add_features("a", generate_vectors(5))
    with pytest.raises(SlidekinError, match=cause):
        archive.add_features("a", features)
    assert (archive.tiles("a").features == generate_vectors(5)).all()


def test_name_that_is_not_valid_unicode_is_refused(tmp_path):
    with pytest.raises(SlidekinError, match="not valid Unicode"):
        Archive.create(tmp_path, None).add_features("caf\udce9", np.ones((1, 4)))


def test_removing_an_unknown_source_removes_nothing(archive):
    archive.add_features("slide-1", generate_vectors(5))
    with pytest.raises(SlidekinError, match="no source 'slide-2'; did you mean slide-1"):
        archive.remove("slide-1", "slide-2")
    assert len(archive.sources()) == 1


def test_archive_with_an_encoder_refuses_precomputed_features(cases):
    with pytest.raises(SlidekinError, match="encoder=None"):
        cases.add_features("x", generate_vectors(1, columns=1024))


class ArchiveStateMachine(RuleBasedStateMachine):
    """The centred metric depends on every live row, so it shows any that lingers or is lost."""

    def __init__(self):
        super().__init__()
        self.archive = Archive.create(tempfile.mkdtemp(), encoder=None, metric="centred")
        self.model = {}

    def teardown(self):
        shutil.rmtree(self.archive.path)

    @rule(name=st.sampled_from("abcdefgh"), count=st.integers(2, 40), seed=st.integers(0, 999))
    def add(self, name, count, seed):
        self.model.pop(name, None)
        self.model[name] = (
            self.archive.add_features(name, generate_vectors(count, seed)),
            generate_vectors(count, seed),
        )

    @precondition(lambda self: self.model)
    @rule(choice=st.data())
    def remove(self, choice):
        name = choice.draw(st.sampled_from(sorted(self.model)))
        self.archive.remove(name)
        del self.model[name]

    @rule()
    def compact_and_reopen(self):
        self.archive.compact()
        self.archive = Archive.open(self.archive.path)

    @precondition(lambda self: self.model)
    @rule()
    def index(self):
        self.archive.index("barcode")

    @invariant()
    def assert_matches_model(self):
        assert [source.name for source in self.archive.sources()] == list(self.model)
        assert self.archive.check().ok
        if not self.model:
            return
        ids, rows = (np.concatenate(parts) for parts in zip(*self.model.values(), strict=True))
        query, centre = generate_vectors(1, seed=1000), rows.sum(axis=0) / (len(rows) + 1)
        expected = cdist(query - centre, rows - centre, "cosine")[0]
        result = self.archive.search_features(query, k=len(ids))
        np.testing.assert_allclose(
            result.distances[0][result.ids[0].argsort()], expected, atol=1e-4
        )
        assert sorted(
            self.archive.search_features(query, len(ids), index="barcode").ids[0]
        ) == list(ids)


TestArchiveStateMachine = ArchiveStateMachine.TestCase
TestArchiveStateMachine.settings = settings(max_examples=12, stateful_step_count=20)
