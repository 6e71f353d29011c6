"""The unsupervised methods that use no graph."""

import numpy as np
from scipy.spatial.distance import pdist
from scipy.special import expit
from sklearn import decomposition

from slidekin.hashing import network
from slidekin.hashing.dda import DenoisingAutoencoder
from slidekin.hashing.itq import ITQ
from slidekin.hashing.klsh import KernelLSH
from slidekin.hashing.lsh import LSH
from slidekin.hashing.mips import InnerProductCoding
from slidekin.hashing.normalization import scale_to_unit_norm
from slidekin.hashing.pca import PCA
from slidekin.hashing.pcah import PCAHashing
from slidekin.hashing.spectral import SpectralHashing


def compute_hamming_fractions(codes):
    return pdist(codes, "hamming")


def test_lsh_bits_differ_in_proportion_to_the_angle(gaussian_rows, signed_encoder):
    hasher, rows = LSH(bits=4096), gaussian_rows[:40]
    angles = np.arccos(1 - pdist(rows, "cosine"))
    actual = compute_hamming_fractions(
        signed_encoder(hasher, hasher.fit(gaussian_rows, None), rows)
    )
    np.testing.assert_allclose(actual, angles / np.pi, atol=0.035)


def test_klsh_bits_follow_the_angle_in_the_kernels_space(rings, signed_encoder):
    rows, hasher = rings[0][:300], KernelLSH(bits=2048, bandwidth=0.1)
    kernel = np.exp(-np.square(rows[:, None] - rows).sum(axis=2) / 0.2)
    mapped = decomposition.KernelPCA(kernel="precomputed").fit_transform(kernel.astype("f8"))[:60]
    actual = compute_hamming_fractions(signed_encoder(hasher, hasher.fit(rows, None), rows[:60]))
    kernel_angles, input_angles = (
        np.arccos(1 - pdist(points, "cosine")) / np.pi for points in (mapped, rows[:60])
    )
    assert np.abs(actual - kernel_angles).mean() < 0.02
    assert np.abs(actual - input_angles).mean() > 0.1


def test_pca_distances_match_scikit_learn(gaussian_rows):
    coder = PCA(dimensions=5)
    expected = decomposition.PCA(5).fit_transform(gaussian_rows)
    actual = coder.encode(coder.fit(gaussian_rows, None), gaussian_rows)
    np.testing.assert_allclose(pdist(actual), pdist(expected), atol=1e-4)


def test_pcah_bits_are_the_signs_of_principal_components(gaussian_rows, signed_encoder):
    hasher = PCAHashing(bits=8)
    expected = np.sign(decomposition.PCA(8).fit_transform(gaussian_rows))
    correlations = (
        signed_encoder(hasher, hasher.fit(gaussian_rows, None), gaussian_rows) * expected
    ).mean(axis=0)
    assert (np.abs(correlations) > 0.99).all()


def test_itq_only_rotates_and_its_quantisation_error_falls(gaussian_rows):
    errors, components = [], decomposition.PCA(16).fit_transform(gaussian_rows)
    for iterations in (0, 1, 2, 5, 50):
        hasher = ITQ(bits=16, iterations=iterations)
        values = hasher.project(hasher.fit(gaussian_rows, None), gaussian_rows)
        np.testing.assert_allclose(pdist(values[:50]), pdist(components[:50]), atol=1e-4)
        errors.append(np.square(np.sign(values) - values).sum())
    assert (np.diff(errors) < 0).all()


def test_spectral_hashing_uses_the_lowest_frequencies_of_the_bounding_box(
    normalizer, signed_encoder
):
    x, y = (axis.ravel() for axis in np.meshgrid(np.linspace(0, 1, 60), np.linspace(0, 1, 20)))
    rows, hasher = normalizer(np.column_stack([3.5 * x, y])), SpectralHashing(bits=5)
    waves = np.cos(np.pi * np.column_stack([x, 2 * x, 3 * x, y, 4 * x]))
    correlations = (signed_encoder(hasher, hasher.fit(rows, None), rows) * np.sign(waves)).mean(
        axis=0
    )
    assert (np.abs(correlations) > 0.99).all()


def test_mips_learns_two_functions_whose_codes_fit_inner_products(gaussian_rows):
    def compute_error(iterations):
        hasher = InnerProductCoding(bits=32, iterations=iterations)
        state = hasher.fit(gaussian_rows, None)
        row_codes, query_codes = (
            2.0 * np.unpackbits(encode(state, gaussian_rows), axis=1) - 1
            for encode in (hasher.encode, hasher.encode_query)
        )
        assert (row_codes != query_codes).any() == (iterations > 0)
        return np.square(
            row_codes @ query_codes.T / 32
            - scale_to_unit_norm(gaussian_rows) @ scale_to_unit_norm(gaussian_rows).T
        ).mean()

    assert compute_error(3) < 0.7 * compute_error(0)


def test_autoencoder_reconstructs_masked_values_and_thresholds_at_one_half(
    normalizer, random, signed_encoder
):
    import torch

    autoencoder = DenoisingAutoencoder(bits=16, hidden=48, steps=300)
    rows = normalizer(random.normal(size=(600, 3)) @ random.normal(size=(3, 40)))
    clean, rng_state = network.scale_inputs(rows), torch.get_rng_state()
    mask = random.random(rows.shape) > 0.2
    layers = autoencoder.train_layers(rows)

    def run_layers(values, layers):
        for layer in layers:
            values = layer(torch.from_numpy(values)).detach().numpy()
            logits, values = values, expit(values)
        return logits, values

    reconstruction = run_layers(clean * mask, layers)[0]
    assert np.square(reconstruction - clean)[~mask].mean() < 0.3 * np.square(clean)[~mask].mean()
    actual = signed_encoder(autoencoder, network.export_layers(*layers[:2]), rows)
    assert ((actual > 0) == (run_layers(clean, layers[:2])[1] > 0.5)).mean() > 0.999
    assert torch.equal(rng_state, torch.get_rng_state())
