import numpy as np
import pytest

from slidekin.hashing.normalization import fit_normalization, normalize_features


@pytest.fixture(scope="session")
def normalizer():
    """A function that normalises rows as coders require."""

    def normalize(rows, widths=None):
        rows = np.asarray(rows, np.float32)
        return normalize_features(fit_normalization(rows, "l2", widths), rows)

    return normalize


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def gaussian_rows(normalizer, random):
    """A rotated Gaussian whose standard deviations decay geometrically."""
    rotation = np.linalg.qr(random.normal(size=(24, 24)))[0]
    return normalizer(random.normal(size=(600, 24)) * 0.85 ** np.arange(24) @ rotation)


@pytest.fixture
def rings(normalizer, random):
    """Two concentric rings, which no hyperplane separates, and each row's ring index."""
    ring, angle = np.arange(800) % 2, random.uniform(0, 2 * np.pi, 800)
    radius = 1 + ring + random.normal(0, 0.05, 800)
    return normalizer(radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])), ring


@pytest.fixture(scope="session")
def signed_encoder():
    """A function that returns a hasher's codes as ±1."""

    def encode_signed(hasher, state, rows):
        return 2.0 * np.unpackbits(hasher.encode(state, rows), axis=1, count=hasher.bits) - 1

    return encode_signed


@pytest.fixture(scope="session")
def separation_metric():
    """A function for the mean code similarity within classes minus that between: −2 to 2."""

    def measure_separation(codes, labels):
        similarity, is_same_class = codes @ codes.T / codes.shape[1], labels[:, None] == labels
        return similarity[is_same_class].mean() - similarity[~is_same_class].mean()

    return measure_separation
