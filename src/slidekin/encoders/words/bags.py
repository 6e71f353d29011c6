"""Bags of visual words (Sivic and Zisserman, 2003)."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from slidekin.core.types import Arrays, Features
from slidekin.encoders.words.lbp import LocalPatterns
from slidekin.encoders.words.scattering import LocalScattering
from slidekin.encoders.words.sift import Sift
from slidekin.encoders.words.surf import Surf
from slidekin.hashing import word_tree

WORD_COUNT = 256


class BagOfWords:
    """The square roots of a tile's word frequencies under a k-means codebook.

    The first value is for grid points that have no descriptor. A small sample gives fewer than
    ``WORD_COUNT`` words, and the remaining values are zero.
    """

    metric = "l2"
    input_names: ClassVar[Sequence[str]]
    width: ClassVar[int]

    @property
    def recipe(self) -> dict[str, object]:
        return {"method": "bag of words", "revision": 1, "words": WORD_COUNT}

    def fit(self, input_features: Sequence[Features]) -> Arrays:
        descriptors = word_tree.split_descriptors(input_features[0], self.width)
        return word_tree.fit_codebook(descriptors, WORD_COUNT, np.random.default_rng(0))

    def may_hold_copies(self, state: Arrays) -> bool:
        return "copy_free" not in state

    def transform(self, state: Arrays, input_features: Sequence[Features]) -> Features:
        words = word_tree.assign_leaves(
            state, word_tree.split_descriptors(input_features[0], self.width)
        )
        counts = np.zeros((len(words), WORD_COUNT + 1), np.int64)
        np.add.at(counts, (np.arange(len(words))[:, None], words), 1)
        return np.sqrt(counts / words.shape[1], dtype=np.float32)


class SiftWords(BagOfWords):
    input_names, width = ("sift",), Sift.width


class SurfWords(BagOfWords):
    input_names, width = ("surf",), Surf.width


class PatternWords(BagOfWords):
    input_names, width = ("local_lbp",), LocalPatterns.width


class ScatteringWords(BagOfWords):
    """The histogram of compressed scattering coefficients.

    After Lan and Zhou, "Medical image retrieval via histogram of compressed scattering
    coefficients" (2016): scattering, a projection, and a bag of words. The projection is our own
    choice: it averages over orientation, since tissue has no canonical orientation.
    """

    input_names, width = ("local_scattering",), LocalScattering.width
