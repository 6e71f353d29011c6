import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from slidekin.core.protocols import BLOCK_ROWS, IndexSegment
from slidekin.hashing.forest import HashingForest, compute_locality_direction
from slidekin.indexes import fitting
from slidekin.indexes.registry import make_index


def expand_path_bits(leaves, depth):
    """Return one bit per non-root node of each tree, set for the nodes on the row's path."""
    levels = [
        np.eye(2**level, dtype=bool)[leaves >> (depth - level)] for level in range(1, depth + 1)
    ]
    return np.concatenate(levels, axis=2).reshape(len(leaves), -1)


@given(st.integers(1, 5), st.sampled_from([7, 300, BLOCK_ROWS + 9]), st.integers(0, 9))
def test_inverse_lookup_ranks_as_hamming_distance_between_node_codes(depth, count, seed):
    random = np.random.default_rng(seed)
    rows, queries = (random.normal(size=(n, 6)).astype(np.float32) for n in (count, 3))
    index = make_index("forest", "l2", bits=3 * depth, depth=depth, seed=seed)
    state = index.fit(rows[:100], None)
    searcher = index.open(state, [IndexSegment(rows, fitting.build_arrays(index, state, rows))])
    start = int(random.integers(count - 5))
    result = searcher.search(queries, count - start, np.array([[start, count, 0]]))

    query_bits, row_bits = (
        expand_path_bits(index.encode(state, matrix), depth) for matrix in (queries, rows[start:])
    )
    distances = (query_bits[:, None] != row_bits).sum(axis=2) / 2
    np.testing.assert_array_equal(result.ids[:, 0], start + distances.argsort(kind="stable"))
    np.testing.assert_array_equal(result.distances[:, 0], np.sort(distances))


def test_locality_direction_separates_two_parallel_bands(random):
    rows = np.column_stack(
        [random.uniform(-2, 2, 400), np.arange(400) % 2 + random.normal(0, 0.002, 400)]
    )
    distances = cdist(rows, rows) + np.diag(np.full(400, np.inf))
    assert abs(compute_locality_direction(rows, distances)[1]) > 0.99


def test_forest_trees_are_distinct_with_few_columns(gaussian_rows):
    forest, rows = HashingForest(bits=192, depth=3), gaussian_rows[:, :6]
    leaves = forest.encode(forest.fit(rows, None), rows)
    assert leaves.shape == (600, 64)
    assert np.unique(leaves, axis=1).shape == leaves.shape
