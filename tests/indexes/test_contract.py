"""The contract that every registered index satisfies."""

import inspect
from typing import NamedTuple

import numpy as np
import pytest

from slidekin import Archive, SlidekinError
from slidekin.core.protocols import BLOCK_ROWS, IndexSegment
from slidekin.indexes import fitting
from slidekin.indexes.registry import INDEXES, LOCAL_INDEXES, make_index

SMALL_OPTIONS = {"steps": 40, "hidden": 32, "anchors": 80, "descriptor_width": 2}
CLASS_COUNT, COLUMN_COUNT = 4, 72


def make_small_index(name, metric="l2", **options):
    metric = "local" if name in LOCAL_INDEXES else metric
    return make_index(name, metric, **get_small_options(name) | options)


def get_small_options(name):
    parameters = inspect.signature(INDEXES.load(name)).parameters
    return {option: value for option, value in SMALL_OPTIONS.items() if option in parameters}


def make_clusters(count, seed):
    """Return rows and labels. Rows are positive integers, so they are also valid descriptors."""
    random = np.random.default_rng(0)
    centres = random.integers(64, 192, (CLASS_COUNT, COLUMN_COUNT))
    directions = random.integers(-1, 2, (5, COLUMN_COUNT))
    labels = np.arange(count) % CLASS_COUNT
    noise = np.random.default_rng(seed).normal(0, 4, (count, 5)).round() @ directions
    rows = (centres[labels] + noise).astype(np.float32)
    rows.flags.writeable = labels.flags.writeable = False
    return rows, labels


ROWS, LABELS = make_clusters(240, 1)
QUERIES, QUERY_LABELS = make_clusters(20, 2)


def make_full_range(count):
    return np.array([[0, count, 0]])


class FittedIndex(NamedTuple):
    index: object
    state: dict

    def open_segments(self, *segments):
        index_segments = [
            IndexSegment(rows, fitting.build_arrays(self.index, self.state, rows))
            for rows in segments
        ]
        return self.index.open(self.state, index_segments)


@pytest.fixture(scope="module", params=INDEXES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def fitted(name):
    index = make_small_index(name)
    return FittedIndex(index, index.fit(ROWS, LABELS))


def test_state_and_built_arrays_are_numeric_without_nan(fitted):
    built = fitted.index.build(fitted.state, ROWS)
    for array in (*fitted.state.values(), *built.values()):
        assert isinstance(array, np.ndarray)
        assert array.ndim >= 1
        assert array.dtype.kind in "fiub"
        assert not np.isnan(array).any()


def test_fit_is_deterministic(name, fitted):
    repeated = make_small_index(name).fit(ROWS, LABELS)
    np.testing.assert_equal(dict(repeated), dict(fitted.state))


def test_new_instance_needs_only_the_state(name, fitted):
    result = fitted.open_segments(ROWS).search(QUERIES, 10, make_full_range(240))
    repeated = (
        FittedIndex(make_small_index(name), fitted.state)
        .open_segments(ROWS)
        .search(QUERIES, 10, make_full_range(240))
    )
    np.testing.assert_array_equal(result.ids, repeated.ids)


@pytest.mark.parametrize("metric", ["l1", "l2", "cosine", "centred"])
def test_queries_retrieve_their_cluster(name, metric):
    searcher = fitting.build_memory_searcher(make_small_index(name, metric), ROWS, LABELS)
    result = searcher.search(QUERIES, 3, make_full_range(240))
    assert (LABELS[result.ids[:, 0]] == QUERY_LABELS[:, None]).mean() > 0.8  # Chance is 0.25.


def test_hits_are_distinct_and_ordered_by_distance_and_then_row(fitted):
    result = fitted.open_segments(ROWS).search(QUERIES, 50, make_full_range(240))
    assert result.ids.shape == result.distances.shape == (20, 1, 50)
    assert (result.ids.dtype, result.distances.dtype) == (np.int64, np.float32)
    for ids, distances in zip(result.ids[:, 0], result.distances[:, 0], strict=True):
        pairs = list(zip(distances.tolist(), ids.tolist(), strict=True))
        assert pairs == sorted(pairs)
        assert len(set(ids)) == 50


def test_each_group_returns_only_its_rows_and_then_padding(fitted):
    row_ranges = np.array([[3, 6, 1], [40, 100, 0], [130, 132, 1], [200, 201, 0]])
    result = fitted.open_segments(ROWS[:120], ROWS[120:]).search(QUERIES, 7, row_ranges, 2)
    assert np.isin(result.ids[:, 0], [*range(40, 100), 200]).all()
    assert (np.sort(result.ids[:, 1, :5]) == [3, 4, 5, 130, 131]).all()
    assert (result.ids[:, 1, 5:] == -1).all()
    assert np.isinf(result.distances[:, 1, 5:]).all()


def test_results_do_not_depend_on_the_query_batch(fitted):
    searcher = fitted.open_segments(ROWS)
    batched = searcher.search(QUERIES, 5, make_full_range(240))
    individual = [
        searcher.search(query[None], 5, make_full_range(240)).distances[0] for query in QUERIES
    ]
    np.testing.assert_allclose(individual, batched.distances, rtol=1e-3, atol=1e-4)


def test_distances_do_not_depend_on_segments_or_blocks(fitted):
    rows = make_clusters(BLOCK_ROWS + 50, 3)[0]
    row_count = len(rows)
    split = fitted.open_segments(rows[:-90], rows[-90:]).search(
        QUERIES, 90, np.array([[row_count - 90, row_count, 0]])
    )
    joined = fitted.open_segments(rows).search(
        QUERIES, 90, np.array([[row_count - 90, row_count, 0]])
    )
    np.testing.assert_allclose(split.distances, joined.distances, rtol=1e-3)


DEGENERATE_SAMPLES = {
    "one row": ROWS[:1],
    "two rows": ROWS[:2],
    "identical rows": np.repeat(ROWS[:1], 30, axis=0),
    "all zero": np.zeros_like(ROWS[:30]),
    "duplicates": np.tile(ROWS[:4], (20, 1)),
    "constant columns": np.where(np.arange(COLUMN_COUNT) < 2, ROWS[:80], np.float32(7)),
    "two columns": ROWS[:80, :2].copy(),
    "huge": ROWS[:80] * np.float32(3e11),
    "tiny": ROWS[:80] * np.float32(3e-14),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", DEGENERATE_SAMPLES)
def test_degenerate_samples_can_be_searched(name, case):
    rows = DEGENERATE_SAMPLES[case]
    index = make_small_index(name, "centred" if len(rows) == 30 else "l2")
    labels = LABELS[: len(rows)]
    if len(rows) == 1 and getattr(INDEXES.load(name), "supervised", False):
        with pytest.raises(SlidekinError, match="at least two different labels"):
            index.fit(rows, labels)
        return
    if name in LOCAL_INDEXES and case in ("huge", "tiny"):
        with pytest.raises(SlidekinError, match="integers from 0 to 255"):
            index.fit(rows, labels)
        return
    searcher = fitting.build_memory_searcher(index, rows, labels)
    result = searcher.search(rows[:3], len(rows), make_full_range(len(rows)))
    assert (np.sort(result.ids) == np.arange(len(rows))).all()
    assert np.isfinite(result.distances).all()


def test_unknown_option_raises(name):
    with pytest.raises(SlidekinError, match=f"the {name} index has no option colour"):
        make_small_index(name, colour="blue")


def test_incompatible_metric_raises_and_names_a_suitable_index(name):
    metric, advice = ("l2", "exact") if name in LOCAL_INDEXES else ("local", "vocabulary")
    with pytest.raises(SlidekinError, match=f"the {name} index .* use the (index )?{advice}"):
        make_index(name, metric)


# Local descriptors are stored only from images, as in tests/encoders/words/test_archives.py.
@pytest.mark.parametrize("name", [name for name in INDEXES if name not in LOCAL_INDEXES])
def test_stored_index_stays_consistent_after_add_remove_and_compact(name, tmp_path):
    archive = Archive.create(tmp_path, encoder=None)
    for label in range(CLASS_COUNT):
        metadata = {"kind": str(label)}
        archive.add_features(f"old-{label}", ROWS[label::CLASS_COUNT], metadata=metadata)
    supervised = getattr(INDEXES.load(name), "supervised", False)
    archive.index(name, target="kind" if supervised else None, **get_small_options(name))
    new_ids = archive.add_features("new", make_clusters(400, 4)[0][::CLASS_COUNT])
    archive.remove("old-0")

    result = Archive.open(tmp_path).search_features(QUERIES, 300, index=name)
    assert (np.sort(result.ids[:, :280]) == np.arange(60, 340)).all()
    assert (result.ids[:, 280:] == -1).all()
    assert np.isin(result.ids[::CLASS_COUNT, :3], new_ids).mean() > 0.8

    archive.compact()
    after = archive.search_features(QUERIES, 300, index=name)
    np.testing.assert_allclose(after.distances, result.distances, rtol=1e-3, atol=1e-5)
    assert archive.check().ok
