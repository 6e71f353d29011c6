"""The shared numerical routines, against direct reference implementations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidekin.hashing.discrete import descend_coordinates
from slidekin.hashing.labels import LabelSimilarity
from slidekin.hashing.linear import compute_principal_axes, compute_signs, compute_top_eigenpairs
from slidekin.hashing.normalization import fit_normalization, normalize_features

random_generators = st.integers(0, 999).map(np.random.default_rng)


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 35), random_generators)
def test_principal_axes_agree_with_the_singular_value_decomposition(height, width, count, random):
    rows = random.normal(size=(height, width)).astype(np.float32)
    squares, axes = compute_principal_axes(rows, count)
    expected = np.pad(np.linalg.svd(rows.astype("f8"), compute_uv=False) ** 2, (0, count))[:count]
    np.testing.assert_allclose(squares, expected, atol=1e-4)
    np.testing.assert_allclose((rows @ axes).T @ (rows @ axes), np.diag(expected), atol=1e-3)


def test_principal_axes_of_a_large_matrix_use_randomised_svd_correctly(random):
    rows = np.zeros((2100, 2100), np.float32)
    rows[:, [7, 2000]] = random.normal(size=(2100, 2)) * [1, 5]
    assert np.abs(compute_principal_axes(rows, 2)[1]).argmax(axis=0).tolist() == [2000, 7]


def test_top_eigenpairs_include_repeated_eigenvalues():
    values, vectors = compute_top_eigenpairs(np.eye(100) - 0.01, 3)
    np.testing.assert_allclose(values, 1)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(3), atol=1e-9)


@given(st.integers(1, 12), random_generators)
def test_discrete_descent_never_raises_a_rows_cost(bits, random):
    factor, linear_term = random.normal(size=(bits, 3)), random.normal(size=(1100, bits))
    initial_codes = compute_signs(random.normal(size=(1100, bits)))

    def compute_cost(codes):
        return np.square(codes @ factor).sum(axis=1) - 2 * (codes * linear_term).sum(axis=1)

    change = compute_cost(
        descend_coordinates(initial_codes, factor @ factor.T, linear_term)
    ) - compute_cost(initial_codes)
    assert change.max() < 1e-4
    assert change.mean() < 0


@given(st.lists(st.integers(0, 5), min_size=1, max_size=30).map(np.array), random_generators)
def test_label_similarity_product_matches_the_dense_matrix(classes, random):
    values, pairs = random.normal(size=(len(classes), 3)), 2 * (classes[:, None] == classes) - 1
    np.testing.assert_allclose(LabelSimilarity(classes) @ values, pairs @ values, atol=1e-9)


@pytest.mark.parametrize("metric", ["l1", "l2", "cosine", "centred"])
def test_normalization_is_invariant_to_each_feature_sets_scale(metric, random):
    feature_set = random.uniform(1, 2, (50, 4)).astype(np.float32)
    features = np.hstack([feature_set, 1e6 * feature_set])
    rows = normalize_features(fit_normalization(features, metric, [4, 4]), features)
    np.testing.assert_allclose(rows[:, :4], rows[:, 4:], atol=1e-4)
    np.testing.assert_allclose(rows.mean(axis=0), 0, atol=1e-5)
    assert np.square(rows).sum(axis=1).mean() == pytest.approx(2, rel=1e-4)
