"""The methods that learn from labels."""

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from slidekin import SlidekinError
from slidekin.hashing.dsh import DeepSupervisedHashing
from slidekin.hashing.jksh import JointKSH
from slidekin.hashing.ksh import KSH
from slidekin.hashing.lda import LDA
from slidekin.hashing.pcah import PCAHashing
from slidekin.hashing.sdh import SupervisedDiscreteHashing
from slidekin.hashing.ssh import SemiSupervisedHashing

METHODS = KSH, JointKSH, SupervisedDiscreteHashing, DeepSupervisedHashing, SemiSupervisedHashing


@pytest.fixture
def classes(normalizer, random):
    """Four classes that differ along low-variance axes, beside high-variance noise axes."""
    labels = np.arange(600) % 4
    signal = np.eye(4)[labels] + random.normal(0, 0.1, (600, 4))
    return normalizer(np.hstack([random.normal(0, 1, (600, 4)), signal])), labels


@pytest.mark.parametrize("method", [*METHODS, LDA])
def test_fewer_than_two_labels_raise_an_actionable_error(method, gaussian_rows):
    with pytest.raises(SlidekinError, match="--target COLUMN"):
        method().fit(gaussian_rows, None)
    for labels in (np.full(600, -1), np.arange(600) % 2 - 1):
        with pytest.raises(SlidekinError, match="at least two different labels"):
            method().fit(gaussian_rows, labels)


@pytest.mark.parametrize("method", [KSH, SupervisedDiscreteHashing, DeepSupervisedHashing])
def test_supervised_codes_separate_rings_and_ignore_unlabelled_rows(
    method, rings, signed_encoder, separation_metric
):
    (rows, ring), hasher = rings, method(bits=16)
    state = hasher.fit(rows, np.where(np.arange(800) < 300, ring, -1))
    assert separation_metric(signed_encoder(hasher, state, rows[300:]), ring[300:]) > 0.6


def test_each_ksh_bit_brings_inner_products_nearer_to_the_labels(classes, signed_encoder):
    (rows, labels), hasher = classes, KSH(bits=12)
    actual = signed_encoder(hasher, hasher.fit(rows, labels), rows)
    expected = np.where(labels[:, None] == labels, 12, -12)
    errors = [np.square(actual[:, :n] @ actual[:, :n].T - expected).mean() for n in range(13)]
    assert (np.diff(errors) < 0).all()
    # Four classes can at best agree in a third of their bits, which gives this minimum error.
    assert errors[-1] < 1.05 * 0.75 * 8**2


def test_joint_ksh_gives_the_informative_feature_set_the_larger_weight(normalizer, random):
    labels = np.arange(600) % 3
    noise, informative = random.normal(size=(2, 600, 6))
    informative[:, :3] += 2.5 * np.eye(3)[labels]
    for sets, best in (([noise, informative], 1), ([informative, noise], 0)):
        hasher = JointKSH(bits=8, widths=[6, 6], anchors=100)
        weights = hasher.fit(normalizer(np.hstack(sets), [6, 6]), labels)["shares"]
        assert weights.sum() == pytest.approx(1, abs=1e-5)
        assert weights[best] > 0.7


def test_joint_ksh_of_one_set_is_ksh(classes):
    np.testing.assert_equal(JointKSH(bits=8).fit(*classes), KSH(bits=8).fit(*classes))


def test_linear_classifier_recovers_the_labels_from_sdh_codes(classes, signed_encoder):
    (rows, labels), hasher = classes, SupervisedDiscreteHashing(bits=16)
    actual = signed_encoder(hasher, hasher.fit(rows[:400], labels[:400]), rows)
    classifier = np.linalg.lstsq(actual[:400], np.eye(4)[labels[:400]])[0]
    assert ((actual[400:] @ classifier).argmax(axis=1) == labels[400:]).mean() > 0.97


def test_dsh_outputs_have_unit_magnitude_and_separate_classes_by_the_margin(classes):
    (rows, labels), hasher = classes, DeepSupervisedHashing(bits=12, alpha=0.1, steps=500)
    values = hasher.project(hasher.fit(rows, labels), rows)
    pair_squares = np.square(values[:, None] - values).sum(axis=2)
    is_same_class = labels[:, None] == labels
    assert pair_squares[is_same_class].mean() < 0.1 * 24
    assert np.median(pair_squares[~is_same_class]) > 24
    assert np.abs(np.abs(values) - 1).mean() < 0.25


def test_ssh_eta_trades_label_fit_against_variance(classes, signed_encoder, separation_metric):
    rows, labels = classes
    partial_labels, pca_hasher = np.where(np.arange(600) < 200, labels, -1), PCAHashing(bits=3)

    def compute_ssh_codes(eta):
        hasher = SemiSupervisedHashing(bits=3, eta=eta)
        return signed_encoder(hasher, hasher.fit(rows, partial_labels), rows)

    principal = signed_encoder(pca_hasher, pca_hasher.fit(rows, None), rows)
    assert (np.abs((compute_ssh_codes(1000) * principal).mean(axis=0)) > 0.97).all()
    assert (
        separation_metric(compute_ssh_codes(0.01), labels)
        > 0.5
        > 0.1
        > separation_metric(principal, labels)
    )


@pytest.mark.parametrize("zero_column_count", [0, 1030])
def test_lda_subspace_matches_scikit_learn(classes, zero_column_count):
    rows, labels = (array[: 200 if zero_column_count else 599] for array in classes)
    expected = LinearDiscriminantAnalysis(solver="eigen").fit(rows.astype("f8"), labels).scalings_
    padded = np.pad(rows, ((0, 0), (0, zero_column_count)))
    actual = LDA(dimensions=2, shrinkage=1e-6).fit(padded, labels)["projection"]
    assert subspace_angles(actual[:8], expected[:, :2]).max() < 0.01
