"""Ranking of a task's rows with an index that was not fitted on the query."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from slidekin.core.protocols import Index, IndexSegment, Searcher
from slidekin.core.types import Features, Int64Array
from slidekin.evaluation.task import Task, group_rows
from slidekin.indexes import fitting
from slidekin.indexes.coded import CodedIndex

type Ranking = tuple[int, Int64Array]
"""A query's row, and the rows of its hits in rank order."""

_LEAVE_ONE_OUT_FOLDS = 10
_MAX_REBUILT_GROUPS = 16
_MAX_HITS_PER_BATCH = 2**21
_TIMED_QUERY_COUNT, _TIMED_K = 50, 10


@dataclass(frozen=True, slots=True)
class IndexCost:
    """The time and storage that an index uses.

    ``index_seconds`` is the mean time to fit and build it. ``query_seconds`` is the mean time to
    find the ten nearest rows to one encoded query. ``bytes_per_tile`` is its storage in addition
    to the features, and ``code_bytes`` is the size of the vector or code that it compares.
    """

    index_seconds: float
    query_seconds: float
    bytes_per_tile: float
    code_bytes: int


class _Fold(NamedTuple):
    """Queries that share one index, fitted on ``fit_rows`` and built from ``indexed_rows``."""

    queries: Int64Array
    fit_rows: Int64Array
    indexed_rows: Int64Array


class Ranker:
    """An iterable of rankings, computed in batches. Iterate once, then call ``compute_cost``.

    An index that learns receives the ``fit_labels`` of the rows that it is fitted on. Rankings
    are limited to ``depth`` hits, or complete if it is None. For learned features, ``features``
    is a function that fits on the rows it is passed and returns the features of all rows.
    """

    def __init__(
        self,
        task: Task,
        features: Features | Callable[[Int64Array], Features],
        index: Index,
        fit_labels: Int64Array,
        depth: int | None,
    ) -> None:
        self._task, self._feature_source, self._index = task, features, index
        self._fit_labels, self._depth = fit_labels, depth or len(fit_labels)
        self._build_seconds: list[float] = []
        self._query_seconds: list[float] = []
        self._bytes_per_tile, self._code_bytes = 0.0, 0

    def __iter__(self) -> Iterator[Ranking]:
        source = self._feature_source
        for fold in _split_folds(self._task, self._index.needs_sample, callable(source)):
            self._features = source(fold.fit_rows) if callable(source) else source
            yield from self._rank_fold(fold)

    def compute_cost(self) -> IndexCost:
        mean_seconds = fmean(self._build_seconds), fmean(self._query_seconds)
        return IndexCost(*mean_seconds, self._bytes_per_tile, self._code_bytes)

    def _rank_fold(self, fold: _Fold) -> Iterator[Ranking]:
        index, groups = self._index, self._task.groups
        has_all_rows = len(fold.indexed_rows) == len(self._features)
        features = self._features if has_all_rows else self._features[fold.indexed_rows]
        start_time = time.perf_counter()

        def read_sample(indices: Int64Array) -> tuple[Features, Int64Array | None]:
            rows = fold.fit_rows[indices]
            return self._features[rows], self._fit_labels[rows] if index.needs_sample else None

        state, (segment,) = fitting.fit_index(
            index,
            len(fold.fit_rows),
            features.shape[1],
            read_sample,
            lambda state: [IndexSegment(features, fitting.build_arrays(index, state, features))],
        )
        arrays = segment.arrays
        self._build_seconds.append(time.perf_counter() - start_time)
        self._bytes_per_tile = sum(array.nbytes for array in arrays.values()) / len(features)
        code = index.encode(state, features[:1]) if isinstance(index, CodedIndex) else features[0]
        self._code_bytes = code.nbytes

        offsets_by_group = group_rows(groups[fold.indexed_rows], np.arange(len(features)))
        query_groups = groups[fold.queries]
        # Queries whose group is not indexed need no rows removed, so they share the key -1.
        keys = np.where(np.isin(query_groups, list(offsets_by_group)), query_groups, -1)
        for group, queries in group_rows(keys, fold.queries).items():
            # Marking the query's group as removed excludes it from the centred metric's mean.
            removed = [(offset, offset + 1) for offset in offsets_by_group.get(group, ())]
            searcher = index.open(state, [IndexSegment(features, arrays, removed)])
            yield from self._rank_queries(searcher, queries, fold.indexed_rows, len(removed))

    def _rank_queries(
        self, searcher: Searcher, queries: Int64Array, indexed_rows: Int64Array, removed_count: int
    ) -> Iterator[Ranking]:
        row_ranges = np.array([[0, len(indexed_rows), 0]])
        k = min(len(indexed_rows), self._depth + removed_count)
        self._time_queries(searcher, queries, row_ranges)
        batch_size = max(1, _MAX_HITS_PER_BATCH // max(k, self._features.shape[1]))
        for batch in np.split(queries, range(batch_size, len(queries), batch_size)):
            batch_offsets = searcher.search(self._features[batch], k, row_ranges).ids[:, 0]
            for query, offsets in zip(batch.tolist(), batch_offsets, strict=True):
                hits = indexed_rows[offsets[offsets >= 0]]
                yield query, hits[self._task.is_retrievable(query, hits)][: self._depth]

    def _time_queries(
        self, searcher: Searcher, queries: Int64Array, row_ranges: Int64Array
    ) -> None:
        if not self._query_seconds:  # The first search loads or compiles the kernels.
            searcher.search(self._features[queries[:1]], _TIMED_K, row_ranges)
        for query in queries[: _TIMED_QUERY_COUNT - len(self._query_seconds)]:
            start_time = time.perf_counter()
            searcher.search(self._features[query, None], _TIMED_K, row_ranges)
            self._query_seconds.append(time.perf_counter() - start_time)


def _split_folds(task: Task, index_learns: bool, features_learn: bool) -> Iterator[_Fold]:
    """Partition the queries into folds, so that nothing is learned from a query's own group."""
    groups, indexed = task.groups, task.indexed
    is_group_indexed = np.isin(groups[task.queries], groups[indexed])
    if not is_group_indexed.all():
        yield _Fold(task.queries[~is_group_indexed], indexed, indexed)
    queries = task.queries[is_group_indexed]
    queries_by_group = group_rows(groups[queries], queries)
    # With few groups each is large, so rebuilding the index costs less than filtering its hits.
    if len(queries_by_group) <= _MAX_REBUILT_GROUPS or (index_learns and task.grouped):
        for fold_queries in queries_by_group.values():
            other_rows = indexed[task.is_retrievable(fold_queries[0], indexed)]
            yield _Fold(fold_queries, other_rows, other_rows)
    elif index_learns or features_learn:
        group_ids = np.unique(groups[queries], return_inverse=True)[1]
        permutation = np.random.default_rng(0).permutation(len(queries_by_group))
        fold_ids = permutation[group_ids] % _LEAVE_ONE_OUT_FOLDS
        for fold_queries in group_rows(fold_ids, queries).values():
            fit_rows = indexed[~np.isin(groups[indexed], groups[fold_queries])]
            yield _Fold(fold_queries, fit_rows, indexed)
    else:
        yield _Fold(queries, indexed, indexed)
