"""Indexes over the hashers and projections of ``slidekin.hashing``."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from slidekin.core.protocols import IndexSegment, Searcher
from slidekin.core.types import Arrays, Features
from slidekin.hashing.base import Coder
from slidekin.hashing.forest import HashingForest
from slidekin.hashing.normalization import fit_normalization, normalize_features
from slidekin.hashing.osh import OnlineSketchHashing
from slidekin.indexes.coded import CodedIndex, CodeSearcher

_BATCH_SIZE = 2048
_REFIT_GROWTH_FACTOR = 1.25


class LearnedIndex(CodedIndex):
    def __init__(self, coder: Coder, metric: str) -> None:
        super().__init__(metric)
        self.coder, self.code_metric = coder, coder.code_metric

    def fit(self, features: Features, labels: NDArray[np.int64] | None) -> Arrays:
        normalization = fit_normalization(features, self.metric, self.coder.feature_set_widths)
        return {
            **normalization,
            **self.coder.fit(normalize_features(normalization, features), labels),
        }

    def encode(self, state: Arrays, features: Features) -> Features:
        return _encode_in_batches(self.coder.encode, state, features)

    def encode_query(self, state: Arrays, features: Features) -> Features:
        return _encode_in_batches(self.coder.encode_query, state, features)


class ForestIndex(LearnedIndex):
    """Stores, for each leaf of each tree, the rows that reach it."""

    coder: HashingForest

    def build(self, state: Arrays, block: Features) -> Arrays:
        leaves = self.encode(state, block).T
        sizes = [np.bincount(tree, minlength=2**self.coder.depth) for tree in leaves]
        starts = np.pad(np.cumsum(sizes, axis=1), ((0, 0), (1, 0)))
        return {
            "members": leaves.argsort(axis=1, kind="stable").astype(np.uint16).ravel(),
            "starts": starts.astype(np.uint16)[None],
        }

    def open(self, state: Arrays, segments: Sequence[IndexSegment]) -> Searcher:
        from slidekin.indexes.inverse_lookup import InverseLookup  # Imports numba.

        return CodeSearcher(self, state, InverseLookup(segments, self.coder.depth))


class OnlineSketchIndex(LearnedIndex):
    """Updates its sketch with every added row, and refits the projection as the row count grows.

    Refitting only after growth by a fixed factor recodes each tile a logarithmic number of times.
    """

    coder: OnlineSketchHashing

    def __init__(self, coder: Coder, metric: str) -> None:
        # Its bits measure angles about the running mean; a fixed centre would become stale.
        super().__init__(coder, "l2" if metric == "centred" else metric)

    def update(self, state: Arrays, blocks: Iterable[Features]) -> tuple[Arrays, bool]:
        """Return the updated state, and whether the stored codes must be recomputed."""
        for block in blocks:
            state = self.coder.update_sketch(state, normalize_features(state, block))
        if state["seen"][0] < _REFIT_GROWTH_FACTOR * state["renewed_at"][0]:
            return state, False
        return self.coder.refit_projection(state), True


def create_learned_index(coder: Coder, metric: str) -> LearnedIndex:
    index_classes = {HashingForest: ForestIndex, OnlineSketchHashing: OnlineSketchIndex}
    return index_classes.get(type(coder), LearnedIndex)(coder, metric)


def _encode_in_batches(
    encode: Callable[[Arrays, Features], Features], state: Arrays, features: Features
) -> Features:
    starts = range(0, len(features), _BATCH_SIZE)
    return np.concatenate(
        [
            encode(state, normalize_features(state, features[start : start + _BATCH_SIZE]))
            for start in starts
        ]
    )
