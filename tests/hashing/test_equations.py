"""Hashers against their published equations, written out with dense float64 matrices."""

import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import cdist

from slidekin.hashing import ksh
from slidekin.hashing.anchor_graph import compute_anchor_weights
from slidekin.hashing.dgh import DiscreteGraphHashing
from slidekin.hashing.imh import InductiveManifoldHashing, compute_laplacian
from slidekin.hashing.kernel_map import compute_kernel_map, fit_kernel
from slidekin.hashing.osh import OnlineSketchHashing
from slidekin.hashing.ssh import SemiSupervisedHashing


@pytest.fixture
def labels(gaussian_rows):
    return np.digitize(gaussian_rows[:, 0] + gaussian_rows[:, 1] ** 2, [-0.1, 0.05, 0.25])


def compute_dense_affinities(rows, anchors, count):
    distances = cdist(rows, anchors)
    limits = np.sort(distances, axis=1)[:, count - 1, None]
    return np.exp(-((distances / limits.mean()) ** 2)) * (distances <= limits)


def compute_similarity(labels):
    return np.where(labels[:, None] == labels, 1.0, -1.0)


def assert_parallel(actual, expected, tolerance=1e-4):
    cosine = actual @ expected / np.linalg.norm(actual) / np.linalg.norm(expected)
    assert abs(cosine) == pytest.approx(1, abs=tolerance)


def test_imh_embeds_the_anchors_by_the_lowest_eigenvectors_of_m_plus_2t(gaussian_rows):
    state = InductiveManifoldHashing(bits=6, anchors=50).fit(gaussian_rows, None)
    anchors = state["anchors"]
    w = compute_dense_affinities(anchors, anchors, 5)
    w = np.maximum(w, w.T)
    a = compute_dense_affinities(gaussian_rows, anchors, 5)
    z = a / a.sum(axis=1, keepdims=True)
    expected = np.diag(w.sum(axis=1)) - w + 2 * (np.diag(a.sum(axis=0)) - z.T @ a)
    np.testing.assert_allclose(compute_laplacian(gaussian_rows, anchors, 5), expected, atol=1e-3)
    np.testing.assert_allclose(compute_anchor_weights(state, gaussian_rows).toarray(), z, atol=1e-5)
    embedding = z @ np.linalg.eigh(expected)[1][:, 1:7]
    centred = embedding - embedding.mean(axis=0)
    actual = z @ state["projection"]
    np.testing.assert_allclose(actual @ actual.T, centred @ centred.T, atol=1e-4)


def test_kernel_map_at_bandwidth_2_matches_the_ksh_reference(gaussian_rows, random):
    kernel = fit_kernel(gaussian_rows, len(gaussian_rows), 2, random)
    squares = cdist(gaussian_rows, kernel["anchors"], "sqeuclidean")
    expected = np.exp(-squares / (2 * squares.mean()))
    np.testing.assert_allclose(
        compute_kernel_map(kernel, gaussian_rows), expected - expected.mean(0), atol=1e-5
    )


def test_ksh_starts_each_bit_from_the_generalised_eigenvector(
    gaussian_rows, labels, random, monkeypatch
):
    monkeypatch.setattr(ksh, "_refine_direction", lambda _whitened, _residual, start: start)
    k = compute_kernel_map(fit_kernel(gaussian_rows, 30, 1, random), gaussian_rows)
    residual, gram_matrix = 4 * compute_similarity(labels), k.T.astype(np.float64) @ k
    gram_matrix += 1e-3 * np.trace(gram_matrix) / 30 * np.eye(30)
    for weights in ksh.fit_greedy_bits(k, labels, 4).T:
        assert_parallel(weights, linalg.eigh(k.T @ residual @ k, gram_matrix)[1][:, -1])
        assert weights @ gram_matrix @ weights == pytest.approx(len(gaussian_rows), rel=1e-3)
        residual -= np.outer(np.sign(k @ weights), np.sign(k @ weights))


def test_ksh_refines_a_bit_by_the_gradient_of_the_sigmoid_objective(
    gaussian_rows, labels, monkeypatch
):
    minimize, objectives = ksh.optimize.minimize, []

    def record_objective(objective, *arguments, **options):
        objectives.append(objective)
        return minimize(objective, *arguments, **options)

    monkeypatch.setattr(ksh.optimize, "minimize", record_objective)
    weights = np.linspace(-3, 3, gaussian_rows.shape[1])
    ksh._refine_direction(gaussian_rows, ksh._Residual(labels, 4), weights)
    residual = 4 * compute_similarity(labels) / len(gaussian_rows) ** 2
    phi = 2 / (1 + np.exp(-gaussian_rows @ weights)) - 1
    value, gradient = objectives[0](weights)
    assert value == pytest.approx(-phi @ residual @ phi, rel=1e-4)
    np.testing.assert_allclose(
        gradient, -gaussian_rows.T @ (residual @ phi * (1 - phi**2)), atol=1e-6
    )


def test_ssh_follows_the_sequential_projection_updates(gaussian_rows, labels):
    labels = np.where(np.arange(len(gaussian_rows)) < 200, labels, -1)
    projection = SemiSupervisedHashing(bits=5, eta=0.5).fit(gaussian_rows, labels)["projection"]
    x = gaussian_rows.astype(np.float64)
    labelled_rows = gaussian_rows[:200]
    s = compute_similarity(labels[:200])
    alpha = 1 / np.square(labelled_rows).sum(axis=1).max()
    for actual in projection.T:
        w = np.linalg.eigh(labelled_rows.T @ s @ labelled_rows / 200**2 + 0.5 * x.T @ x / 600)[1][
            :, -1
        ]
        assert_parallel(actual, w, 1e-6)
        products = np.outer(labelled_rows @ w, labelled_rows @ w)
        s -= alpha * np.where(products * s < 0, products, 0)
        x -= np.outer(x @ w, w)


def test_dgh_alternates_signed_gradient_steps_with_the_nearest_orthogonal_matrix(
    gaussian_rows, random
):
    weights = compute_anchor_weights(
        DiscreteGraphHashing(anchors=60).fit_graph(gaussian_rows, random), gaussian_rows
    )
    initial, actual = (
        DiscreteGraphHashing(rho=0.4, iterations=count).solve_codes(
            weights, 8, np.random.default_rng(0)
        )
        for count in (0, 2)
    )
    z, b = weights.toarray().astype(np.float64), initial.astype(np.float64)
    adjacency = z / z.sum(axis=0) @ z.T
    for _ in range(2):
        u, _, vt = np.linalg.svd(b - b.mean(axis=0), full_matrices=False)
        for _ in range(20):
            b = np.sign(2 * adjacency @ b + 0.4 * np.sqrt(len(b)) * u @ vt)
    assert (b != initial).any()
    np.testing.assert_array_equal(actual, b)


def test_dgh_codes_a_row_by_the_mean_code_at_each_anchor(gaussian_rows, random, monkeypatch):
    b = np.sign(random.normal(size=(len(gaussian_rows), 8))).astype(np.float32)
    calls = []
    monkeypatch.setattr(DiscreteGraphHashing, "solve_codes", lambda _, z, *__: calls.append(z) or b)
    state = DiscreteGraphHashing(bits=8, anchors=60).fit(gaussian_rows, None)
    z = calls[0].toarray()
    np.testing.assert_allclose(state["projection"].T, b.T @ z / z.sum(axis=0), atol=1e-5)


def test_osh_sketches_each_centred_batch_with_a_row_for_the_shift_of_the_mean(gaussian_rows):
    hasher = OnlineSketchHashing(bits=4, sketch=6)
    first = gaussian_rows[:200]
    second = gaussian_rows[200:] + 0.1
    before = hasher.fit(first, None)
    after = hasher.refit_projection(hasher.update_sketch(before, second))
    shift = np.sqrt(200 * 400 / 600) * (second.mean(axis=0) - first.mean(axis=0))
    stacked = np.vstack([before["sketch"], second - second.mean(axis=0), shift])
    _, singular, vt = np.linalg.svd(stacked.astype(np.float64), full_matrices=False)
    sketch = np.sqrt(singular[:6] ** 2 - singular[6] ** 2)[:, None] * vt[:6]
    np.testing.assert_allclose(after["sketch"].T @ after["sketch"], sketch.T @ sketch, atol=1e-3)
    projected = (second - np.vstack([first, second]).mean(axis=0)) @ vt[:4].T
    actual = hasher.project(after, second)
    np.testing.assert_allclose(actual @ actual.T, projected @ projected.T, atol=1e-4)
