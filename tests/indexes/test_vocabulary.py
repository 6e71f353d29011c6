"""The vocabulary tree and its pruning by pLSA."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import xlogy
from sklearn.decomposition import NMF

from slidekin import SlidekinError
from slidekin.core.protocols import IndexSegment
from slidekin.hashing import word_tree
from slidekin.indexes import fitting
from slidekin.indexes.plsa import fit_plsa
from slidekin.indexes.registry import make_index

WIDTH = 4
ROWS = np.random.default_rng(0).integers(256, size=(60, 12 * WIDTH), dtype=np.uint8)
ROWS[::2, -3 * WIDTH :] = 0


def make_tree_index(name="vocabulary", **options):
    return make_index(name, "local", {"descriptor_width": WIDTH}, **options)


def search_distances(index, state, queries, rows):
    searcher = index.open(state, [IndexSegment(rows, fitting.build_arrays(index, state, rows))])
    result = searcher.search(queries, len(rows), np.array([[0, len(rows), 0]]))
    return np.take_along_axis(result.distances[:, 0], result.ids[:, 0].argsort(axis=1), axis=1)


def compute_paths(state, rows):
    """Return a 0/1 array of each descriptor's path, shaped (tiles, descriptors, nodes − 1)."""
    nodes = word_tree.assign_leaves(state, word_tree.split_descriptors(rows, WIDTH))
    paths = np.zeros((*nodes.shape, len(state["parents"])))
    while nodes.any():
        np.put_along_axis(paths, nodes[..., None], 1, axis=2)
        nodes = state["parents"][nodes]
    return paths[..., 1:]


@pytest.mark.parametrize("weighting", ["tfidf", "adaptive"])
def test_inverted_file_distances_match_dense_weighted_vectors(weighting):
    index = make_tree_index(branch=4, depth=3, weighting=weighting)
    state = index.fit(ROWS[:50], None)
    paths = compute_paths(state, ROWS)
    idf = np.log(51 / paths[:50].any(axis=1).sum(axis=0))
    if weighting == "adaptive":
        weighted_counts = (paths * paths.sum(axis=1, keepdims=True)) @ idf
        paths *= np.sqrt(paths @ idf / weighted_counts.clip(min=1e-9))[..., None]
    vectors = paths.sum(axis=1) * idf
    vectors /= vectors.sum(axis=1, keepdims=True)
    result = search_distances(index, state, ROWS.astype(np.float32), ROWS)
    np.testing.assert_allclose(result, cdist(vectors, vectors, "cityblock") / 2, atol=3e-4)
    assert not result.diagonal().any()


def test_adaptive_weighting_downweights_a_repeated_background_word():
    words = ROWS[1].reshape(-1, WIDTH)
    query, same_background, same_lesion = [0] * 8 + [1, 2, 3, 4], [0] * 12, [5] * 8 + [1, 2, 3, 4]
    rows = words[[query, same_background, same_lesion]].reshape(3, -1)
    for weighting, nearest in (("tfidf", 0), ("adaptive", 1)):
        index = make_tree_index(branch=8, depth=2, weighting=weighting)
        assert (
            search_distances(index, index.fit(ROWS, None), rows[:1], rows[1:]).argmin() == nearest
        )


def test_blank_tile_matches_only_blank_tiles():
    rows = np.vstack([ROWS[:2], np.zeros_like(ROWS[:1])])
    assert search_distances(
        make_tree_index(), make_tree_index().fit(rows, None), rows[2:], rows
    ).tolist() == [[1, 1, 0]]


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({"branch": 1}, ROWS, "branch must be an integer"),
        ({"branch": 100, "depth": 4}, ROWS, "lower branch or depth"),
        ({"weighting": "bm25"}, ROWS, "choose from: tfidf, adaptive"),
        ({"descriptor_width": 5}, ROWS, "not a multiple of descriptor_width=5"),
        ({}, ROWS / 255, "integers from 0 to 255"),
        ({}, ROWS - 1.0, "integers from 0 to 255"),
    ],
)
def test_invalid_tree_options_and_descriptors_raise(options, rows, message):
    with pytest.raises(SlidekinError, match=message):
        make_tree_index(**options).fit(rows, None)


def test_plsa_reaches_the_likelihood_of_scikit_learn_nmf():
    random = np.random.default_rng(0)
    probabilities = random.dirichlet([0.3] * 3, 40) @ random.dirichlet([0.3] * 20, 3)
    counts = random.multinomial(200, probabilities).astype(float)

    def compute_log_likelihood(model):
        return xlogy(counts, model / model.sum(axis=1, keepdims=True)).sum()

    log_likelihoods = []
    for steps in (1, 5, 300):
        mixtures, words = fit_plsa(sparse.csr_array(counts), 3, steps, np.random.default_rng(1))
        log_likelihoods.append(compute_log_likelihood(mixtures @ words.T))
    reference = NMF(3, solver="mu", beta_loss="kullback-leibler", max_iter=2000, random_state=0)
    assert log_likelihoods[0] < log_likelihoods[1] < log_likelihoods[2]
    assert log_likelihoods[2] == pytest.approx(
        compute_log_likelihood(reference.fit_transform(counts) @ reference.components_), rel=1e-3
    )


def test_pruning_keeps_topic_words_over_more_frequent_noise_words():
    random = np.random.default_rng(0)
    common = np.hstack([random.integers(1, 4, (95, 24)), random.integers(7, 13, (95, 6))])
    rare = np.hstack([random.integers(4, 7, (5, 24)), random.integers(7, 13, (5, 6))])
    leaves = np.vstack([common, rare]).astype(np.int32)
    assert np.bincount(leaves.ravel())[4:7].max() < np.bincount(leaves.ravel())[7:].min()
    is_selected = make_tree_index("plsa", topics=2, keep=0.5).select_nodes(
        {"centres": np.empty(13)}, leaves
    )
    assert np.flatnonzero(is_selected).tolist() == [1, 2, 3, 4, 5, 6]


def test_pruning_shortens_the_inverted_files():
    indexes = [make_tree_index("plsa", keep=keep, branch=4) for keep in (1, 0.25)]
    full, pruned = (index.build(index.fit(ROWS, None), ROWS)["members"] for index in indexes)
    assert len(pruned) < len(full) / 2
