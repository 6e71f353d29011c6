"""Reducing the neighbours of each query tile to one ranking of tiles or sources."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from slidekin.archive.reader import ArchiveReader
from slidekin.core.protocols import Searcher
from slidekin.core.types import Features, Int64Array, Neighbours
from slidekin.rerank.protocol import Ranking

_MAX_BATCH_NEIGHBOURS = 2**21


class SearchScope(NamedTuple):
    """The sources to search, as sorted indices or None for all, and how their tiles are grouped.

    With ``by_source``, each source gives one hit, and sources with equal ``case_codes`` count as
    one source. Otherwise a source gives at most ``per_source`` hits.
    """

    sources: Int64Array | None = None
    by_source: bool = False
    per_source: int | None = None
    case_codes: Int64Array | None = None


def retrieve_candidates(
    reader: ArchiveReader, searcher: Searcher, queries: Features, k: int, scope: SearchScope
) -> Ranking:
    """Return the ``k`` tiles or sources in ``scope`` that are nearest to the tiles ``queries``."""
    retrieve = _retrieve_sources if scope.by_source else _retrieve_tiles
    return retrieve(reader, searcher, queries, k, scope)


def _retrieve_tiles(
    reader: ArchiveReader, searcher: Searcher, queries: Features, k: int, scope: SearchScope
) -> Ranking:
    """A tile's distance is its minimum distance to any query tile."""
    if scope.per_source is None:
        row_ranges, depth, group_count = (
            reader.get_row_ranges(scope.sources),
            min(k, reader.tile_count),
            1,
        )
    else:
        row_ranges = reader.get_row_ranges(scope.sources, grouped=True)
        depth, group_count = (
            min(k, scope.per_source, int(reader.tile_counts.max())),
            len(row_ranges),
        )
    rows, distances = np.empty(0, np.int64), np.empty(0, np.float32)
    for batch in _search_batches(searcher, queries, depth, row_ranges, group_count):
        is_valid = batch.ids >= 0
        rows = np.concatenate([rows, batch.ids[is_valid]])
        distances = np.concatenate([distances, batch.distances[is_valid]])
        order = np.lexsort((rows, distances))
        order = order[count_occurrences_before(rows[order]) == 0]
        if scope.per_source is not None:
            sources = reader.get_source_indices(rows[order])
            order = order[count_occurrences_before(sources) < scope.per_source]
        rows, distances = rows[order[:k]], distances[order[:k]]
    return Ranking(rows, distances)


def _retrieve_sources(
    reader: ArchiveReader, searcher: Searcher, queries: Features, k: int, scope: SearchScope
) -> Ranking:
    """A source's distance is the median, over the query tiles, of the distance to its nearest tile.

    The row that represents it is its nearest tile to any query tile.
    """
    row_ranges = reader.get_row_ranges(scope.sources, grouped=True)
    groups, batch_distances = np.arange(len(row_ranges)), []
    rows, min_distances = np.zeros(len(groups), np.int64), np.full(len(groups), np.inf)
    for batch in _search_batches(searcher, queries, 1, row_ranges, len(groups)):
        batch_distances.append(batch.distances[..., 0])
        best_tiles = batch_distances[-1].argmin(axis=0)
        batch_minima = batch_distances[-1][best_tiles, groups]
        rows = np.where(batch_minima < min_distances, batch.ids[best_tiles, groups, 0], rows)
        min_distances = np.minimum(min_distances, batch_minima)
    distances = np.concatenate(batch_distances)
    if scope.case_codes is not None:
        cases = scope.case_codes[reader.get_source_indices(row_ranges[:, 0])]
        order = np.lexsort((min_distances, cases))
        starts = np.unique(cases[order], return_index=True)[1]
        distances = np.minimum.reduceat(distances[:, order], starts, axis=1)
        rows = rows[order[starts]]
    medians = np.median(distances, axis=0)
    order = np.argsort(medians, kind="stable")[:k]
    return Ranking(rows[order], medians[order])


def _search_batches(
    searcher: Searcher, queries: Features, k: int, row_ranges: Int64Array, group_count: int
) -> Iterator[Neighbours]:
    batch_size = max(1, _MAX_BATCH_NEIGHBOURS // (k * group_count))
    for start in range(0, len(queries), batch_size):
        yield searcher.search(queries[start : start + batch_size], k, row_ranges, group_count)


def count_occurrences_before(values: Int64Array) -> Int64Array:
    """Return, for each element of ``values``, the number of equal elements that precede it."""
    order = np.argsort(values, kind="stable")
    counts = np.empty(len(values), np.int64)
    counts[order] = np.arange(len(values)) - values[order].searchsorted(values[order])
    return counts
