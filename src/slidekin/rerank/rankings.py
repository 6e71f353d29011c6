"""Sorting, merging and truncating candidate rankings."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Int64Array
from slidekin.rerank.protocol import Ranking, Retriever

EMPTY_RANKING = Ranking(np.empty(0, np.int64), np.empty(0, np.float32))


def sort_by_distance(rows: Int64Array, distances: NDArray[np.floating]) -> Ranking:
    """Return ``rows`` stably sorted by ascending ``distances``."""
    order = np.argsort(distances, kind="stable")
    return Ranking(rows[order], distances[order].astype(np.float32))


def deduplicate_hits(
    retriever: Retriever, row_lists: Sequence[Int64Array]
) -> tuple[Int64Array, list[Int64Array]]:
    """Return one row for each hit, in order of first occurrence, and each list's indices there."""
    rows = np.concatenate(row_lists)
    keys = retriever.get_hit_keys(rows)
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(first_indices)
    offsets = np.cumsum([len(row_list) for row_list in row_lists])[:-1]
    return rows[first_indices[order]], np.split(np.argsort(order)[inverse], offsets)


def merge_rankings(rankings: Sequence[Ranking]) -> Ranking:
    """Return the union of ``rankings``, whose distances must be comparable."""
    rows, first_indices = np.unique(np.concatenate([r.rows for r in rankings]), return_index=True)
    return sort_by_distance(rows, np.concatenate([r.distances for r in rankings])[first_indices])


def append_ranking(head: Ranking, tail: Ranking) -> Ranking:
    """Append the new rows of ``tail`` to ``head``, with distances offset to remain sorted."""
    is_new = ~np.isin(tail.rows, head.rows)
    distances = tail.distances[is_new]
    if len(distances) and len(head.rows):
        last = head.distances[-1]
        distances = (distances + max(0, last - distances[0])).clip(min=last)
    rows = np.concatenate([head.rows, tail.rows[is_new]])
    return Ranking(rows, np.concatenate([head.distances, distances]))


def truncate_ranking(ranking: Ranking, max_count: int) -> Ranking:
    return Ranking(ranking.rows[:max_count], ranking.distances[:max_count])
