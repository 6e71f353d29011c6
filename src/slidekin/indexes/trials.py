"""Recall trials: stored rows as queries, each searched for among a subset of the other rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from slidekin.core.protocols import IndexSegment
from slidekin.core.types import Features, Float32Array, Int64Array, Neighbours
from slidekin.indexes.scanners import compute_segment_offsets

_MAX_GAP_COUNT = 160
_GAP_FRACTION = 1 / 8
_FOLD_COUNT = 8
_CLUSTER_FRACTION = 1 / 16


@dataclass(frozen=True)
class Trial:
    """``queries`` and the ``row_ranges`` to search, which contain none of them."""

    queries: Features
    row_ranges: Int64Array


class TrialSampler:
    """Makes trials from ``segments``. Row arguments are sorted subsets of ``live_rows``.

    The tiles of a source are consecutive rows, as those of a patient or laboratory usually are.
    A range of rows therefore stands for such a group, and no metadata is needed.
    """

    def __init__(self, segments: Sequence[IndexSegment], seed: int) -> None:
        self._segments, self._offsets = segments, compute_segment_offsets(segments)
        self._random = np.random.default_rng(seed)
        is_live = np.ones(self._offsets[-1], bool)
        for segment, offset in zip(segments, self._offsets, strict=False):
            for start, stop in segment.removed_ranges:
                is_live[offset + start : offset + stop] = False
        self.live_rows: Int64Array = np.flatnonzero(is_live)

    def make_gap_trial(
        self, query_pool: Int64Array, searched_rows: Int64Array, query_count: int
    ) -> Trial:
        """Cut short gaps out of ``query_pool``, and take the queries from their centres.

        A query can find the rest of its source, but neither itself nor the adjacent tiles.
        """
        gap_count = max(1, min(_MAX_GAP_COUNT, int(len(query_pool) * _GAP_FRACTION)))
        stride = len(query_pool) // gap_count
        width = max(1, int(stride * _GAP_FRACTION))
        shifts = self._random.integers(stride - width + 1, size=gap_count)
        gaps = query_pool[(stride * np.arange(gap_count) + shifts)[:, None] + np.arange(width)]
        centre_width = max(width // 4, min(width, -(-query_count // gap_count)))
        centres = gaps[:, (width - centre_width) // 2 :][:, :centre_width].ravel()
        return self.make_trial(centres, searched_rows, query_count, gaps)

    def make_leave_out_trials(
        self, query_pool: Int64Array, searched_rows: Int64Array, query_count: int
    ) -> list[Trial]:
        """Query from each eighth of ``query_pool``, excluding it and the eighths on either side.

        That excludes all of any group that is no larger than an eighth, as ``leave_out`` does.
        """
        folds = np.array_split(query_pool, _FOLD_COUNT)
        return [
            self.make_trial(
                fold,
                searched_rows,
                query_count // _FOLD_COUNT,
                np.concatenate(folds[max(0, index - 1) : index + 2]),
            )
            for index, fold in enumerate(folds)
        ]

    def make_filter_trials(self, query_count: int) -> list[Trial]:
        """Search each quarter of the rows for queries from the others, as ``where`` does."""
        quarters = np.array_split(self.live_rows, 4)
        return [
            self.make_trial(np.concatenate(others), quarter, query_count // len(quarters))
            for index, quarter in enumerate(quarters)
            for others in [quarters[:index] + quarters[index + 1 :]]
        ]

    def make_cluster_trials(
        self, centroids: Features, partitions: Int64Array, query_count: int
    ) -> list[Trial]:
        """Search compact clusters for queries from outside, as a filter by stain does.

        ``partitions`` has each row's index in ``centroids``. A cluster is the sixteenth of the rows
        nearest to a seed, and each seed is the centroid farthest from the earlier ones.
        """
        if centroids.dtype == np.uint8:
            centroids = np.unpackbits(centroids, axis=1).astype(np.float32)
        partitions = partitions[self.live_rows]
        sizes = np.bincount(partitions, minlength=len(centroids))
        seed_distances, trials = np.where(sizes > 0, np.inf, -1), []
        for _ in range(_FOLD_COUNT):
            seed = centroids[seed_distances.argmax()]
            distances = np.square(centroids - seed, dtype=np.float64).sum(axis=1)
            seed_distances, order = np.minimum(seed_distances, distances), distances.argsort()
            last = sizes[order].cumsum().searchsorted(_CLUSTER_FRACTION * len(partitions))
            is_inside = (distances <= distances[order[last]])[partitions]
            inside, outside = self.live_rows[is_inside], self.live_rows[~is_inside]
            trials.append(self.make_trial(outside, inside, query_count // _FOLD_COUNT))
        return trials

    def make_trial(
        self,
        query_pool: Int64Array,
        searched_rows: Int64Array,
        query_count: int,
        excluded_rows: Int64Array | None = None,
    ) -> Trial:
        """Draw up to ``query_count`` queries for ``searched_rows`` less ``excluded_rows``."""
        query_rows = self._random.choice(query_pool, min(query_count, len(query_pool)), False)
        is_searched = np.zeros(self._offsets[-1], bool)
        is_searched[searched_rows] = True
        if excluded_rows is not None:
            is_searched[excluded_rows] = False
        queries, row_ranges = [], []
        for segment, (start, stop) in zip(self._segments, pairwise(self._offsets), strict=True):
            queries.append(
                segment.features[query_rows[(start <= query_rows) & (query_rows < stop)] - start]
            )
            row_ranges.append(_find_row_ranges(is_searched[start:stop], start))
        return Trial(np.concatenate(queries), np.concatenate(row_ranges))


def compute_recalls(result: Neighbours, expected: Neighbours) -> Float32Array:
    """Return each query's fraction of ``expected`` that ``result`` contains or ties in distance."""
    exists = np.isfinite(expected.distances)
    max_distances = np.where(exists, expected.distances, 0).max(axis=-1, keepdims=True)
    match_counts = (result.distances <= max_distances * (1 + 1e-6)).sum(axis=-1)
    expected_counts = exists.sum(axis=-1)
    return (1 - (expected_counts - match_counts) / expected_counts.clip(min=1)).ravel()


def _find_row_ranges(mask: NDArray[np.bool_], offset: int) -> Int64Array:
    edges = offset + np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return np.pad(edges.reshape(-1, 2), ((0, 0), (0, 1)))
