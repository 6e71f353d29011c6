"""The search path: select sources, retrieve candidates, rerank them, and build hits."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from slidekin.archive.encoding import validate_features
from slidekin.archive.reader import ArchiveReader
from slidekin.archive.search.filters import Where
from slidekin.archive.search.hits import Hits, build_hits
from slidekin.archive.search.options import SearchOptions, validate_count
from slidekin.archive.search.query import Query, normalize_text
from slidekin.archive.search.reranking import create_reranker, rerank_candidates
from slidekin.archive.search.retrieval import SearchScope, retrieve_candidates
from slidekin.archive.search.selection import get_case_codes, select_sources
from slidekin.core.types import Boxes, Features, Int64Array, Neighbours


def search_archive(reader: ArchiveReader, query: Query, options: SearchOptions) -> Hits:
    """Return the ``options.k`` best hits for ``query``."""
    case_codes = None if options.by in ("tile", "source") else get_case_codes(reader, options.by)
    query = _validate_query(reader, query, options.text)
    reranker = create_reranker(options.rerank, query)
    if not reader.source_count:
        return Hits([], query, reader)
    if options.index:
        reader.get_searcher(query.feature_set, options.index)  # Raises for an unknown index.
    excluded = query.excluded_sources
    if options.leave_out:
        excluded |= _find_example_sources(reader, query)
    sources = select_sources(reader, options.where, excluded, options.leave_out)
    if sources is not None and not len(sources):
        return Hits([], query, reader)
    scope = SearchScope(sources, options.by != "tile", options.per_source, case_codes)
    if reranker:
        ranking = rerank_candidates(reader, reranker, query, scope, options)
    else:
        searcher = reader.get_searcher(query.feature_set, options.index)
        ranking = retrieve_candidates(reader, searcher, query.features, options.k, scope)
    return Hits(build_hits(reader, ranking), query, reader)


def _validate_query(reader: ArchiveReader, query: Query, text: str | None) -> Query:
    """Return ``query`` with validated features, and with the ``text`` of this search."""
    feature_set = reader.get_feature_set(query.feature_set)
    text = None if text is None else normalize_text(text)
    if query.text is not None and not len(query.features):
        text = query.text if text is None else text
        return replace(query, feature_set=feature_set.name, text=text)
    features = validate_features(feature_set, query.features)
    # A form sends an empty text field as "", which means no text.
    return replace(query, feature_set=feature_set.name, features=features, text=text or None)


def _find_example_sources(reader: ArchiveReader, query: Query) -> set[str]:
    """Return the names of the stored sources that the query's tiles were taken from."""
    if query.source is None or query.source not in reader.snapshot.index_by_name:
        return set()
    if query.outline and query.ids is not None:  # It may consist of tiles of several sources.
        indices = reader.get_source_indices(reader.get_tile_rows(query.ids))
        return {reader.snapshot.sources[index].name for index in indices.tolist()}
    return {query.source}


def search_features(
    reader: ArchiveReader,
    queries: ArrayLike,
    k: int,
    where: Where,
    index: str | None,
    encoder: str | None,
) -> Neighbours:
    """Return the ids and distances of each query's ``k`` nearest tiles, padded with -1 and inf."""
    validate_count("k", k)
    feature_set = reader.get_feature_set(encoder)
    features = validate_features(feature_set, queries)
    if not reader.source_count or not len(features):
        shape = len(features), k
        return Neighbours(np.full(shape, -1, np.int64), np.full(shape, np.inf, np.float32))
    row_ranges = reader.get_row_ranges(select_sources(reader, where))
    nearest = reader.get_searcher(feature_set.name, index).search(features, k, row_ranges)
    return Neighbours(reader.get_tile_ids(nearest.ids[:, 0]), nearest.distances[:, 0])


@dataclass(frozen=True, slots=True)
class StoredTiles:
    """The stored tiles of one source, with one row of each array for each tile."""

    ids: Int64Array
    boxes: Boxes
    features: Features


def load_stored_tiles(reader: ArchiveReader, source: str, encoder: str | None) -> StoredTiles:
    rows = reader.find_rows(source)
    features = reader.get_features(reader.get_feature_set(encoder).name, rows)
    return StoredTiles(reader.get_tile_ids(rows), reader.get_boxes(rows), features)
