import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from slidekin.hashing import word_tree
from slidekin.hashing.kmeans import fit_kmeans


def test_kmeans_matches_scikit_learn_from_the_same_initial_centres(gaussian_rows):
    expected = (
        KMeans(6, init=gaussian_rows[:6], max_iter=4, tol=0).fit(gaussian_rows).cluster_centers_
    )
    np.testing.assert_allclose(fit_kmeans(gaussian_rows, 6, 4), expected, atol=1e-5)


def test_descriptor_descends_to_the_nearest_child_at_every_level(random):
    descriptors = random.integers(256, size=(40, 30, 9), dtype=np.uint8)
    descriptors[:, -2:] = 0
    tree = word_tree.fit_tree(descriptors, 3, 3, random)
    parents, leaves = word_tree.compute_parents(tree), word_tree.assign_leaves(tree, descriptors)
    assert len(parents) == 1 + 3 + 9 + 27
    assert not leaves[:, -2:].any()
    for descriptor, leaf in zip(descriptors[:, 0], leaves[:, 0], strict=True):
        node = 0
        for _ in range(3):
            children = 1 + np.flatnonzero(parents[1:] == node)
            node = children[cdist([descriptor], tree["centres"][children]).argmin()]
        assert leaf == node


def test_quantisation_error_falls_with_depth(random):
    descriptors, errors = random.integers(256, size=(100, 20, 3), dtype=np.uint8), []
    for depth in (1, 2, 3):
        tree = word_tree.fit_tree(descriptors, 8, depth, random)
        words = tree["centres"][word_tree.assign_leaves(tree, descriptors)]
        errors.append(np.square(words - descriptors.astype(float)).mean())
    # Splitting a cube into eight cells halves the edge length.
    assert errors[2] < errors[1] / 3 < errors[0] / 9


def test_duplicate_descriptors_give_no_duplicate_words(random):
    descriptors = np.tile(random.integers(1, 256, size=(1, 8, 4), dtype=np.uint8), (50, 1, 1))
    centres = word_tree.fit_tree(descriptors, 10, 1, random)["centres"]
    assert len(np.unique(centres, axis=0)) == len(centres) == 1 + 4
