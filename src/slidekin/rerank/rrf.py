"""Reciprocal rank fusion (Cormack, Clarke and Büttcher 2009)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slidekin.core.errors import SlidekinError
from slidekin.core.types import Float64Array, Int64Array
from slidekin.rerank.protocol import Ranking, RerankContext, Reranker
from slidekin.rerank.rankings import deduplicate_hits, sort_by_distance
from slidekin.rerank.text import get_text_scores, retrieve_best_matches

_RANK_OFFSET = 60


@dataclass(frozen=True, slots=True)
class ReciprocalRankReranker(Reranker):
    """A hit's score is the sum of 1 / (60 + rank) over the rankings that contain it.

    Each feature set gives a ranking of ``pool_size`` rows. Any text gives another, in which a tile
    has its source's rank. The distance is 1 - score / (the maximum possible score).
    """

    reads_text = True
    uses_all_feature_sets = True
    pool_size: int = 100

    def retrieve_candidates(self, context: RerankContext, k: int) -> Sequence[Ranking]:
        if not context.has_image:
            raise SlidekinError("rrf needs an image as the query; text alone needs no reranker")
        depth, retrievers = max(k, self.pool_size), context.retriever.feature_set_retrievers
        rankings = [r.retrieve_nearest(r.query_features, depth) for r in retrievers]
        if context.text:
            return [*rankings, retrieve_best_matches(context, depth)]
        if len(rankings) == 1:
            raise SlidekinError(
                "rrf needs two rankings to fuse, and this archive has one feature set; add "
                "another with `slidekin add ARCHIVE --encoder NAME`, or give --text"
            )
        return rankings

    def rerank(self, context: RerankContext, rankings: Sequence[Ranking]) -> Ranking:
        rows, index_lists = deduplicate_hits(context.retriever, [r.rows for r in rankings])
        totals = np.zeros(len(rows))
        for indices in index_lists[: len(context.retriever.feature_set_retrievers)]:
            totals[indices] += compute_reciprocal_ranks(np.arange(len(indices)))
        if context.text:
            scores = get_text_scores(context, rows)
            text_ranks = np.sort(-context.text.scores).searchsorted(-scores)
            totals += (scores > 0) * compute_reciprocal_ranks(text_ranks)
        return sort_by_distance(rows, 1 - totals / len(rankings))


def compute_reciprocal_ranks(ranks: Int64Array) -> Float64Array:
    """Return the scores of zero-based ``ranks``, scaled so that rank 0 scores 1."""
    return (_RANK_OFFSET + 1) / (_RANK_OFFSET + 1 + ranks)
