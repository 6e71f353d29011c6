"""Running a reranker: building its context, and applying the search's limits to its result."""

from collections import defaultdict
from statistics import fmean

import numpy as np

from slidekin.archive.reader import ArchiveReader
from slidekin.archive.search import judgments
from slidekin.archive.search.cache import ArchiveCorpus, get_rerank_cache
from slidekin.archive.search.options import SearchOptions
from slidekin.archive.search.query import Query
from slidekin.archive.search.retrieval import SearchScope, count_occurrences_before
from slidekin.archive.search.retriever import ArchiveRetriever
from slidekin.core.errors import SlidekinError
from slidekin.core.types import BoolArray, Int64Array
from slidekin.rerank.protocol import Ranking, RerankContext, Reranker, TextMatches
from slidekin.rerank.rankings import EMPTY_RANKING
from slidekin.rerank.registry import RERANKERS
from slidekin.store.full_text import tokenize_text


def create_reranker(name: str | None, query: Query) -> Reranker | None:
    """Return the reranker ``name``, or else the default for ``query``, which needs one for text."""
    if not name and query.text is None:
        return None
    reranker = RERANKERS.load(name or ("text_fused" if len(query.features) else "text"))()
    if not len(query.features) and not reranker.reads_text:
        raise SlidekinError(f"{name} needs an image as the query; text alone needs no reranker")
    return reranker


def rerank_candidates(
    reader: ArchiveReader,
    reranker: Reranker,
    query: Query,
    scope: SearchScope,
    options: SearchOptions,
) -> Ranking:
    """Return the best ``options.k`` rows of ``reranker`` that satisfy ``scope``."""
    text = None if query.text is None else _match_text(reader, query.text, scope)
    if text and not reranker.reads_text:
        if not len(text.sources):
            return EMPTY_RANKING
        scope = scope._replace(sources=text.sources)
    gains = _load_gains(reader, query, options.judge) if reranker.reads_marks else {}
    retriever = ArchiveRetriever(reader, query, scope, options.index, options.device)
    context = RerankContext(retriever, ArchiveCorpus(reader, query.feature_set), text, gains)
    candidates = reranker.retrieve_candidates(context, options.k)
    if not any(len(ranking.rows) for ranking in candidates):
        return EMPTY_RANKING
    rows, distances = reranker.rerank(context, candidates)
    sources = reader.get_source_indices(rows)
    is_allowed = _is_in_scope(sources, scope)
    groups = retriever.get_hit_keys(rows) if scope.by_source else sources
    if scope.by_source and gains:  # A source with a marked tile must not return by another tile.
        is_marked = np.isin(rows, list(gains))
        is_allowed &= is_marked | ~np.isin(groups, groups[is_marked])
    if limit := 1 if scope.by_source else scope.per_source:
        is_allowed[is_allowed] = count_occurrences_before(groups[is_allowed]) < limit
    return Ranking(rows[is_allowed][: options.k], distances[is_allowed][: options.k])


def _match_text(reader: ArchiveReader, text: str, scope: SearchScope) -> TextMatches:
    sources, scores = get_rerank_cache(reader).search_text(text)
    is_allowed = _is_in_scope(sources, scope)
    searched_count = reader.source_count if scope.sources is None else len(scope.sources)
    return TextMatches(tokenize_text(text), sources[is_allowed], scores[is_allowed], searched_count)


def _load_gains(reader: ArchiveReader, query: Query, judge: str | None) -> dict[int, float]:
    """Return the gain of each marked row, from 0 to 1, averaged over its judges."""
    gains = defaultdict(list)
    for mark in judgments.list_marks(reader.snapshot, query, judge):
        if mark.id < reader.snapshot.next_tile:  # Otherwise the tile is newer than the reader.
            gains[mark.id].append(mark.grade / judgments.GRADES["relevant"])
    rows = reader.get_tile_rows(np.array(list(gains), np.int64))
    return dict(zip(rows.tolist(), map(fmean, gains.values()), strict=True))


def _is_in_scope(sources: Int64Array, scope: SearchScope) -> BoolArray:
    if scope.sources is None:
        return np.full(len(sources), True)
    indices = scope.sources.searchsorted(sources).clip(max=len(scope.sources) - 1)
    return scope.sources[indices] == sources
