"""Anchor graphs against their dense matrices, and the hashers built on them."""

import numpy as np
import pytest

from slidekin.hashing.agh import AnchorGraphHashing
from slidekin.hashing.anchor_graph import compute_anchor_weights, compute_eigenfunctions
from slidekin.hashing.cagh import CompositeGraphHashing
from slidekin.hashing.dgh import DiscreteGraphHashing, decorrelate_codes
from slidekin.hashing.imh import InductiveManifoldHashing


def compute_dense_adjacency(graph, rows):
    weights = compute_anchor_weights(graph, rows).toarray().astype(np.float64)
    return weights / weights.sum(axis=0) @ weights.T


def test_eigenfunctions_match_the_dense_adjacency(gaussian_rows, random):
    graph = AnchorGraphHashing(anchors=40).fit_graph(gaussian_rows, random)
    weights = compute_anchor_weights(graph, gaussian_rows)
    dense = compute_dense_adjacency(graph, gaussian_rows)
    values, projection = compute_eigenfunctions(weights, 6)
    vectors = weights @ projection
    np.testing.assert_allclose(dense.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(dense)[-2:-8:-1], atol=1e-5)
    np.testing.assert_allclose(dense @ vectors, vectors * values, atol=1e-4)
    np.testing.assert_allclose(vectors.T @ vectors / len(gaussian_rows), np.eye(6), atol=1e-4)


@pytest.mark.parametrize(
    "method",
    [AnchorGraphHashing, DiscreteGraphHashing, InductiveManifoldHashing, CompositeGraphHashing],
)
def test_one_bit_separates_two_rings_on_held_out_rows(
    method, rings, signed_encoder, separation_metric
):
    (rows, ring), hasher = rings, method(bits=1, anchors=100, nearest=3)
    assert (
        separation_metric(
            signed_encoder(hasher, hasher.fit(rows[:600], None), rows[600:]), ring[600:]
        )
        > 1.9
    )


def test_agh_second_layer_is_the_balanced_minimum_cut(gaussian_rows):
    hasher = AnchorGraphHashing(bits=2, anchors=40)
    state = hasher.fit(gaussian_rows, None)
    first, second = hasher.project(state, gaussian_rows).T
    laplacian = np.eye(len(gaussian_rows)) - compute_dense_adjacency(state, gaussian_rows)
    assert abs(second.mean()) < 1e-4
    balanced_step = (first > 0) - (first > 0).mean()
    for perturbed in (second + 0.02 * balanced_step, second - 0.02 * balanced_step):
        assert second @ laplacian @ second < perturbed @ laplacian @ perturbed


def test_dgh_raises_its_objective_over_binary_codes(gaussian_rows, random):
    graph = DiscreteGraphHashing(anchors=60).fit_graph(gaussian_rows, random)
    weights = compute_anchor_weights(graph, gaussian_rows)
    dense = compute_dense_adjacency(graph, gaussian_rows)
    objectives = []
    for iterations in (0, 1, 10):
        hasher = DiscreteGraphHashing(iterations=iterations, rho=0.4)
        codes = hasher.solve_codes(weights, 12, np.random.default_rng(0))
        ideal = decorrelate_codes(codes)
        assert set(codes.ravel()) == {-1, 1}
        np.testing.assert_allclose(ideal.T @ ideal / len(gaussian_rows), np.eye(12), atol=1e-3)
        np.testing.assert_allclose(ideal.mean(axis=0), 0, atol=1e-4)
        objectives.append((codes * (dense @ codes + hasher.rho * ideal)).sum())
    assert objectives[0] < objectives[1] <= objectives[2]


def test_dgh_default_rho_changes_bits_and_keeps_them_balanced(gaussian_rows, random):
    weights = compute_anchor_weights(
        DiscreteGraphHashing(anchors=60).fit_graph(gaussian_rows, random), gaussian_rows
    )
    initial, small_rho, default_rho = (
        DiscreteGraphHashing(**options).solve_codes(weights, 12, np.random.default_rng(0))
        for options in ({"iterations": 0}, {"rho": 0.1}, {})
    )
    assert np.abs(small_rho.mean(axis=0)).max() == 1
    assert np.abs(default_rho.mean(axis=0)).max() <= 0.5
    assert (default_rho != initial).any()


def test_imh_embeds_held_out_rows_of_a_spiral_in_order(normalizer, random):
    angles = random.uniform(1, 4, 1200) * np.pi
    rows = normalizer(angles[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]))
    hasher = InductiveManifoldHashing(bits=1, anchors=120, nearest=4)
    embedding = hasher.project(hasher.fit(rows[:1000], None), rows[1000:])[:, 0]
    assert abs(np.corrcoef(embedding, angles[1000:])[0, 1]) > 0.95


def test_composite_graph_is_the_mean_of_the_feature_set_graphs(
    normalizer, random, signed_encoder, separation_metric
):
    factors = random.integers(2, size=(2, 500))
    sets = [factor[:, None] + random.normal(0, 0.05, (500, 3)) for factor in factors]
    rows = normalizer(np.hstack([sets[0], 1000 * sets[1]]), [3, 3])
    hasher = CompositeGraphHashing(bits=2, anchors=20, widths=[3, 3])
    state = hasher.fit(rows, None)
    set_adjacencies = [
        compute_dense_adjacency(
            state | {"edges": state["edges"][i : i + 2], "widths": state["widths"][i : i + 1]}, rows
        )
        for i in range(2)
    ]
    np.testing.assert_allclose(
        compute_dense_adjacency(state, rows), np.mean(set_adjacencies, axis=0), atol=1e-6
    )
    # Two bits recover the binary factor of both sets, regardless of scale.
    assert all(
        separation_metric(signed_encoder(hasher, state, rows), factor) > 0.9 for factor in factors
    )
