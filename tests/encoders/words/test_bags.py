import numpy as np
import pytest
from scipy.spatial.distance import cdist

import factories
from slidekin.encoders.registry import load_encoder, load_transformer
from slidekin.encoders.words.bags import WORD_COUNT

BAGS = ["bow_sift", "bow_surf", "bow_lbp", "scattering"]


def make_scaled_tiles(seed):
    """Return four tiles whose texture is upscaled by ``2**seed``."""
    size_px = 256 >> seed
    scene = (
        factories.generate_tissue(size_px, size_px, seed)
        .repeat(2**seed, axis=0)
        .repeat(2**seed, axis=1)
    )
    return [scene[y : y + 128, x : x + 128] for y in (0, 128) for x in (0, 128)]


@pytest.fixture(scope="module", params=BAGS)
def bag(request):
    transformer = load_transformer(request.param)
    tiles = np.stack([tile for seed in range(3) for tile in make_scaled_tiles(seed)])
    return transformer, load_encoder(transformer.input_names[0]).encode(tiles)


def test_bag_counts_each_descriptor_for_its_nearest_word(bag):
    transformer, rows = bag
    state = transformer.fit([rows[1:]])
    nearest = cdist(rows[0].reshape(-1, transformer.width), state["centres"][1:]).argmin(axis=1)
    features = transformer.transform(state, [rows[:1].astype(np.float32)])
    assert (features.dtype, len(state["centres"])) == (np.float32, WORD_COUNT + 1)
    counts = np.bincount(nearest + 1, minlength=WORD_COUNT + 1)
    np.testing.assert_allclose(features[0] ** 2, counts / len(nearest), atol=1e-6)


def test_tiles_of_equal_texture_scale_have_the_nearest_bags(bag):
    transformer, rows = bag
    features = transformer.transform(transformer.fit([rows]), [rows])
    nearest = cdist(features, features).argsort(axis=1)[:, 1]
    assert (nearest // 4 == np.arange(12) // 4).mean() > 0.6  # Chance is 0.27.


@pytest.mark.parametrize("blank", [False, True])
def test_codebook_can_be_fitted_on_one_tile(bag, blank):
    transformer, rows = bag
    features = transformer.transform(transformer.fit([rows[:1] * (not blank)]), [rows])
    assert features.shape == (12, WORD_COUNT + 1)
    np.testing.assert_allclose(np.linalg.norm(features, axis=1), 1, rtol=1e-5)
