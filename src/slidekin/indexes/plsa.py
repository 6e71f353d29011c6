"""A vocabulary pruned to the words that are significant for at least one pLSA topic."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from slidekin.core.types import Arrays, Float64Array
from slidekin.hashing.options import IntegerRange, RealRange
from slidekin.hashing.word_tree import Nodes
from slidekin.indexes.vocabulary import VocabularyTree
from slidekin.kernels.topk import kernel


@dataclass(frozen=True, kw_only=True)
class MeaningfulWords(VocabularyTree):
    """A bag of the meaningful visual words, which are chosen by pLSA.

    After Foncubierta-Rodríguez, García Seco de Herrera and Müller, "Medical image retrieval using
    bag of meaningful visual words" (2013). A word's significance to a topic is the fraction of
    words that are less likely under it, and its meaningfulness is its greatest significance. We
    keep the fraction ``keep`` of the words instead of those above a threshold. The words are the
    leaves of a vocabulary tree, and are searched in the same way.
    """

    depth: Annotated[int, IntegerRange(1, 20)] = 3
    topics: Annotated[int, IntegerRange(1, 256)] = 20
    keep: Annotated[float, RealRange(0.001, 1)] = 0.5
    iterations: Annotated[int, IntegerRange(1, 1000)] = 40

    def select_nodes(self, tree: Arrays, leaves: Nodes) -> NDArray[np.bool_]:
        is_selected = np.zeros(len(tree["centres"]), bool)
        tiles, positions = leaves.nonzero()
        if len(tiles):
            words, columns = np.unique(leaves[tiles, positions], return_inverse=True)
            counts = sparse.csr_array((np.ones(len(tiles)), (tiles, columns)))
            random = np.random.default_rng(self.seed)
            likelihoods = fit_plsa(counts, self.topics, self.iterations, random)[1]
            significance = likelihoods.argsort(axis=0).argsort(axis=0).max(axis=1)
            retained_count = max(1, round(self.keep * len(words)))
            retained = np.argsort(-significance, kind="stable")[:retained_count]
            is_selected[words[retained]] = True
        return is_selected


def fit_plsa(
    counts: sparse.csr_array, topic_count: int, iterations: int, random: np.random.Generator
) -> tuple[Float64Array, Float64Array]:
    """Return P(topic | tile) and P(word | topic), with one column per topic, by Hofmann's EM."""
    mixtures, likelihoods = (random.uniform(0.5, 1.5, (size, topic_count)) for size in counts.shape)
    likelihoods /= likelihoods.sum(axis=0)
    tiles, words = (coords.astype(np.int64) for coords in counts.tocoo().coords)
    for _ in range(iterations):
        mixtures, likelihoods = _compute_expected_counts(
            tiles, words, counts.data, mixtures, likelihoods
        )
        mixtures /= mixtures.sum(axis=1, keepdims=True).clip(min=1e-300)
        likelihoods /= likelihoods.sum(axis=0).clip(min=1e-300)
    return mixtures, likelihoods


@kernel
def _compute_expected_counts(
    tiles: NDArray[np.int64],
    words: NDArray[np.int64],
    counts: Float64Array,
    mixtures: Float64Array,
    likelihoods: Float64Array,
) -> tuple[Float64Array, Float64Array]:
    """Run the E step: return the expected topic counts per tile and per word."""
    by_tile, by_word = np.zeros_like(mixtures), np.zeros_like(likelihoods)
    for entry in range(len(counts)):
        tile, word, total = tiles[entry], words[entry], 1e-300
        for topic in range(mixtures.shape[1]):
            total += mixtures[tile, topic] * likelihoods[word, topic]
        scale = counts[entry] / total
        for topic in range(mixtures.shape[1]):
            expected_count = scale * mixtures[tile, topic] * likelihoods[word, topic]
            by_tile[tile, topic] += expected_count
            by_word[word, topic] += expected_count
    return by_tile, by_word
