"""The ``Retriever`` through which rerankers search an archive."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from slidekin.archive.encoding import load_stored_pipeline
from slidekin.archive.reader import ArchiveReader
from slidekin.archive.search.cache import get_rerank_cache
from slidekin.archive.search.query import Query, encode_feature_sets, open_image
from slidekin.archive.search.retrieval import SearchScope, retrieve_candidates
from slidekin.core.errors import SlidekinError
from slidekin.core.types import Boxes, Features, Float32Array, Int64Array
from slidekin.rerank.protocol import Ranking
from slidekin.rerank.rankings import merge_rankings
from slidekin.tiling.grid import sample_indices

_TYPICAL_SAMPLE_SIZE = 32


@dataclass(frozen=True)
class ArchiveRetriever:
    """Implements ``Retriever``. ``index`` applies to the query's feature set only."""

    reader: ArchiveReader
    query: Query
    scope: SearchScope
    index: str | None
    device: str

    @property
    def query_features(self) -> Features:
        return self.query.features

    @property
    def metric(self) -> str:
        return self.reader.get_feature_set(self.query.feature_set).metric

    @cached_property
    def feature_set_retrievers(self) -> list[ArchiveRetriever]:
        query = self.query
        names = [feature_set.name for feature_set in self.reader.snapshot.settings.feature_sets]
        names.remove(query.feature_set)
        if missing := [name for name in names if name not in query.others]:
            query.others.update(self._compute_query_features(missing))
        queries = (replace(query, feature_set=name, features=query.others[name]) for name in names)
        # The first is a copy, since caching ``self`` would create a reference cycle.
        return [replace(self), *(replace(self, query=other, index=None) for other in queries)]

    def _compute_query_features(self, names: list[str]) -> dict[str, Features]:
        reader, query = self.reader, self.query
        if query.ids is not None:
            return {
                name: reader.get_features(name, reader.get_tile_rows(query.ids)) for name in names
            }
        if query.subject is None or query.tile_px is None:
            raise SlidekinError(
                f"the query has no pixels from which to compute {names[0]} features"
            )
        pipelines = {
            name: load_stored_pipeline(reader.snapshot, reader.get_feature_set(name), self.device)
            for name in names
        }
        with open_image(query.subject, query.scene) as slide:
            return encode_feature_sets(pipelines, slide, query.boxes, query.tile_px)

    def restrict_to_sources(self, sources: Int64Array) -> ArchiveRetriever:
        return replace(self, scope=self.scope._replace(sources=sources))

    def retrieve_nearest(self, queries: Features, depth: int) -> Ranking:
        ranking = self._retrieve(queries, depth, self.scope.per_source)
        if self.scope.by_source or self.scope.per_source is None:
            return ranking
        # The limited ranking covers enough sources; the other has alternatives within the best.
        return merge_rankings([ranking, self._retrieve(queries, depth, None)])

    def retrieve_per_source(self, depth: int) -> Ranking:
        if len(self.query.features):
            return self._retrieve(self.query.features, depth, 1)
        sources = self.scope.sources
        indices = range(self.reader.source_count)[:depth] if sources is None else sources[:depth]
        rows = np.array([self._find_typical_row(index) for index in indices], np.int64)
        return Ranking(rows, np.zeros(len(rows), np.float32))

    def _retrieve(self, queries: Features, k: int, per_source: int | None) -> Ranking:
        searcher = self.reader.get_searcher(self.query.feature_set, self.index)
        scope = self.scope._replace(per_source=per_source)
        return retrieve_candidates(self.reader, searcher, queries, k, scope)

    def _find_typical_row(self, source_index: int) -> int:
        """Return the row nearest to the mean of an evenly spaced sample of a source's tiles."""
        start, tile_count = (
            self.reader.start_rows[source_index],
            self.reader.tile_counts[source_index],
        )
        if tile_count == 1:
            return int(start)
        rows = start + sample_indices(tile_count, _TYPICAL_SAMPLE_SIZE)
        points = self.get_features(rows).astype(np.float32)
        return int(rows[np.square(points - points.mean(axis=0)).sum(axis=1).argmin()])

    def compute_pairwise_distances(self, rows: Int64Array) -> Float32Array:
        from slidekin.rerank import distances  # Imports numba, which text alone does not need.

        reader, name, metric = self.reader, self.query.feature_set, self.metric
        query, features = self.query.features, self.get_features(rows)
        if metric != "local":
            centre = (
                get_rerank_cache(reader).get_centre(reader, name) if metric == "centred" else None
            )
            return distances.compute_pairwise_distances(query, features, metric, centre)
        # Only an index can compare local descriptors. Each row is searched as its own group.
        order, searcher = np.argsort(rows), reader.get_searcher(name, self.index)
        row_ranges = np.column_stack([rows[order], rows[order] + 1, order])
        nearest = searcher.search(np.concatenate([query, features]), 1, row_ranges, len(rows))
        matrix = nearest.distances[..., 0]
        matrix = np.minimum(matrix, matrix[np.isfinite(matrix)].max(initial=0))
        return distances.build_square_matrix(matrix, len(query))

    def get_features(self, rows: Int64Array) -> Features:
        return self.reader.get_features(self.query.feature_set, rows)

    def get_boxes(self, rows: Int64Array) -> Boxes:
        return self.reader.get_boxes(rows)

    def get_source_indices(self, rows: Int64Array) -> Int64Array:
        return self.reader.get_source_indices(rows)

    def get_hit_keys(self, rows: Int64Array) -> Int64Array:
        if not self.scope.by_source:
            return rows
        sources = self.reader.get_source_indices(rows)
        return sources if self.scope.case_codes is None else self.scope.case_codes[sources]
