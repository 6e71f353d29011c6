from unittest import mock

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from slidekin import SlidekinError
from slidekin.core.protocols import IndexSegment
from slidekin.indexes import fitting
from slidekin.indexes.partition_search import PartitionSearcher, ProbeParameters, Tiers
from slidekin.indexes.registry import make_index

METRICS = "l1", "l2", "cosine", "centred", "hamming"


def make_rows(kind, count, columns, metric="l2"):
    random = np.random.default_rng(0)
    noise = random.standard_normal((count, columns), np.float32)
    if kind == "noise":
        rows = noise
    elif kind == "smooth":
        rows = np.abs(noise[:, :6] @ random.normal(size=(6, columns)) + 0.05 * noise)
    else:
        deviation = {"clusters": 0.5, "tight clusters": 0.01}[kind]
        rows = (
            random.normal(size=(20, columns))[random.integers(20, size=count)] + deviation * noise
        )
    if metric == "hamming":
        return np.packbits(rows > np.median(rows, axis=0), axis=1)
    return rows.astype(np.float32)


def open_index(metric, *segments, **options):
    index, rows = make_index("partitioned", metric, **options), np.vstack(segments)
    state, parts = fitting.fit_index(
        index,
        *rows.shape,
        lambda sample: (rows[sample], None),
        lambda state: [
            IndexSegment(segment, fitting.build_arrays(index, state, segment))
            for segment in segments
        ],
    )
    return index.open(state, parts)


def measure_recall(searcher, queries, row_ranges, k=10):
    """Return the recall and the bytes per query of the partitions, never of the exact scan."""
    row_ranges = np.array(row_ranges)
    with mock.patch.object(searcher, "_is_cheaper_than_scan", return_value=True):
        result, byte_count = searcher.probe(queries, k, searcher.select_rows(row_ranges))
    limit = searcher.exact.search(queries, k, row_ranges).distances[..., -1:]
    return (result.distances <= limit * (1 + 1e-6)).mean(), byte_count / len(queries)


def probe_without_limits(searcher, queries, k, row_ranges):
    unlimited = ProbeParameters(np.inf, 1e6, 1e6)
    return searcher.probe_once(queries, k, searcher.select_rows(np.array(row_ranges)), unlimited)[0]


@pytest.fixture(scope="module")
def smooth_index():
    rows = make_rows("smooth", 20_200, 160)
    rows, queries = rows[200:], rows[:200]
    return open_index("l2", rows[np.argsort(rows[:, 0])]), queries


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [1, 25, 400])
def test_unlimited_probe_matches_the_exact_scan(metric, k):
    rows = make_rows("smooth", 1020, 37, metric)
    searcher = open_index(metric, rows[:601], rows[601:604], rows[604:1000])
    for row_ranges in ([[0, 601, 0], [601, 604, 0], [604, 990, 0]], [[5, 70, 0], [602, 603, 0]]):
        result = probe_without_limits(searcher, rows[1000:], k, row_ranges)
        expected = searcher.exact.search(rows[1000:], k, np.array(row_ranges))
        np.testing.assert_allclose(result.distances, expected.distances, rtol=1e-5, atol=1e-6)
        assert np.isin(result.ids, [-1, *(i for a, b, _ in row_ranges for i in range(a, b))]).all()
        if metric == "hamming":
            bits = np.bitwise_count(rows[result.ids] ^ rows[1000:, None, None]).sum(axis=-1)
            assert (bits == result.distances)[result.ids >= 0].all()
        else:
            assert (result.ids == expected.ids).mean() > 0.999


@pytest.mark.parametrize(
    ("kind", "metric", "columns"),
    [
        *(("smooth", metric, 96) for metric in METRICS),
        ("noise", "l2", 24),
        ("noise", "hamming", 64),
        ("clusters", "cosine", 200),
        ("tight clusters", "l2", 40),
    ],
)
def test_default_recall_holds_on_varied_distributions(kind, metric, columns):
    rows = make_rows(kind, 8300, columns, metric)
    searcher, row_ranges = open_index(metric, rows[300:]), np.array([[0, 8000, 0]])
    result = np.vstack(
        [searcher.search(query[None], 10, row_ranges).distances for query in rows[:300]]
    )
    limit = searcher.exact.search(rows[:300], 10, row_ranges).distances[..., -1:]
    assert (result <= limit * (1 + 1e-6)).mean() >= 0.95


def test_probe_reads_a_small_fraction_of_the_exact_scans_bytes(smooth_index):
    searcher, queries = smooth_index
    assert measure_recall(searcher, queries, [[0, 20_000, 0]])[1] < 20_000 * 160 / 15
    result = searcher.search(queries, 10, np.array([[0, 20_000, 0]]))
    probed = searcher.probe(queries, 10, searcher.select_rows(np.array([[0, 20_000, 0]])))[0]
    np.testing.assert_array_equal(result.ids, probed.ids)


@pytest.mark.parametrize("k", [1, 100])
def test_recall_holds_for_other_values_of_k(smooth_index, k):
    assert measure_recall(*smooth_index, [[0, 20_000, 0]], k)[0] >= 0.95


@pytest.mark.parametrize(
    "row_ranges",
    [
        [[0, 200, 0]],
        [[18_000, 20_000, 0]],
        [[5000, 20_000, 0]],
        [[row, row + 1, 0] for row in range(0, 20_000, 100)],
        [[row, row + 1, 0] for row in range(0, 20_000, 3)],
    ],
    ids=["first 1%", "last 10%", "last 75%", "1% scattered", "a third scattered"],
)
def test_recall_holds_under_a_filter(smooth_index, row_ranges):
    assert measure_recall(*smooth_index, row_ranges)[0] >= 0.95


def test_higher_recall_is_met_at_a_higher_cost():
    rows = make_rows("noise", 8400, 16)
    (low_recall, low_cost), (high_recall, high_cost) = (
        measure_recall(open_index("l2", rows[400:], recall=recall), rows[:400], [[0, 8000, 0]])
        for recall in (0.8, 0.99)
    )
    assert 0.8 <= low_recall < 0.97
    assert high_recall >= 0.99
    assert high_cost > 1.5 * low_cost


def test_recall_of_one_is_exact():
    rows = make_rows("smooth", 3100, 200)
    result = open_index("l1", rows[100:], recall=1).search(rows[:100], 10, np.array([[0, 3000, 0]]))
    expected = cdist(rows[:100], rows[100:], "cityblock").argsort(axis=1)[:, :10]
    np.testing.assert_array_equal(result.ids[:, 0], expected)


def test_codes_take_at_most_160_bytes_per_tile():
    rows, index = make_rows("noise", 1600, 400), make_index("partitioned", "l2")
    built = fitting.build_arrays(index, index.fit(rows, None), rows)
    assert 64 < sum(array.nbytes for array in built.values()) / len(rows) <= 160


def test_corrupt_arrays_cause_no_out_of_bounds_read():
    rows, index = make_rows("smooth", 500, 32), make_index("partitioned", "l2")
    state, random = index.fit(rows, None), np.random.default_rng(0)
    built = fitting.build_arrays(index, state, rows)
    for array in built.values():
        array.view(np.uint8)[:] = random.integers(256, size=array.view(np.uint8).shape)
    searcher = index.open(state, [IndexSegment(rows, built)])
    assert probe_without_limits(searcher, rows[:5], 10, [[9, 99, 0]]).ids.max() < 500


@pytest.mark.parametrize("recall", [0, 95, "high", float("nan")])
def test_invalid_recall_raises(recall):
    with pytest.raises(SlidekinError, match="recall must be a fraction"):
        make_index("partitioned", "l2", recall=recall)


@pytest.mark.parametrize("k", [1, 10, 30])
def test_query_with_distant_neighbours_is_probed_again_in_its_tier(k):
    rows = make_rows("noise", 3100, 64)
    searcher = open_index("l2", rows[100:])
    queries = rows[:100]
    row_ranges = np.array([[0, 3000, 0]])
    cheap = ProbeParameters(0.01, 1.0, 1.0, cost=0)
    first = searcher.probe_once(queries, max(k, 10), searcher.select_rows(row_ranges), cheap)[0]
    limit = float(np.median(first.distances[:, 0, 9]))
    searcher.tiers = Tiers((cheap, ProbeParameters()), (limit,))
    exact = searcher.exact.search(queries, k, row_ranges)
    is_distant = first.distances[:, :, 9:10] > limit
    expected = np.where(is_distant, exact.ids, first.ids[..., :k])
    assert (expected != exact.ids).any()
    assert (expected != first.ids[..., :k]).any()
    np.testing.assert_array_equal(searcher.search(queries, k, row_ranges).ids, expected)


def test_index_stored_without_tiers_is_probed_with_a_margin():
    rows, index = make_rows("smooth", 500, 32), make_index("partitioned", "l2")
    state = {**index.fit(rows, None), "effort": np.array([0.25, 2.5, 2.0, 1000])}
    searcher = PartitionSearcher(
        "l2", state, [IndexSegment(rows, fitting.build_arrays(index, state, rows))]
    )
    assert searcher.tiers == Tiers((ProbeParameters(0.5, 7.5, 6.0, 3000),))
