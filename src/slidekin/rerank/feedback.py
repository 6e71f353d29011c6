"""Relevance feedback: a regression on the marked tiles ranks a wider pool of candidates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slidekin.core.types import Features, Float32Array, Float64Array, Int64Array
from slidekin.rerank.protocol import Ranking, RerankContext, Reranker, Retriever

_BATCH_ROWS = 4096


@dataclass(frozen=True, slots=True)
class FeedbackReranker(Reranker):
    """Kernel ridge regression of the marks' gains, with the query as one more relevant example.

    The candidates are the ``pool_size`` tiles nearest to the query, and as many nearest to the
    tiles that were marked at least partly relevant. The kernel is exp(-``gamma`` d² / m), where d
    is Euclidean distance and m is the candidates' median d² to their nearest example. The
    prediction for a tile far from every example is ``prior_gain``.

    The result's distance is 1 - gain for a marked tile. For any other tile it is a decreasing
    sigmoid of the predicted gain, between 0 and 1.
    """

    reads_marks = True
    pool_size: int = 500
    gamma: float = 3.0
    ridge: float = 0.1
    prior_gain: float = 0.25

    def retrieve_candidates(self, context: RerankContext, k: int) -> Sequence[Ranking]:
        retriever, probes = context.retriever, [context.retriever.query_features]
        depth = self.pool_size + k + len(context.gains) if context.gains else k
        if relevant_rows := [row for row, gain in context.gains.items() if gain > 0]:
            probes.append(retriever.get_features(np.array(relevant_rows, np.int64)))
        return [retriever.retrieve_nearest(probe, depth) for probe in probes]

    def rerank(self, context: RerankContext, rankings: Sequence[Ranking]) -> Ranking:
        if not context.gains:
            return rankings[0]
        marked, gains = np.array(list(context.gains)), np.array(list(context.gains.values()))
        unmarked = np.setdiff1d(np.concatenate([ranking.rows for ranking in rankings]), marked)
        residuals = self._predict_residuals(context.retriever, marked, gains, unmarked)
        predicted_distances = (1 - np.tanh(2 * (self.prior_gain + residuals) - 1)) / 2
        distances = np.concatenate([1 - gains, predicted_distances])
        rows = np.concatenate([marked, unmarked])
        # Far from all examples, residuals are too small to change the distance but break ties.
        order = np.lexsort((rows, np.concatenate([np.zeros_like(gains), -residuals]), distances))
        return Ranking(rows[order], distances[order].astype(np.float32))

    def _predict_residuals(
        self, retriever: Retriever, marked: Int64Array, gains: Float64Array, rows: Int64Array
    ) -> Float64Array:
        """Return the predicted gain minus ``prior_gain`` for each of ``rows``."""
        query, metric = retriever.query_features, retriever.metric
        examples = _embed_features(np.concatenate([query, retriever.get_features(marked)]), metric)
        centre = examples.mean(axis=0)  # Centring reduces the rounding error of the distances.
        examples -= centre
        # Batches are interleaved, so the first is a representative sample for the bandwidth.
        batch_count, tile_count = -(-len(rows) // _BATCH_ROWS), len(query)
        targets = np.concatenate([np.ones(tile_count), gains]) - self.prior_gain
        # The query's tiles share the weight of one mark, or a whole slide would outweigh the marks.
        ridges = self.ridge * np.concatenate([np.full(tile_count, tile_count), np.ones_like(gains)])
        residuals = np.empty(len(rows))
        for batch in range(batch_count):
            points = _embed_features(retriever.get_features(rows[batch::batch_count]), metric)
            squares = _compute_squared_distances(np.subtract(points, centre, out=points), examples)
            if batch == 0:
                bandwidth = (np.median(squares.min(axis=1)) or squares.mean() or 1) / self.gamma
                kernel = np.exp(-_compute_squared_distances(examples, examples) / bandwidth)
                weights = np.linalg.solve(kernel + np.diag(ridges), targets)
            residuals[batch::batch_count] = np.exp(-squares / bandwidth) @ weights
        return residuals


def _embed_features(features: Features, metric: str) -> Float32Array:
    """Return points whose Euclidean distances follow ``metric``. This may modify ``features``."""
    points = np.unpackbits(features, axis=1) if metric == "hamming" else features
    points = points.astype(np.float32, copy=False)
    if metric == "cosine":
        points /= np.linalg.norm(points, axis=1, keepdims=True).clip(min=1e-30)
    return points


def _compute_squared_distances(points: Float32Array, examples: Float32Array) -> Float64Array:
    """Return squared Euclidean distances, with values within rounding error of 0 set to 0."""
    norms = np.vecdot(points, points)[:, None] + np.vecdot(examples, examples).astype(np.float64)
    squares = norms - 2 * (points @ examples.T)
    return np.where(squares > 1e-6 * norms, squares, 0)
