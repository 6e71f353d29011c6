import numpy as np
import pytest

from slidekin import Archive, SlidekinError, score_features
from slidekin.core.types import FeatureSet
from slidekin.encoders.joined import FeatureConcatenator
from slidekin.encoders.registry import describe_encoder

CLASSES = np.arange(400) % 8


def make_part(classes, dimension, noise, seed):
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((classes.max() + 1, dimension))
    return (centres[classes] + noise * rng.standard_normal((400, dimension))).astype(np.float32)


def join_parts(parts, metrics=("l1", "centred", "l2"), sample=slice(200)):
    transformer = FeatureConcatenator(
        [FeatureSet("a", "a", metric) for metric in metrics[: len(parts)]]
    )
    state = transformer.fit([part[sample] for part in parts])
    return transformer.transform(state, parts), state


def compute_accuracy(features):
    return score_features(features[200:], CLASSES[200:], ks=[1], depth=1)["eta_p"]


def test_complementary_parts_improve_accuracy():
    parts = make_part(CLASSES % 2, 10, 0.5, seed=0), make_part(CLASSES // 2, 60, 1, seed=1)
    assert max(map(compute_accuracy, parts)) < 0.65
    assert compute_accuracy(join_parts(parts)[0]) > 0.97


def test_joined_features_are_invariant_to_part_scale():
    first, second = make_part(CLASSES, 10, 1, seed=0), make_part(CLASSES, 30, 1, seed=1)
    expected = join_parts([first, second])[0]
    np.testing.assert_allclose(join_parts([first * 1e4, second / 1e3])[0], expected, atol=1e-4)


def test_noisy_or_constant_part_gets_low_weight():
    informative, noise = make_part(CLASSES, 40, 0.7, seed=0), make_part(CLASSES * 0, 40, 1, seed=1)
    features, state = join_parts([informative, noise, np.ones((400, 3), np.float32)], ["l2"] * 3)
    weights = state["gains"] ** 2
    assert weights[0] > 2 * weights[1] and weights[2] < 0.02
    assert weights.sum() == pytest.approx(1) and state["widths"].tolist() == [40, 40, 3]
    assert compute_accuracy(features) > 0.97


@pytest.mark.parametrize("sample_size", [1, 2, 29, 30])
def test_small_sample_still_separates_classes(sample_size):
    parts = (
        make_part(CLASSES, 20, 0.3, seed=0),
        make_part(CLASSES, 20, 0.3, seed=1),
        np.zeros((400, 2)),
    )
    assert compute_accuracy(join_parts(parts, sample=slice(sample_size))[0]) > 0.97


def test_joined_set_is_stored_and_searched(slides, tmp_path):
    Archive.create(tmp_path, "lbp+colour_moments").add(slides)
    hits = Archive.open(tmp_path).search(slides / "b.tif", (512, 512, 512, 512), k=3)
    assert (hits[0].x, hits[0].y) == (512, 512) and hits[0].distance < 1e-3
    assert {hit.source for hit in hits} == {hits[0].source}


def test_local_descriptors_cannot_be_joined():
    with pytest.raises(SlidekinError, match="join a bag of words instead"):
        describe_encoder("lbp+sift")
