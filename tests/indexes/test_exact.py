import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from slidekin.core.protocols import BLOCK_ROWS
from slidekin.indexes.fitting import build_memory_searcher
from slidekin.indexes.registry import make_index

DISTRIBUTIONS = {
    "normal": lambda random, shape: random.normal(size=shape),
    "far from zero": lambda random, shape: 1000 + random.normal(size=shape),
    "heavy tails": lambda random, shape: random.lognormal(0, 2, shape),
    "tiny": lambda random, shape: random.normal(0, 1e-6, shape),
    "many ties": lambda random, shape: random.integers(1, 4, shape),
    "varied norms": lambda random, shape: (
        random.random(shape) * 10 ** random.uniform(-3, 3, (shape[0], 1))
    ),
}


METRICS = "l1", "l2", "cosine", "centred", "hamming"


def compute_all_distances(metric, queries, rows):
    if metric == "hamming":
        return np.bitwise_count(queries[:, None] ^ rows).sum(axis=2).astype(float)
    if metric == "centred":
        centre = (rows.sum(axis=0, dtype=float) / (len(rows) + 1)).astype(np.float32)
        return cdist(queries - centre, rows - centre, "cosine")
    return cdist(queries, rows, {"l1": "cityblock", "l2": "euclidean", "cosine": "cosine"}[metric])


def make_rows(metric, kind, shape, seed):
    random = np.random.default_rng(seed)
    if metric == "hamming":
        return random.integers(256, size=shape, dtype=np.uint8)
    return DISTRIBUTIONS[kind](random, shape).astype(np.float32)


def assert_exact(metric, rows, queries, k, row_ranges, group_count=1):
    result = build_memory_searcher(make_index("exact", metric), rows).search(
        queries, k, row_ranges, group_count
    )
    distances = compute_all_distances(metric, queries, rows)
    tolerances = {"rtol": 2e-5, "atol": 3e-6 if metric in ("cosine", "centred") else 0}
    for group in range(group_count):
        allowed = [row for start, stop, g in row_ranges if g == group for row in range(start, stop)]
        result_count = min(k, len(allowed))
        ids, actual = result.ids[:, group, :result_count], result.distances[:, group, :result_count]
        assert set(ids.ravel()) <= set(allowed)
        assert all(len(set(row)) == result_count for row in ids)
        np.testing.assert_allclose(
            actual, np.sort(distances[:, allowed])[:, :result_count], **tolerances
        )
        np.testing.assert_allclose(actual, np.take_along_axis(distances, ids, 1), **tolerances)
        assert (result.ids[:, group, result_count:] == -1).all()


@pytest.mark.parametrize("metric", METRICS)
@given(
    kind=st.sampled_from(list(DISTRIBUTIONS)),
    count=st.integers(2, 400),
    columns=st.integers(3, 140),
    queries=st.integers(1, 40),
    k=st.integers(1, 30),
    seed=st.integers(0, 1000),
)
def test_exact_search_matches_scipy_for_any_ranges_and_groups(
    metric, kind, count, columns, queries, k, seed
):
    matrix = make_rows(metric, kind, (count + queries, columns), seed)
    random = np.random.default_rng(seed)
    edges = np.unique([0, count, *random.integers(count, size=6)])
    row_ranges = np.column_stack([edges[:-1], edges[1:], random.integers(3, size=len(edges) - 1)])
    assert_exact(
        metric, matrix[:count], matrix[count:], k, row_ranges[row_ranges[:, 2] < 2], group_count=2
    )


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("queries", [1, 70])
def test_exact_search_matches_scipy_across_blocks_and_threads(metric, queries, monkeypatch):
    monkeypatch.setenv("SLIDEKIN_THREADS", "3")
    count = 2 * BLOCK_ROWS + 77
    matrix = make_rows(
        metric, "heavy tails", (count + queries, 400 if queries == 1 else 24), seed=1
    )
    assert_exact(metric, matrix[:count], matrix[count:], 10, np.array([[5, count, 0]]))


@pytest.mark.parametrize("metric", ["l1", "l2", "cosine"])
def test_search_is_exact_for_queries_outside_the_stored_range(metric):
    rows, queries = (make_rows(metric, "normal", (count, 64), count) for count in (500, 5))
    assert_exact(metric, rows, 50 * queries + 20, 10, np.array([[0, 500, 0]]))


@pytest.mark.parametrize("metric", METRICS)
def test_ties_are_ordered_by_id(metric):
    rows = np.tile(make_rows(metric, "normal", (3, 512), 0), (4000, 1))
    searcher = build_memory_searcher(make_index("exact", metric), rows)
    result = searcher.search(rows[1:2], 6, np.array([[0, len(rows), 0]]))
    assert result.ids[0, 0].tolist() == [1, 4, 7, 10, 13, 16]
