"""Diversification: hits that are similar to the query and dissimilar to each other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slidekin.core.types import BoolArray, Boxes, Float32Array, Int64Array
from slidekin.kernels.topk import kernel
from slidekin.rerank.protocol import Ranking, RerankContext, Reranker
from slidekin.rerank.rankings import append_ranking, merge_rankings, truncate_ranking


@dataclass(frozen=True, slots=True)
class DiversityReranker(Reranker):
    """Maximal marginal relevance (Carbonell and Goldstein 1998), with a penalty per source.

    The candidates are the ``pool_size`` nearest tiles, and the nearest tile of each of
    ``source_count`` sources. The next hit has the least distance after two penalties, in units of
    the candidates' range of distances. One is ``redundancy_penalty`` times its maximum similarity
    to a selected hit: 1 if they are adjacent or equal, and 0 from the candidates' median distance
    on. The other, which the paper lacks, is ``source_penalty`` per selected hit from its source.
    """

    pool_size: int = 100
    source_count: int = 10
    redundancy_penalty: float = 0.5
    source_penalty: float = 0.25

    def retrieve_candidates(self, context: RerankContext, k: int) -> Sequence[Ranking]:
        retriever = context.retriever
        nearest = retriever.retrieve_nearest(retriever.query_features, max(k, self.pool_size))
        sources = retriever.get_source_indices(nearest.rows[: self.pool_size])
        if len(np.unique(sources)) >= self.source_count:
            return [nearest]
        return [nearest, retriever.retrieve_per_source(self.source_count)]

    def rerank(self, context: RerankContext, rankings: Sequence[Ranking]) -> Ranking:
        retriever = context.retriever
        rows, distances = merge_rankings([truncate_ranking(r, self.pool_size) for r in rankings])
        sources = retriever.get_source_indices(rows)
        pairwise = retriever.compute_pairwise_distances(rows)[1:, 1:]
        similarity = (1 - pairwise / (np.median(pairwise) or 1)).clip(min=0)
        similarity[(sources[:, None] == sources) & _find_adjacent(retriever.get_boxes(rows))] = 1
        unit = np.ptp(distances) or np.float32(1)
        penalties = unit * self.redundancy_penalty * similarity, float(unit * self.source_penalty)
        order, costs = _select_greedily(distances, sources, *penalties)
        return append_ranking(Ranking(rows[order], costs), rankings[0])


def _find_adjacent(boxes: Boxes) -> BoolArray:
    """Return which pairs of ``boxes`` touch or overlap. An empty box is adjacent to none."""
    x, y, width, height = boxes.T
    starts_before_end = (x[:, None] <= x + width) & (y[:, None] <= y + height) & (width > 0)
    return starts_before_end & starts_before_end.T


@kernel
def _select_greedily(
    distances: Float32Array,
    sources: Int64Array,
    pair_penalties: Float32Array,
    source_penalty: float,
) -> tuple[Int64Array, Float32Array]:
    """Return the selection order and costs. Penalties only grow, so the costs are sorted."""
    base_costs, redundancies = distances.copy(), np.zeros_like(distances)
    order, costs = np.empty(len(distances), np.int64), np.empty_like(distances)
    for rank in range(len(distances)):
        best = order[rank] = np.argmin(base_costs + redundancies)
        costs[rank], base_costs[best] = base_costs[best] + redundancies[best], np.inf
        for i in range(len(distances)):
            base_costs[i] += source_penalty * (sources[i] == sources[best])
            redundancies[i] = max(redundancies[i], pair_penalties[best, i])
    return order, costs
