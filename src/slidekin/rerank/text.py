"""Ranking by text, alone or with an image: the textual-visual methods of the review's §4.3.2."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slidekin.core.types import Float64Array, Int64Array
from slidekin.rerank.protocol import Ranking, RerankContext, Reranker, Retriever, TextMatches
from slidekin.rerank.rankings import (
    EMPTY_RANKING,
    append_ranking,
    merge_rankings,
    sort_by_distance,
    truncate_ranking,
)

_STRONG_FRACTION = 0.5
"""A strong match has at least this fraction of the maximum BM25 score."""


@dataclass(frozen=True, slots=True)
class TextReranker(Reranker):
    """One hit for each matching source, at the distance 1 / (1 + BM25).

    An image only selects each source's tile, and orders the hits whose scores are equal.
    """

    reads_text = True

    def retrieve_candidates(self, context: RerankContext, k: int) -> Sequence[Ranking]:
        return [retrieve_best_matches(context, k)]

    def rerank(self, context: RerankContext, rankings: Sequence[Ranking]) -> Ranking:
        rows = rankings[0].rows
        return sort_by_distance(rows, 1 / (1 + get_text_scores(context, rows)))


@dataclass(frozen=True, slots=True)
class TextFirstReranker(TextReranker):
    """The strong matches and then the weak ones, each group sorted by distance to the image."""

    def retrieve_candidates(self, context: RerankContext, k: int) -> Sequence[Ranking]:
        if not context.has_image:
            return super().retrieve_candidates(context, k)
        tiers = _split_by_strength(context.require_text())
        return [_retrieve_in_sources(context.retriever, sources, k) for sources in tiers]

    def rerank(self, context: RerankContext, rankings: Sequence[Ranking]) -> Ranking:
        return append_ranking(*rankings) if context.has_image else super().rerank(context, rankings)


@dataclass(frozen=True, slots=True)
class TextFusionReranker(TextReranker):
    """A weighted sum of image distance and text distance, smoothed over similar hits.

    The candidates are the ``pool_size`` nearest tiles, the nearest among the strong matches, and
    the best matches. Image distances are rescaled to [0, 1] over them. The text distance is the
    fraction of the maximum BM25 score that the source lacks, with a tolerance of half of one word's
    score, since a note's length alone can account for that much.

    The image's weight rises within ``weight_range`` by the z-score of the text scores of its
    ``agreement_depth`` nearest tiles, so text that describes something else dominates. In
    proportion to that rise, each of the best ``pool_size`` hits is then averaged with its
    ``neighbour_count`` nearest among them, which promotes a hit whose note merely omits the words.
    """

    pool_size: int = 100
    weight_range: tuple[float, float] = (0.15, 0.7)
    agreement_depth: int = 20
    neighbour_count: int = 10
    smoothing: float = 5.0

    def retrieve_candidates(self, context: RerankContext, k: int) -> Sequence[Ranking]:
        if not context.has_image:
            return super().retrieve_candidates(context, k)
        retriever, depth = context.retriever, max(k, self.pool_size)
        strong_sources, _ = _split_by_strength(context.require_text())
        return [
            retriever.retrieve_nearest(retriever.query_features, depth),
            _retrieve_in_sources(retriever, strong_sources, depth),
            retrieve_best_matches(context, depth),
        ]

    def rerank(self, context: RerankContext, rankings: Sequence[Ranking]) -> Ranking:
        if not context.has_image:
            return super().rerank(context, rankings)
        text = context.require_text()
        if not len(text.sources):
            return rankings[0]
        rows, distances = merge_rankings(rankings)
        scores = get_text_scores(context, rows)
        agreement = _compute_z_score(text, scores[: min(self.agreement_depth, len(rows) // 4 + 1)])
        weight = float(np.clip(self.weight_range[0] + agreement, *self.weight_range))
        full_score = scores.max() * (1 - _STRONG_FRACTION / len(set(text.words)))
        text_distances = (1 - scores / (full_score or 1)).clip(min=0)
        offsets = distances.astype(np.float64) - distances.min()
        image_distances = offsets / (offsets.max() or 1)
        fused = sort_by_distance(rows, weight * image_distances + (1 - weight) * text_distances)
        head = truncate_ranking(fused, self.pool_size)
        return append_ranking(self._smooth_distances(context.retriever, head, weight), fused)

    def _smooth_distances(self, retriever: Retriever, ranking: Ranking, weight: float) -> Ranking:
        """A hit at distance 0, which is the best by both image and text, remains first."""
        rows, distances = ranking
        count = min(self.neighbour_count, len(rows) // 4)
        strength = self.smoothing * (weight - self.weight_range[0])
        if not (count and strength):
            return ranking
        pairwise = retriever.compute_pairwise_distances(rows)[1:, 1:]
        np.fill_diagonal(pairwise, np.inf)
        means = distances[pairwise.argpartition(count - 1, axis=1)[:, :count]].mean(axis=1)
        smoothed = (distances + strength * means) / (1 + strength)
        return sort_by_distance(rows, np.where(distances > 0, smoothed, 0))


def retrieve_best_matches(context: RerankContext, max_count: int) -> Ranking:
    """Return a row of each of the ``max_count`` best-matching sources, by image distance."""
    text = context.require_text()
    sources, scores = text.sources, text.scores
    if not len(sources):
        return EMPTY_RANKING
    if len(sources) > max_count:
        cutoff = np.partition(scores, -max_count)[-max_count]
        tied = sources[scores == cutoff][: max_count - (scores > cutoff).sum()]
        sources = np.union1d(sources[scores > cutoff], tied)
    return context.retriever.restrict_to_sources(sources).retrieve_per_source(max_count)


def get_text_scores(context: RerankContext, rows: Int64Array) -> Float64Array:
    """Return the BM25 score of each row's source, which is 0 if it contains none of the words."""
    text, sources = context.require_text(), context.retriever.get_source_indices(rows)
    if not len(text.sources):
        return np.zeros(len(rows))
    indices = text.sources.searchsorted(sources).clip(max=len(text.sources) - 1)
    return np.where(text.sources[indices] == sources, text.scores[indices], 0)


def _compute_z_score(text: TextMatches, scores: Float64Array) -> float:
    """Standardize the mean of ``scores`` by the mean and deviation over all searched sources."""
    mean = text.scores.sum() / text.searched_count
    variance = text.scores @ text.scores / text.searched_count - mean**2
    return float((scores.mean() - mean) / (np.sqrt(np.maximum(variance, 0)) or np.inf))


def _split_by_strength(text: TextMatches) -> tuple[Int64Array, Int64Array]:
    """Return the sources that are strong matches, and those that are weak ones."""
    is_strong = text.scores >= _STRONG_FRACTION * text.scores.max(initial=0)
    return text.sources[is_strong], text.sources[~is_strong]


def _retrieve_in_sources(retriever: Retriever, sources: Int64Array, depth: int) -> Ranking:
    if not len(sources):
        return EMPTY_RANKING
    return retriever.restrict_to_sources(sources).retrieve_nearest(retriever.query_features, depth)
