"""Query-specific graph fusion (Zhang, Yang, Cour, Yu and Metaxas 2012), ranked by PageRank."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slidekin.core.types import Float32Array, Int64Array
from slidekin.rerank.protocol import Ranking, RerankContext, Reranker
from slidekin.rerank.rankings import append_ranking, deduplicate_hits, sort_by_distance
from slidekin.rerank.rrf import compute_reciprocal_ranks

_ITERATION_COUNT = 20
_DUPLICATE_RATIO = 1e-3
"""A row within this fraction of the farthest candidate's distance is a duplicate of the query."""


@dataclass(frozen=True, slots=True)
class GraphFusionReranker(Reranker):
    """Sums the reciprocal-neighbour graphs of all feature sets, and ranks by a random walk.

    The walk restarts at the query with probability 1 - ``damping``. A hit's distance is
    1 / (1 + its visit frequency), with frequencies scaled to a mean of 1.

    ``build_edges`` defines the edge weights. The authors' public code is simpler than their paper:
    it has neither ``decay`` nor restarts. This class departs from the paper as follows:

    - Neighbours are found among each set's ``pool_size`` nearest, not in the whole archive.
    - The query is connected to its neighbours even if they have nearer ones, as they all do when
      it comes from another slide. A stored duplicate of the query remains first.
    - The paper weights all graphs equally, and one poor feature set then degrades a good one. Here
      the query's feature set has weight 1. The others have at most 1 in total, each in proportion
      to the square root of the fraction of its nearest rows that the query's set also retrieves.
    - Transitions are biased towards highly ranked rows, by weighted reciprocal ranks.
    - Every restart is at the query, and the power iteration stops after 20 steps.
    """

    uses_all_feature_sets = True
    pool_size: int = 100
    neighbour_count: int = 15
    decay: float = 0.8
    damping: float = 0.85

    def retrieve_candidates(self, context: RerankContext, k: int) -> Sequence[Ranking]:
        primary, *others = context.retriever.feature_set_retrievers
        nearest = primary.retrieve_nearest(primary.query_features, max(k, self.pool_size))
        return [nearest, *(r.retrieve_nearest(r.query_features, self.pool_size) for r in others)]

    def rerank(self, context: RerankContext, rankings: Sequence[Ranking]) -> Ranking:
        pools = [ranking.rows[: self.pool_size] for ranking in rankings]
        rows, index_lists = deduplicate_hits(context.retriever, pools)
        fused, bias = np.zeros((len(rows) + 1,) * 2, np.float32), np.zeros(len(rows) + 1)
        pairs = zip(context.retriever.feature_set_retrievers, pools, strict=True)
        matrices = [retriever.compute_pairwise_distances(pool) for retriever, pool in pairs]
        set_weights = _compute_set_weights(index_lists)
        for pairwise, indices, set_weight in zip(matrices, index_lists, set_weights, strict=True):
            nodes, k = np.append(0, indices + 1), min(self.neighbour_count, len(indices) // 3 + 2)
            tails, heads, weights = build_edges(pairwise, k, self.decay)
            fused[nodes[tails], nodes[heads]] += set_weight * weights
            bias[indices + 1] += set_weight * compute_reciprocal_ranks(np.arange(len(indices)))
        visits = compute_pagerank(fused * bias.astype(np.float32), self.damping)[1:]
        distances = 1 / (1 + len(rows) * visits / (visits.sum() or 1))
        query_distances = matrices[0][0, 1:]
        distances[index_lists[0][query_distances <= _DUPLICATE_RATIO * query_distances.max()]] = 0
        order = np.argsort(-bias[1:], kind="stable")  # Breaks ties among unreachable rows.
        return append_ranking(sort_by_distance(rows[order], distances[order]), rankings[0])


def build_edges(
    pairwise: Float32Array, k: int, decay: float
) -> tuple[Int64Array, Int64Array, Float32Array]:
    """Return the tails, heads and weights of the directed edges between reciprocal neighbours.

    A node's neighbourhood is its ``k`` nearest, including itself. An edge's weight is the Jaccard
    index of its ends' neighbourhoods, times ``decay`` for each hop from node 0 to the farther end.
    """
    is_neighbour = pairwise <= np.partition(pairwise, k - 1, axis=1)[:, k - 1, None]
    is_neighbour[:, 0] |= is_neighbour[0]
    adjacency = is_neighbour & is_neighbour.T
    np.fill_diagonal(adjacency, False)
    decays = np.zeros(len(pairwise), np.float32)
    frontier, factor = np.arange(len(pairwise)) == 0, 1.0
    while frontier.any():
        decays[frontier], factor = factor, factor * decay
        frontier = adjacency[frontier].any(axis=0) & (decays == 0)
    tails, heads = np.nonzero(adjacency)
    members = is_neighbour.astype(np.float32)
    intersections, sizes = (members @ members.T)[tails, heads], members.sum(axis=1)
    jaccard = intersections / (sizes[tails] + sizes[heads] - intersections)
    return tails, heads, jaccard * np.minimum(decays[tails], decays[heads])


def compute_pagerank(weights: Float32Array, damping: float) -> Float32Array:
    """Return PageRank by power iteration, with every restart at node 0."""
    row_scales = damping / weights.sum(axis=1).clip(min=1e-30)
    visits = np.zeros(len(weights), np.float32)
    visits[0] = 1 - damping
    for _ in range(_ITERATION_COUNT):
        visits = (visits * row_scales) @ weights
        visits[0] += 1 - damping
    return visits


def _compute_set_weights(index_lists: Sequence[Int64Array]) -> list[float]:
    """Only the lists' first halves are compared, since in a small archive each has every row."""
    primary, *others = (set(indices[: (len(indices) + 1) // 2].tolist()) for indices in index_lists)
    overlaps = (len(primary & other) / (len(primary) or 1) for other in others)
    return [1, *(overlap**0.5 / len(others) for overlap in overlaps)]
