from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.datasets import load_digits
from sklearn.neural_network import BernoulliRBM

from slidekin.boltzmann.rbm import RBM


def train_rbm(data, hidden_count, epochs, gaussian=False, **options):
    machine = RBM.from_data(data, hidden_count, gaussian)
    for epoch in range(epochs):
        machine.train_epoch(data, epoch, **options)
    return machine


def compute_log_likelihood(machine, data):
    """Return the exact mean log likelihood, by summing over every hidden state."""
    states = np.array(list(product([0, 1], repeat=len(machine.hidden_bias))))
    inputs, bias = states @ machine.weights.T + machine.visible_bias, states @ machine.hidden_bias
    joint = data @ inputs.T + bias
    if machine.gaussian:
        joint -= np.square(data).sum(axis=1, keepdims=True) / 2
        log_normalizers = np.square(inputs) / 2 + np.log(2 * np.pi) / 2
    else:
        log_normalizers = np.logaddexp(0, inputs)
    return logsumexp(joint, axis=1).mean() - logsumexp(log_normalizers.sum(axis=1) + bias)


@pytest.fixture(scope="module")
def digits():
    return load_digits().data[:900].astype(np.float32)


def test_binary_rbm_likelihood_is_comparable_to_scikit_learn(digits):
    data = (digits > 8).astype(np.float32)
    sklearn_rbm = BernoulliRBM(8, learning_rate=0.05, n_iter=30, random_state=0).fit(data)
    reference = RBM(
        sklearn_rbm.components_.T, sklearn_rbm.intercept_visible_, sklearn_rbm.intercept_hidden_
    )
    np.testing.assert_allclose(reference.infer_hidden(data), sklearn_rbm.transform(data), atol=1e-5)
    log_likelihood = compute_log_likelihood(train_rbm(data, 8, 30, gibbs_steps=5), data)
    assert log_likelihood > compute_log_likelihood(RBM.from_data(data, 8), data) + 2
    assert log_likelihood > compute_log_likelihood(reference, data) - 0.5


def test_gaussian_rbm_training_improves_likelihood_and_reconstruction(digits):
    data = (digits - digits.mean(axis=0)) / digits.std()
    before, after = RBM.from_data(data, 8, True), train_rbm(data, 8, 60, True)
    assert compute_log_likelihood(after, data) > compute_log_likelihood(before, data) + 1
    assert after.compute_reconstruction_error(data) < 0.7 * before.compute_reconstruction_error(
        data
    )


@pytest.mark.parametrize("gaussian", [False, True])
def test_training_is_seeded_and_resumes_exactly(digits, gaussian):
    data = digits / 16
    resumed = RBM.from_state(train_rbm(data, 16, 3, gaussian).get_state())
    resumed.train_epoch(data, 3)
    uninterrupted = train_rbm(data, 16, 4, gaussian)
    np.testing.assert_equal(resumed.get_state(), uninterrupted.get_state())
    assert resumed.infer_hidden(data).dtype == np.float32
    assert not np.array_equal(
        uninterrupted.weights, train_rbm(data, 16, 4, gaussian, seed=1).weights
    )
